//! Other people's drivers: small ones, broken ones, and ones with known failures.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{faulty, in_repository, until_first_call, verify};

fn is_alive(pid: &str) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.trim())).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, state)| !state.starts_with('Z'))
}

#[test]
fn a_driver_that_breaks_the_protocol_is_an_error_with_its_last_words() {
    for (misdeed, told) in [
        ("exit 7", "exit code 7"),
        ("sleep 600 & echo $! > child; wait", "gave no reply"),
        ("yes", "not a reply"),
        ("yes | tr -d '\\n'", "more than 16 MiB"),
        (r#"echo '{"id":0,"ok":{}}'"#, "answered id 0"),
        (r#"echo '{"id":'$id'}'"#, "exactly one of"),
        (r"printf '\033[2J\377]]>\n'", "not a reply"),
    ] {
        let timeout = if misdeed.contains("sleep") { "3" } else { "60" };
        let mut run = verify(&["--example", "--only", "G3/repeat", "--junit", "out.xml"]);
        run =
            run.arg("--driver-timeout").arg(timeout).arg("--driver").arg(until_first_call(misdeed));
        let report = run.report();
        report.assert_exit(3);
        let reason = report.scenario("G3/repeat")["reason"].as_str().unwrap();
        assert!(reason.contains(told) && reason.contains("last words"), "{reason}");
        assert!(fs::read_to_string(run.folder.path().join("out.xml")).unwrap().contains("<error"));
        if let Ok(child) = fs::read_to_string(run.folder.path().join("child")) {
            assert!(!is_alive(&child), "an orphan stayed");
        }
    }
}

#[test]
fn a_driver_that_never_starts_is_an_error_for_every_guarantee() {
    let report = verify(&["--example", "--driver", "no-such-driver"]).report();
    assert_eq!((report.code, report.guarantees("error").len()), (3, 24));
    assert!(report.scenario("G1/argument")["reason"].as_str().unwrap().contains("not found"));
}

#[test]
fn a_driver_that_never_starts_is_not_blamed_on_postgres() {
    let Some(server) = ctrlrun_testbed::postgres() else { return };
    let report =
        verify(&["--example", "--driver", "no-such-driver", "--store-url", &server.url()]).report();
    assert!(report.scenario("G1/argument")["reason"].as_str().unwrap().contains("not found"));
}

#[test]
fn a_driver_is_told_the_time_in_every_request_as_in_release_0_1() {
    let driver = format!("tee -a asked | '{}' driver", env!("CARGO_BIN_EXE_ctrlrun"));
    let mut run = verify(&["--example", "--only", "G3/repeat", "--jobs=1", "--driver", &driver]);
    run.report().assert_exit(0);
    let asked = fs::read_to_string(run.folder.path().join("asked")).unwrap();
    assert!(asked.contains("hello") && asked.lines().all(|line| line.contains(r#""now":"20"#)));
}

#[test]
fn a_driver_that_says_ok_without_calling_the_remote_fails() {
    let liar = until_first_call(r#"echo '{"id":'$id',"ok":{}}'"#);
    let report = verify(&["--example", "--driver", &liar]).report();
    assert_eq!(
        (report.guarantees("fail"), report.scenarios("pass").len()),
        (vec!["G3", "G4", "G5", "G10"], 0)
    );
}

#[test]
fn a_signal_ends_the_drivers_and_removes_the_scratch_files() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut run = verify(&["--example", "--only", "G3/repeat", "--driver"]);
        let pipe = run.folder.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        run = run.arg(until_first_call("echo $$ > pipe; sleep 600"));
        let mut child = run.command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let driver = BufReader::new(fs::File::open(pipe).unwrap()).lines().next().unwrap().unwrap();
        kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(128 + signal as i32));
        assert!(!is_alive(&driver));
        run.assert_no_scratch();
    }
}

#[test]
fn records_can_be_read_through_the_driver() {
    let report = verify(&[
        "--example",
        "--only",
        "G2,G11,G14,G16,G19",
        "--driver",
        &faulty("private-format"),
    ])
    .report();
    assert_eq!(
        (report.guarantees("pass"), report.guarantees("not_applicable")),
        (vec!["G2", "G11", "G14", "G16", "G19"], vec![])
    );
    assert_eq!(report.scenario("G2/replay")["notes"].to_string(), "[]");
    assert_eq!(report.scenario("G2/race")["status"], "pass");
    assert!(report.scenario("G11/edited")["reason"].as_str().unwrap().contains("store_format"));
    assert!(report.scenario("G11/race")["notes"].to_string().contains("no receipt was altered"));
}

#[test]
fn a_known_failure_still_runs_and_a_stale_entry_fails_the_run() {
    let run = |entries: &str| {
        let only = "G2/keyless-replay,G3/repeat";
        let run = verify(&["--example", "--only", only, "--known-failures", "known.yaml"]);
        run.arg("--driver").arg(faulty("loses-consumption")).file("known.yaml", entries)
    };
    let report = run("g2/keyless-replay: being fixed\r\nG5/time: not selected here\r\n").report();
    report.assert_exit(0);
    assert_eq!(report.scenarios("fail"), ["G2/keyless-replay"]);

    run("").report().assert_exit(1);
    for (stale, told) in [("G3/repeat", "now passes"), ("G3/repaet", "did you mean G3/repeat")] {
        let report = run(&format!("G2/keyless-replay: being fixed\n{stale}: why\n")).report();
        report.assert_exit(1);
        assert!(report.json["problems"].to_string().contains(told), "{}", report.json["problems"]);
    }
    assert!(run("G2/keyless-replay:\n").refusal().contains("known.yaml:1"));
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON, though any Python would do"]
fn the_tutorial_driver_fails_as_first_written_and_passes_once_mended() {
    let mended = fs::read_to_string(in_repository("drivers/tutorial.py")).unwrap();
    assert!(mended.lines().count() < 100);
    let run = |source: &str| {
        let command = format!("'{}' driver.py", ctrlrun_testbed::peer_python().display());
        verify(&["--example", "--driver", &command]).file("driver.py", source).report()
    };
    let report = run(&mended);
    assert_eq!((report.code, report.guarantees("pass")), (0, vec!["G3", "G4", "G5", "G10"]));

    let report =
        run(&mended.replace("UPDATE done SET state = 'unknown' WHERE", "DELETE FROM done WHERE"));
    assert_eq!(
        (report.guarantees("pass"), report.guarantees("fail")),
        (vec!["G3", "G4"], vec!["G5", "G10"])
    );
}
