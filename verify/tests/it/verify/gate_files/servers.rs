//! Workers, servers and scratch stores go away, and what is the user's stays.

use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use ctrlrun_testbed::{Postgres, postgres};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{CALL, gate_file, grading, service};

#[test]
fn a_missing_server_says_how_to_install_it() {
    let text = gate_file("sqlite", "", CALL).replace("store: sqlite", "store: redis");
    assert!(grading(&text).env("PATH", "").refusal().contains("apt-get install redis-server"));
    let wrong =
        grading(&text).args(&["--store-url", "postgres://ann:secret@127.0.0.1:1/db"]).refusal();
    assert!(wrong.contains("takes a redis:// URL") && !wrong.contains("secret"), "{wrong}");
}

#[test]
fn a_signal_leaves_no_worker_and_no_server() {
    let Some(_) = postgres() else { return };
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        // It never listens. Its child holds the pipe, and names the server's port.
        let start = "(echo {port}; cat $TMPDIR/*/data/postmaster.pid; echo end; sleep 600) >pipe";
        let text = format!("start: '{start}'\nenv: {{ S: '{{store}}' }}\nstore: postgres{CALL}");
        let mut run = grading(&text);
        // As root the server runs as another user, and would otherwise be put elsewhere.
        std::fs::set_permissions(run.folder.path(), PermissionsExt::from_mode(0o755)).unwrap();
        let both_ends = run.pipe();
        let mut child = run.command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut pipe = BufReader::new(std::fs::File::open(run.folder.path().join("pipe")).unwrap());
        let said: Vec<_> =
            (&mut pipe).lines().map(Result::unwrap).take_while(|it| it != "end").collect();
        drop(both_ends);
        let mut server = TcpStream::connect(format!("127.0.0.1:{}", said[4])).unwrap();

        kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
        child.wait().unwrap();
        assert_eq!(pipe.read(&mut [0]).unwrap(), 0);
        let _ = server.read_to_end(&mut Vec::new());
        if signal == Signal::SIGTERM {
            run.assert_no_scratch();
        }
    }
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn a_scratch_database_is_made_and_dropped_over_tls_with_no_password_shown() {
    let Some(server) = Postgres::start() else { return };
    let flags = ["--only", "G4/race", "--store-url", &server.managed_url()];
    assert!(service("postgres", "", CALL).args(&flags).refusal().contains("CREATEDB"));
    server.sql("ALTER ROLE managed CREATEDB");
    let report = service("postgres", "checks_then_writes", CALL).args(&flags).report();
    assert_eq!(report.scenarios("fail"), ["G4/race"]);
    let shown = report.json.to_string();
    assert!(
        shown.contains("SELECT value FROM cells WHERE name = $1")
            && !shown.contains(Postgres::PASSWORD)
    );
    assert_eq!(server.sql("SELECT datname FROM pg_database WHERE datname LIKE 'ctrlrun%'"), "");
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn a_store_that_cannot_be_made_again_ends_the_run_with_the_reason() {
    let Some(server) = Postgres::start() else { return };
    server.sql("ALTER ROLE managed CREATEDB");
    // So small a cap needs an empty store for each call.
    let revoke = format!(
        "start: env '{}' -c \"import psycopg; psycopg.connect('{}', autocommit=True).execute('ALTER ROLE managed NOCREATEDB')\"; exec",
        ctrlrun_testbed::peer_python().display(),
        server.url()
    );
    let text = gate_file("postgres", "", &format!("{CALL}cap: 7")).replace("start: exec", &revoke);
    let message = grading(&text).args(&["--store-url", &server.managed_url()]).refusal();
    assert!(message.contains("cannot make a scratch database"), "{message}");
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON and Valkey"]
fn on_a_redis_of_the_users_only_the_gates_own_keys_are_removed() {
    let port = ctrlrun_testbed::free_port().to_string();
    let mut server = Command::new("valkey-server");
    let mut server = server
        .args(["--port", &port, "--bind", "127.0.0.1", "--save", "", "--requirepass", "s3cret"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(server.stdout.take().unwrap()).lines();
    log.find(|line| line.as_ref().unwrap().contains("Ready to accept")).unwrap().unwrap();
    let ask = |words: &[&str]| {
        let output = Command::new("valkey-cli")
            .args(["-p", &port, "-a", "s3cret", "-n", "3"])
            .args(words)
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    // The gate counts its writes in the second.
    ask(&["MSET", "theirs", "1", "writes", "5"]);
    let url = format!("redis://:s3cret@127.0.0.1:{port}/3");
    let report = service("redis", "checks_then_writes", CALL)
        .args(&["--only", "G4/race", "--store-url", &url])
        .report();
    let (count, kept) = (ask(&["DBSIZE"]), ask(&["EXISTS", "theirs", "writes"]));
    server.kill().and_then(|()| server.wait()).unwrap();
    assert_eq!((report.scenarios("fail"), count.trim(), kept.trim()), (vec!["G4/race"], "2", "2"));
    assert!(!report.json.to_string().contains("s3cret"));
}
