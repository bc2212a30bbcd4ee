//! The proxy between a client that sends frames as it likes and a real server.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ctrlrun_model::internal::{Fault, Loss};
use ctrlrun_testbed::{Postgres, postgres};

use super::Endpoint;
use super::frames::{Frame, sized};
use crate::mutex::lock;
use crate::store::postgres::Server;
use crate::wire::{Aim, Plan, Proxy, Statement, Tap};

const PATIENCE: Duration = Duration::from_secs(60);

fn frame(tag: u8, body: &str) -> Vec<u8> {
    Frame { tag, body: body.into() }.bytes()
}

fn simple(sql: &str) -> Vec<u8> {
    frame(b'Q', &format!("{sql}\0"))
}

/// Each statement in the extended protocol, and then a Sync (`S`) or a Flush (`H`).
fn pipeline(statements: &[&str], end: u8) -> Vec<u8> {
    let one = |sql: &&str| {
        let parse = frame(b'P', &format!("\0{sql}\0\0\0"));
        [parse, frame(b'B', "\0\0\0\0\0\0\0\0"), frame(b'E', "\0\0\0\0\0")].concat()
    };
    statements.iter().flat_map(one).chain(frame(end, "")).collect()
}

/// A client of a proxy, in a schema with one table, `t`.
struct Bench {
    server: &'static Postgres,
    schema: String,
    tap: Arc<Tap>,
    struck: Arc<Mutex<Vec<String>>>,
    client: TcpStream,
    _proxy: Proxy,
}

impl Bench {
    fn new(server: &'static Postgres, url: &str) -> Self {
        let (schema, struck) = (server.create_schema(), Arc::<Mutex<Vec<_>>>::default());
        server.sql(&format!("CREATE TABLE {schema}.t (a text)"));
        let noted = Arc::clone(&struck);
        let tap = Arc::new(Tap::new(move |it: &Statement, fault: Option<Fault>| {
            lock(&noted).extend(fault.map(|_| it.text.clone()));
        }));
        let address = Server::reach(url, &Arc::default()).unwrap().address;
        let proxy = Proxy::start(Endpoint(address), Arc::clone(&tap)).unwrap();
        let client = TcpStream::connect(("127.0.0.1", proxy.port)).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut bench = Self { server, schema, tap, struck, client, _proxy: proxy };
        let startup = format!("\0\x03\0\0user\0postgres\0search_path\0{}\0\0", bench.schema);
        bench.send(&sized(startup.as_bytes()));
        assert!(bench.hear(b'Z', 1).ends_with('Z'));
        bench
    }

    fn send(&mut self, bytes: &[u8]) {
        self.client.write_all(bytes).unwrap();
    }

    /// The tags that come, up to the `times`th of `last`, an error, or the end of the connection.
    fn hear(&mut self, last: u8, times: usize) -> String {
        let (mut tags, mut head) = (String::new(), [0; 5]);
        while tags.matches(char::from(last)).count() < times && !tags.ends_with('E') {
            if self.client.read_exact(&mut head).is_err() {
                break;
            }
            let length = u32::from_be_bytes(*head.last_chunk().unwrap()) as usize - 4;
            self.client.read_exact(&mut vec![0; length]).unwrap();
            tags.push(head[0].into());
        }
        tags
    }

    fn rows(&self) -> String {
        self.server.sql(&format!("SELECT count(*) FROM {}.t", self.schema))
    }
}

fn eventually(holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(1));
    }
}

const INSERT: &str = r"INSERT INTO t VALUES (E'it\'s')";

/// Ways to store one row, and how the statement that makes it last begins.
fn ways() -> [(Vec<u8>, &'static str); 5] {
    [
        (simple(INSERT), "INSERT"),
        (simple(&format!("BEGIN; {INSERT}; COMMIT")), "BEGIN; INSERT"),
        (pipeline(&[INSERT], b'S'), "(Sync"),
        (pipeline(&["BEGIN", INSERT, "COMMIT"], b'S'), "COMMIT"),
        (pipeline(&["BEGIN", INSERT, "COMMIT"], b'H'), "COMMIT"),
    ]
}

#[test]
fn each_way_to_commit_is_torn_in_each_way() {
    let Some(server) = postgres() else { return };
    for (request, commit) in ways() {
        for loss in [Loss::Request, Loss::Reply, Loss::Late, Loss::Refused] {
            let mut bench = Bench::new(server, &server.url());
            bench.tap.arm(Plan::new(Fault::Tear(loss), Aim::Commits));
            bench.send(&request);
            let heard = bench.hear(b'Z', 1);
            let case = format!("{loss:?} of {commit}: {heard}");
            assert!(lock(&bench.struck).concat().starts_with(commit), "{case}");
            assert!(
                if loss == Loss::Refused { heard.ends_with('E') } else { heard.is_empty() },
                "{case}"
            );
            assert_eq!(bench.rows(), if loss == Loss::Reply { "1" } else { "0" }, "{case}");
            if loss == Loss::Late {
                assert!(bench.tap.is_late(), "{case}");
                bench.tap.release();
                eventually(|| !bench.tap.has_late_connection());
                assert_eq!(bench.rows(), "1", "{case}");
            }
        }
    }
}

#[test]
fn a_held_commit_lands_once_it_is_released() {
    let Some(server) = postgres() else { return };
    for (request, commit) in ways() {
        let mut bench = Bench::new(server, &server.url());
        bench.tap.arm(Plan::new(Fault::Hold, Aim::Commits));
        bench.send(&request);
        eventually(|| bench.tap.has_hit());
        assert_eq!(bench.rows(), "0", "{commit}");
        bench.tap.release();
        let (last, times) = if request.ends_with(&frame(b'H', "")) { (b'C', 3) } else { (b'Z', 1) };
        assert!(!bench.hear(last, times).contains('E'), "{commit}");
        assert_eq!(bench.rows(), "1", "{commit}");
    }
}

#[test]
fn a_write_inside_a_transaction_is_refused_and_the_connection_goes_on() {
    let Some(server) = postgres() else { return };
    for request in [simple(INSERT), pipeline(&[INSERT], b'S')] {
        let mut bench = Bench::new(server, &server.url());
        bench.tap.arm(Plan::new(Fault::Tear(Loss::Refused), Aim::Writes));
        bench.send(&[simple("BEGIN"), request, simple("COMMIT"), simple(INSERT)].concat());
        assert_eq!(bench.hear(b'Z', 4) + &bench.hear(b'Z', 3), "CZEZCZCZ");
        assert_eq!(bench.rows(), "1");
    }
}

#[test]
fn hostaddr_says_where_to_connect_whatever_host_says() {
    let Some(server) = postgres() else { return };
    let port = server.port();
    for place in [
        format!("nowhere.invalid:{port}/postgres?hostaddr=127.0.0.1"),
        format!("localhost:{port}/postgres?hostaddr=127.0.0.1&host=nowhere.invalid"),
        format!("localhost:{port}/postgres?host=nowhere.invalid&hostaddr=127.0.0.1"),
        format!("localhost:{port}/postgres?hostaddr=127.0.0.1&host=/no/such/folder"),
        format!("%2Fno%2Fsuch%2Ffolder:{port}/postgres?hostaddr=127.0.0.1"),
    ] {
        let mut bench = Bench::new(server, &format!("postgres://postgres@{place}"));
        bench.send(&simple(INSERT));
        assert_eq!((bench.hear(b'Z', 1), bench.rows()), ("CZ".into(), "1".into()), "{place}");
    }
}
