//! A run always ends: when the server goes silent or restarts, and at a signal.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use ctrlrun_testbed::{Postgres, postgres};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{assert_no_schema, until_first_call, verify};

/// A way to the server that passes on this many of its clients' writes, and says when it stops.
fn falling_silent(server: &Postgres, writes: usize) -> (String, mpsc::Receiver<()>) {
    let listener = TcpListener::bind(("127.0.0.1", 0)).unwrap();
    let (port, own) = (server.port(), listener.local_addr().unwrap().port());
    let (passed, (silence, silent)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
    let relay = move |mut client: TcpStream| -> io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", port))?;
        server.set_nodelay(true).and(client.set_nodelay(true))?;
        let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut replies, &mut back));
        let mut buffer = [0; 8192];
        while let length @ 1.. = client.read(&mut buffer)? {
            if passed.fetch_add(1, Ordering::SeqCst) < writes {
                server.write_all(&buffer[..length])?;
            } else {
                let _ = silence.send(());
            }
        }
        server.shutdown(std::net::Shutdown::Both)
    };
    thread::spawn(move || {
        for (client, relay) in listener.incoming().flatten().zip(std::iter::repeat(relay)) {
            thread::spawn(move || relay(client));
        }
    });
    (server.url().replace(&format!(":{port}/"), &format!(":{own}/")), silent)
}

fn quietly(command: &mut Command) -> Child {
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn ends_at(mut child: Child, signals: &[Signal]) {
    let pid = Pid::from_raw(child.id().cast_signed());
    signals.iter().for_each(|signal| kill(pid, *signal).unwrap());
    let code = child.wait().unwrap().code();
    assert!(signals.iter().any(|signal| code == Some(128 + *signal as i32)), "{code:?}");
}

#[test]
fn a_server_that_goes_silent_is_an_error_and_no_failure() {
    let Some(server) = postgres() else { return };
    let (url, _silent) = falling_silent(server, 300);
    let report = verify(&["--example", "--store-url", &url]).report();
    assert_eq!((report.code, report.scenarios("fail")), (3, vec![]));
}

#[test]
fn signals_end_verify_and_bench_while_the_server_is_silent() {
    let Some(server) = postgres() else { return };
    for signals in [&[Signal::SIGTERM][..], &[Signal::SIGINT, Signal::SIGTERM]] {
        let (url, silent) = falling_silent(server, 300);
        let mut run = verify(&["--example", "--store-url", &url]);
        let child = quietly(&mut run.command);
        silent.recv().unwrap();
        ends_at(child, signals);
        run.assert_no_scratch();

        let (url, silent) = falling_silent(server, 300);
        let mut bench = Command::new(env!("CARGO_BIN_EXE_ctrlrun"));
        let child = quietly(bench.args(["bench", "--seconds", "86400", "--store-url", &url]));
        silent.recv().unwrap();
        ends_at(child, signals);
    }
}

#[test]
fn a_signal_ends_the_solver() {
    let actions =
        (0..4000).map(|n| format!("  a{n}: {{effect: 'e{n}:{{id}}', decision: allow}}\n"));
    let grants = (0..4000)
        .map(|n| format!("    - {{id: g{n}, subject: {{agent: bot}}, actions: ['**']}}\n"));
    let (actions, grants): (String, String) = (actions.collect(), grants.collect());
    let policy =
        format!("schema: ctrlrun.policy/v8\nactions:\n{actions}authority:\n  grants:\n{grants}");
    // The search begins once the driver has opened its store.
    let driver =
        until_first_call("").replace("esac;", "esac; case $line in *open*) echo >pipe;; esac;");
    let mut run = verify(&["--driver", &driver]).file("ctrlrun.yaml", policy);
    let pipe = run.pipe();
    let child = quietly(&mut run.command);
    BufReader::new(pipe).lines().next().unwrap().unwrap();
    ends_at(child, &[Signal::SIGINT]);
    run.assert_no_scratch();
}

#[test]
fn a_driver_that_stops_reading_is_timed_out() {
    // After the handshake's `open` and the script's, it reads no more. No pipe holds the call.
    let stop = r#"esac; case $line in *open*) [ "$opened" ] && sleep 600; opened=1;; esac;"#;
    let driver = until_first_call("").replace("esac;", stop);
    let call =
        format!("{{call: pay, arguments: {{text: {}}}, expect: refused}}", "x".repeat(1 << 20));
    let run = verify(&["--example", "--script", "s.yaml", "--driver-timeout=2", "--driver"]);
    let report = run.arg(driver).file("s.yaml", format!("steps: [{call}]")).report();
    assert_eq!(report.code, 3);
    assert!(report.json["scripts"][0]["reason"].as_str().unwrap().contains("gave no reply"));
}

#[test]
fn a_run_goes_on_after_a_restart_and_drops_its_schemas() {
    let Some(server) = Postgres::start() else { return };
    let watcher = r#"while read -r line; do case $line in *'"op":"resolve"'*) echo > pipe;; esac; printf '%s\n' "$line"; done"#;
    let driver = format!("{watcher} | '{}' driver", env!("CARGO_BIN_EXE_ctrlrun"));
    let mut run = verify(&[
        "--example",
        "--only",
        "G2,G3,G4,G5",
        "--store-url",
        &server.url(),
        "--driver",
        &driver,
    ]);
    let pipe = run.pipe();
    let report = thread::scope(|threads| {
        threads.spawn(|| {
            BufReader::new(&pipe).lines().next().unwrap().unwrap();
            server.restart();
        });
        run.report()
    });
    report.assert_exit(0);
    assert_eq!(report.guarantees("pass"), ["G2", "G3", "G4", "G5"]);
    assert_no_schema(&server);
}

#[test]
fn twenty_connections_are_enough() {
    let Some(server) = Postgres::start() else { return };
    server.sql("ALTER SYSTEM SET max_connections = 20");
    server.restart();
    for jobs in [&[][..], &["--jobs", "1"]] {
        let run =
            verify(&["--example", "--only", "G2,G4,G5,G22", "--store-url", &server.managed_url()]);
        let report = run.args(jobs).report();
        report.assert_exit(0);
        assert_eq!(report.scenarios("not_applicable"), [""; 0]);
    }
}

#[test]
fn jobs_bounds_the_drivers() {
    let driver = format!("echo >> started; exec '{}' driver", env!("CARGO_BIN_EXE_ctrlrun"));
    let mut run = verify(&[
        "--example",
        "--only",
        "G1,G3/repeat",
        "--jobs=1",
        "--drain=0",
        "--driver",
        &driver,
    ]);
    run.report().assert_exit(0);
    assert_eq!(std::fs::read_to_string(run.folder.path().join("started")).unwrap(), "\n\n");
}
