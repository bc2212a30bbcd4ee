//! Each of the two commands checks, and carries on, what the other has anchored, held and pruned.

use std::path::Path;

use ctrlrun_testbed::{fixture, peer_command, peer_python};

use super::*;
use crate::project::ours;

/// Both reach one provider: the package as a Python object, and we as a command.
fn run(project: &Project, program: &Path, words: &str) -> (Option<i32>, Value) {
    let (folder, mut command) = (fixture("writers"), project.command(program, words));
    let provider = match program == ours() {
        true => format!("command:'{}' -m notary", peer_python().display()),
        false => "notary:PROVIDER".to_owned(),
    };
    if words.starts_with("anchor") || words.starts_with("prune") {
        command.args(["--provider", &provider]);
    }
    let output =
        command.env("PYTHONPATH", folder).env("PYTHONDONTWRITEBYTECODE", "1").output().unwrap();
    eprintln!("{program:?} {words}: {}", String::from_utf8_lossy(&output.stderr));
    (output.status.code(), serde_json::from_slice(&output.stdout).unwrap_or_default())
}

fn keys(value: &Value) -> Vec<&String> {
    let mut keys = Vec::from_iter(value.as_object().unwrap().keys());
    keys.sort();
    keys
}

#[test]
#[ignore = "needs the Python package in CTRLRUN_PEER_PYTHON"]
fn what_one_has_anchored_held_and_pruned_verifies_under_the_other() {
    let theirs = peer_command();
    for order in [[ours(), &theirs], [&theirs, ours()]] {
        for project in projects() {
            let ok = |program, words: &str| {
                let (code, printed) = run(&project, program, words);
                assert_eq!(code, Some(0), "{printed}");
                printed
            };
            let mut printed = Vec::new();
            for (round, [one, other]) in [order, [order[1], order[0]]].into_iter().enumerate() {
                pay_long_ago(&project, 3);
                let anchor = ok(one, "anchor --json");
                let (seq, patience) =
                    (&anchor["seq"], if one == ours() { " --provider-timeout 60" } else { "" });
                let prune = format!(
                    "prune --through {seq} --older-than 90d --by ann --reason yearly --json{patience}"
                );
                ok(other, &format!("hold place --id {round} --from-seq {seq} --reason é --by bob"));
                assert_eq!(run(&project, one, &prune).0, Some(1));
                ok(one, &format!("hold release --id {round} --by bob"));
                let pruned = ok(one, &prune);
                assert_eq!(pruned["ledger_rows_deleted"], 3);
                ok(other, "anchor --json");
                for words in ["anchor --verify", "receipts --verify-chain", "hold list"] {
                    let words = format!("{words} --json");
                    assert_eq!(ok(other, &words), ok(one, &words), "{words}");
                }
                let mut receipt = project.json("receipts --last 1").remove(0);
                printed.push([
                    anchor,
                    pruned["checkpoint"].clone(),
                    pruned,
                    receipt["arguments"].take(),
                    receipt,
                ]);
            }
            assert_eq!(printed[0].each_ref().map(keys), printed[1].each_ref().map(keys));
            let store = project.url.clone().unwrap_or(".ctrlrun/state.db".into());
            project.ok(&format!(
                "audit {store} --policy ctrlrun.yaml --catalogue v7 --require G11,G29,G30,G32"
            ));
        }
    }
}
