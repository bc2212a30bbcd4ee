//! What was written against release 0.1 still builds, and still plays.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use ctrlrun_testbed::fixture;
use serde_json::Value;

use super::{keeps, verify};

#[path = "../../../../fixtures/compat/0.1/program.rs"]
mod program;

#[test]
fn a_program_on_its_public_api_builds_and_runs() {
    let folder = tempfile::tempdir().unwrap();
    let ctrlrun = env!("CARGO_BIN_EXE_ctrlrun").as_ref();
    program::run(ctrlrun, &fixture("compat/0.1"), folder.path()).unwrap();
}

#[test]
fn its_script_passes() {
    let run = verify(&["--script"]).arg(fixture("compat/0.1/script.yaml"));
    let report = run.arg(fixture("compat/0.1/ctrlrun.yaml")).report();
    assert_eq!((report.code, &report.json["scripts"][0]["status"]), (0, &"pass".into()));
}

/// The lines are requests, hook calls, instructions and replies, as that release's driver saw them.
#[test]
fn its_driver_transcript_plays() {
    let (folder, remote) =
        (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut ours = HashMap::from([
        ("SCRATCH".to_owned(), folder.path().display().to_string()),
        ("POLICY".to_owned(), fixture("compat/0.1/ctrlrun.yaml").display().to_string()),
        ("REMOTE".to_owned(), remote.local_addr().unwrap().to_string()),
    ]);
    let mut command = Command::new(env!("CARGO_BIN_EXE_ctrlrun"));
    let mut driver =
        command.arg("driver").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut requests, mut replies) =
        (driver.stdin.take().unwrap(), BufReader::new(driver.stdout.take().unwrap()));
    let mut caller = None;
    for line in fs::read_to_string(fixture("compat/0.1/conversation.jsonl")).unwrap().lines() {
        let line =
            ours.iter().fold(line.to_owned(), |line, (theirs, ours)| line.replace(theirs, ours));
        let (mut old, mut heard): (Value, _) = (line.parse().unwrap(), String::new());
        if old.get("op").is_some() {
            writeln!(requests, "{line}").unwrap();
            continue;
        } else if old.get("do").is_some() {
            let mut caller: std::net::TcpStream = caller.take().unwrap();
            writeln!(caller, "{line}").unwrap();
            continue;
        } else if old.get("hook").is_some() {
            BufReader::new(&*caller.insert(remote.accept().unwrap().0))
                .read_line(&mut heard)
                .unwrap();
        } else {
            replies.read_line(&mut heard).unwrap();
        }
        let new: Value = heard.parse().unwrap();
        // Ids are random, and messages are for people.
        for place in ["/error/approval", "/ok/delegation", "/error/message"] {
            if let (Some(theirs), Some(own)) = (old.pointer_mut(place), new.pointer(place)) {
                if !place.ends_with("message") {
                    ours.insert(theirs.as_str().unwrap().into(), own.as_str().unwrap().into());
                }
                *theirs = own.clone();
            }
        }
        assert!(keeps(&new, &old), "{new}\nis not\n{old}");
    }
    drop(requests);
    assert!(driver.wait().unwrap().success());
}
