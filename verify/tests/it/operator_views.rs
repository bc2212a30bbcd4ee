//! What the operator's commands show is all of the truth, and what they print can be run.

use std::process::Command;
use std::sync::Arc;

use ctrlrun_kernel::{Call, ManualClock, Principal, block_on};
use serde_json::json;

use crate::project::{POLICY, Project, call, ours, request, text, with};

#[test]
fn a_character_that_draws_nothing_is_spelt_out() {
    let project = Project::new();
    let hidden = "\u{e0100}\u{fe0f}\u{3164}\u{34f}\u{180b}\u{ffa0}\u{2065}\u{fdd0}";
    call(&project.gate(), &request("bøt", "refund", hidden));
    let listing = project.ok("approvals");
    assert!(
        listing.contains(&hidden.escape_default().to_string()) && listing.contains("Zoë 返金 🎉")
    );
}

#[test]
fn a_yes_with_no_token_leaves_a_request_that_needs_a_role_waiting_and_a_no_is_signed() {
    let project = Project::new();
    project.write("ctrlrun.yaml", POLICY.replace(", approvals_required: 2", ""));
    let asked = call(&project.gate(), &request("bøt", "wire", "1"));
    let id = text(&asked["request"]);
    project.fails(&format!("approve {id}"), 1, "--token-file");
    assert_eq!(project.json("approvals")[0]["status"], "pending");
    project.ok(&format!("deny {id}"));
    assert!(project.ok("approvals --all").contains("denied by    cli:local"));

    let (gate, wire) = (project.gate(), request("bøt", "wire", "2"));
    let id = text(&call(&gate, &wire)["request"]).to_owned();
    project.ok(&format!("approve {id} --unverified"));
    assert_eq!(call(&gate, &with(wire, "approval", id))["outcome"], "done");
}

#[test]
fn a_lapsed_lease_is_listed_as_ambiguous_with_commands_that_resolve_it() {
    let project = Project::new();
    let past = Arc::new(ManualClock::new(jiff::Timestamp::UNIX_EPOCH));
    let keys = ["plain", "-it's $(odd)", "two\nlines\u{200b}"];
    let dead = project.builder().clock(past).build().unwrap();
    keys.iter().for_each(|key| assert_eq!(block_on(dead.reserve(key)).unwrap(), 1));
    block_on(project.gate().reserve("live")).unwrap();

    let listing = project.ok("effects --state ambiguous");
    assert!(!listing.contains("live") && project.ok("inspect --json plain").contains("plain"));
    let commands: Vec<_> =
        listing.lines().filter_map(|it| it.trim().strip_prefix("it did not")).collect();
    assert_eq!(commands.len(), keys.len());
    for command in commands {
        assert!(command.contains("--attempt 1 --failed"), "{command}");
        let script = format!("ctrlrun() {{ \"$0\" \"$@\"; }}; {command}");
        let mut shell = Command::new("bash");
        let done =
            shell.args(["-c", &script]).arg(ours()).current_dir(project.path("")).output().unwrap();
        assert!(done.status.success(), "{command}: {done:?}");
    }
    assert_eq!(project.json("effects --state failed").len(), keys.len());
    project.fails("resolve live --failed", 1, "whose lease has lapsed");
}

#[test]
fn a_resolution_records_who_and_why() {
    let project = Project::new();
    call(&project.gate(), &with(request("bøt", "pay", "1"), "lose_reply", true));
    project.fails("resolve pay:1 --committed --by cli:ann", 2, "--token-file");
    project.fails(&format!("resolve pay:1 --committed --reason {}", "x".repeat(2049)), 1, "2,048");
    project.ok("resolve pay:1 --committed --attempt 1 --by ann --reason statement-line-7");
    let history = &project.json("inspect pay:1")[0];
    let event = history["events"].as_array().unwrap().last().unwrap();
    assert_eq!([&event["data"]["resolver"], &event["data"]["reason"]], ["ann", "statement-line-7"]);
    assert_eq!(history["effect"]["resolved_by"], "ann");
    project.ok("audit --policy ctrlrun.yaml");
}

