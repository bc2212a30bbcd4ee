//! `ctrlrun driver` under input past its limits.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Output, Stdio};

use serde_json::{Value, json};

use crate::project::{Project, ours};

/// The replies to these lines, and how the driver ended.
fn drive(project: &Project, lines: &[String]) -> (Vec<Value>, Output) {
    let mut command = project.command(ours(), "driver");
    let mut driver = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // It may stop reading.
    let _ = driver.stdin.take().unwrap().write_all((lines.join("\n") + "\n").as_bytes());
    let output = driver.wait_with_output().unwrap();
    (output.stdout.lines().map(|line| line.unwrap().parse().unwrap()).collect(), output)
}

fn request(id: u64, op: &str, with: Value) -> Value {
    json!({"id": id, "op": op, "with": with})
}

#[test]
fn a_value_that_nests_too_deep_is_refused_and_an_endless_line_ends_the_driver() {
    let deep = format!(
        r#"{{"id":1,"op":"ping","with":{{"a":{}{}}}}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    let hello = request(2, "hello", json!({"protocol": 1})).to_string();
    let (replies, output) = drive(&Project::empty(), &[deep, hello, " ".repeat(64 << 20)]);
    assert_eq!(
        (&replies[0]["error"]["kind"], &replies[1]["ok"]["protocol"]),
        (&json!("invalid_argument"), &json!(1))
    );
    assert!(String::from_utf8_lossy(&output.stderr).contains("longer than 64 MiB"));
    assert_eq!(output.status.code(), Some(2));
}

#[test]
fn requests_inside_executors_stop_at_a_depth() {
    let (project, remote) = (Project::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let open = json!({
        "store": project.store_url(), "files": {"policy": "ctrlrun.yaml"}, "environment": "production",
        "remote": remote.local_addr().unwrap(), "lease_seconds": 3600, "approval_ttl_seconds": 60,
        "clock_offset_us": 0, "approver_identity": false, "require_approved_policy": false,
    });
    let pay = |id| {
        let call = json!({"entry": "protect", "action": "pay", "arguments": {"id": id}, "principal": {"agent": "bøt"}});
        request(id, "call", call)
    };
    // Every executor is told to make another call.
    std::thread::spawn(move || {
        for (id, executor) in (2..).zip(remote.incoming().flatten()) {
            BufReader::new(&executor).read_line(&mut String::new()).unwrap();
            let orders =
                [json!({"do": "call", "with": pay(id)}), json!({"do": "return", "with": 1})];
            writeln!(&executor, "{}\n{}", orders[0], orders[1]).unwrap();
        }
    });
    let (replies, output) =
        drive(&project, &[request(0, "open", open).to_string(), pay(1).to_string()]);
    let refused: Vec<_> =
        replies.iter().filter(|it| it.get("error").is_some()).map(|it| &it["id"]).collect();
    assert_eq!((output.status.code(), replies.len(), refused), (Some(0), 15, vec![&json!(14)]));
}