#[test]
fn inspect_takes_a_receipt_an_approval_and_a_key() {
    let project = Project::new();
    let (gate, refund) = (project.gate(), request("bøt", "refund", "1"));
    let approval = text(&call(&gate, &refund)["request"]).to_owned();
    let action_of =
        |id: &str| text(&project.json(&format!("inspect {id}"))[0]["action_id"]).to_owned();
    let asker = action_of(&approval);
    project.ok(&format!("approve {approval}"));
    call(&gate, &with(refund, "approval", &*approval));
    let receipt = project.json("receipts").remove(0);
    let (receipt_id, runner) = (text(&receipt["receipt_id"]), text(&receipt["action_id"]));
    assert_ne!(asker, runner);

    // A key that copies an id hides nothing.
    for id in [receipt_id, runner, &approval] {
        let decoy = Call::new("pay", json!({})).principal(Principal::new("bøt")).effect_key(id);
        gate.call_blocking(decoy, |_| Ok(())).unwrap();
    }
    assert_eq!([receipt_id, runner, &approval, "refund:1"].map(action_of), [runner; 4]);
    project.fails("inspect ctr_0", 1, "there is no action");
}

#[test]
fn every_break_of_a_long_chain_is_reported_in_order() {
    let project = Project::new();
    call(&project.gate(), &request("bøt", "pay", "1"));
    let copies = "WITH RECURSIVE n (i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
                  INSERT INTO receipts (receipt_id, json, seq) SELECT i, '{}', nullif(i, 20000) FROM n";
    rusqlite::Connection::open(project.path(".ctrlrun/state.db"))
        .unwrap()
        .execute(copies, [])
        .unwrap();
    let output = project.run("receipts --verify-chain --json");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let names: Vec<_> =
        report["breaks"].as_array().unwrap().iter().map(|it| text(&it["name"])).collect();
    assert_eq!(
        (output.status.code(), &report["ok"], names.len()),
        (Some(1), &json!(false), 20_000)
    );
    assert_eq!(
        [names[0], names[1], names[19_999]],
        ["unchained", "content_altered", "head_mismatch"]
    );
}

#[test]
fn an_action_that_is_too_large_leaves_a_clean_audit() {
    let project = Project::new();
    let gate = project.gate();
    for (id, bytes, outcome) in
        [("1", (15 << 20) - 2000, "done"), ("2", 17 << 20, "action_too_large")]
    {
        let mut large = request("bøt", "pay", id);
        large["arguments"]["file"] = "x".repeat(bytes).into();
        assert_eq!(call(&gate, &large)["outcome"], outcome);
    }
    project.ok("audit --policy ctrlrun.yaml");
}

#[test]
fn a_revocation_that_fits_no_credential_is_loud() {
    let project = crate::operator::site_with_people();
    let identity = std::fs::read_to_string(project.path("ctrlrun.identity.yaml")).unwrap();
    project.write("ctrlrun.identity.yaml", identity + "revocations_file: feed\n");
    let gate = project.gate();
    for (subject, words) in [
        (
            json!({"format": "complex", "tenant": {"format": "opaque", "id": "t"}}),
            "is NOT IN FORCE",
        ),
        (json!({"format": "email", "email": "ann@example.com"}), "goes by `email`"),
    ] {
        let kind = "https://schemas.openid.net/secevent/risc/event-type/account-disabled";
        project.write(
            "feed",
            json!({"iss": "login", "sub_id": subject, "events": {kind: {}}}).to_string(),
        );
        let asked = call(&gate, &request("bøt", "refund", "1"));
        project.fails(
            &format!("approve {} --token-file ann.jwt", text(&asked["request"])),
            0,
            words,
        );
    }
}

#[test]
fn no_command_prints_a_password_or_takes_a_keyword_string_for_something_else() {
    let project = Project::new();
    let url = format!("postgresql://ann@127.0.0.1:{}/gate", ctrlrun_testbed::free_port());
    let url = format!("{url}?sslpassword=s3cret&password=s3cret");
    for command in
        ["effects --store-url", "verify --store-url", "bench --store-url", "audit", "effects"]
    {
        for (given, words) in [(&*url, ""), ("password=s3cret", "key=value")] {
            let output = project.run(&format!("{command} {given}"));
            let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(!output.status.success() && !said.contains("s3cret"), "{command}: {said}");
            assert!(command == "effects" || said.contains(words), "{command}: {said}");
        }
    }
}
