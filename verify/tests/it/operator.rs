//! The operator's commands, on stores that a gate is using.

use std::fs;
use std::process::Stdio;

use ctrlrun_kernel::Gate;
use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};

use crate::project::{POLICY, Project, call, ours, request, text, with};

const SECRET: &str = "a secret of at least thirty-two bytes";
const IDENTITY: &str = "issuer: login\naudience: ctrlrun\nalgorithms: [HS256]\nsecret_file: secret\nroles_claim: groups\n";

fn outcome(gate: &Gate, request: &Value) -> String {
    text(&call(gate, request)["outcome"]).to_owned()
}

/// Asks for approval. Gives the request's id, and the call that presents it.
fn ask(gate: &Gate, request: Value) -> (String, Value) {
    let id = text(&call(gate, &request)["request"]).to_owned();
    (id.clone(), with(request, "approval", id))
}

/// A project with an identity file, and a token `NAME.jwt` for each person.
pub fn site_with_people() -> Project {
    let project = Project::new();
    project.write("ctrlrun.identity.yaml", format!("\u{feff}{}", IDENTITY.replace('\n', "\r\n")));
    project.write("secret", format!("{SECRET}\n"));
    for (name, groups, secret) in [
        ("ann", json!(["staff", "finance"]), SECRET),
        ("bob", json!("finance"), SECRET),
        ("bøt", json!("finance"), SECRET),
        ("intern", json!(["Finance"]), SECRET),
        ("forger", json!("finance"), "another secret"),
    ] {
        let claims = json!({"iss": "login", "aud": "ctrlrun", "sub": name, "groups": groups, "exp": 32_000_000_000u64});
        let token = jsonwebtoken::encode(
            &Header::default(),
            &claims,
            &EncodingKey::from_secret(secret.as_bytes()),
        );
        project.write(&format!("{name}.jwt"), token.unwrap() + "\r\n");
    }
    project
}

fn edit(project: &Project, sql: &str) {
    let changed =
        rusqlite::Connection::open(project.path(".ctrlrun/state.db")).unwrap().execute(sql, []);
    assert!(changed.unwrap() > 0);
}

#[test]
fn init_writes_a_policy_with_no_warning_and_never_overwrites() {
    let project = Project::empty();
    project.ok("init");
    project.ok("policy check ctrlrun.yaml --deny-warnings");
    project.write("ctrlrun.yaml", "mine");
    project.fails("init", 1, "already exists");
    assert_eq!(fs::read_to_string(project.path("ctrlrun.yaml")).unwrap(), "mine");
}

#[test]
fn a_request_is_listed_whole_and_answered_once() {
    let project = Project::new();
    let gate = project.gate();
    let (yes, approved) = ask(&gate, request("bøt", "refund", "\u{1b}[2J\nforged line"));
    let (no, denied) = ask(&gate, request("bøt", "refund", "2"));
    let waiting = project.json("approvals");
    let listed = waiting.iter().find(|row| row["approval_id"] == yes).unwrap();
    assert_eq!((waiting.len(), &listed["permits"]["arguments"]), (2, &approved["arguments"]));
    assert!(project.ok("approvals").contains("1180591620717411303424"));

    assert!(project.ok(&format!("approve {yes}")).starts_with("granted"));
    project.ok(&format!("deny {no}"));
    project.fails(&format!("approve {no}"), 1, "denied");
    project.fails("approve apr_unknown", 1, "no request");
    assert_eq!([outcome(&gate, &approved), outcome(&gate, &denied)], ["done", "approval_denied"]);
    assert_eq!((project.json("approvals").len(), project.json("approvals --all").len()), (0, 2));

    let action = text(&project.json("effects")[0]["action_id"]).to_owned();
    for listing in ["approvals --all", "effects", "receipts", &format!("inspect {action}")] {
        let shown = project.ok(listing);
        assert!(
            shown.contains("forged line")
                && !shown.contains('\u{1b}')
                && !shown.contains("\nforged")
        );
    }
}

#[test]
fn a_request_whose_stored_action_was_altered_is_neither_shown_nor_approved() {
    let project = Project::new();
    let (id, _) = ask(&project.gate(), request("bøt", "refund", "large"));
    edit(&project, "UPDATE approvals SET action_json = replace(action_json, 'large', 'small')");
    let listed = project.ok("approvals");
    assert!(listed.contains("ALTERED") && !listed.contains("small"));
    project.fails(&format!("approve {id}"), 1, "not the one");
}

#[test]
fn tokens_meet_roles_and_quorums() {
    let project = site_with_people();
    let gate = project.builder().approver_identity("groups").build().unwrap();
    let (id, wire) = ask(&gate, request("bøt", "wire", "1"));
    let approve = |name: &str| format!("approve {id} --token-file {name}.jwt");
    project.fails(&approve("forger"), 1, "signature");
    project.fails(&approve("intern"), 1, "lacks the role finance");
    project.fails(&approve("bøt"), 1, "someone else must approve");
    assert!(project.ok(&format!("approve {id}")).starts_with("not counted"));
    for _ in 0..2 {
        assert!(project.ok(&approve("ann")).contains("1 of the 2"));
    }
    assert_eq!(outcome(&gate, &wire), "pending");

    let mut piped = project.command(ours(), &format!("approve {id} --token-file -"));
    assert!(
        piped
            .stdin(fs::File::open(project.path("bob.jwt")).unwrap())
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(outcome(&gate, &wire), "done");
    assert_eq!(
        project.json("receipts --control FIN-1 --last 1")[0]["approvers"][1]["agent"],
        "bob"
    );
}

#[test]
fn a_bad_identity_file_or_feed_verifies_nobody() {
    let project = site_with_people();
    let (id, _) = ask(&project.gate(), request("bøt", "refund", "1"));
    let revoked = "https://schemas.openid.net/secevent/caep/event-type/session-revoked";
    let event = json!({"iss": "login", "events": {revoked: {"subject": {"format": "opaque", "id": "ann"}}}});
    project.write("feed", event.to_string());
    for (extra, code, saying) in [
        ("revocations_file: feed", 1, "revoked"),
        ("revocations_file: absent", 1, "stale"),
        ("user_clam: email", 2, "user_claim"),
        ("jwks_file: keys.json", 2, "exactly one"),
    ] {
        project.write("other.yaml", format!("{IDENTITY}{extra}\n"));
        project.fails(
            &format!("approve {id} --token-file ann.jwt --identity other.yaml"),
            code,
            saying,
        );
    }
    assert_eq!(project.json("approvals").len(), 1);
}

#[test]
fn an_ambiguous_effect_holds_its_budget_until_it_is_resolved() {
    let project = Project::new();
    let gate = project.gate();
    for id in ["a", "b"] {
        assert_eq!(outcome(&gate, &with(request("lead", "pay", id), "lose_reply", true)), "lost");
    }
    assert!(project.ok("effects --state ambiguous").contains("holds 100 cents on capped"));
    edit(
        &project,
        "UPDATE budget_ledger SET consumed_at = '2001-01-01T00:00:00+00:00' WHERE effect_key = 'pay:a'",
    );
    let spent = || {
        ["consumed", "held"]
            .map(|key| project.json("inspect --grant capped")[0]["budgets"][0][key].clone())
    };
    assert_eq!(spent(), [200, 200]);

    project.fails("resolve pay:a", 2, "--committed");
    project.fails("resolve pay:a --failed --committed", 2, "cannot be used with");
    project.fails("resolve pay:a --failed --attempt 0", 2, "--attempt");
    project.fails("resolve pay:a --failed --attempt 2", 1, "is at attempt 1, not 2");
    project.ok("resolve pay:a --failed --attempt 1");
    let lost = project.json("effects --state ambiguous").remove(0);
    edit(
        &project,
        "UPDATE effects SET error = 'news of another attempt' WHERE effect_key = 'pay:b'",
    );
    let shown = project.ok(&format!("inspect {}", text(&lost["action_id"])));
    assert!(shown.contains("news of another attempt"), "{shown}");
    project.ok("resolve pay:b --committed");
    project.fails("resolve pay:b --failed", 1, "only an ambiguous one");
    assert_eq!(spent(), [100, 0]);
    assert_eq!(
        ["a", "b"].map(|id| outcome(&gate, &request("lead", "pay", id))),
        ["done", "committed"]
    );
}

#[test]
fn delegations_are_made_walked_and_revoked() {
    let project = Project::new();
    let delegate = |parent: &str, by: &str, to: &str, cents| {
        project.write_grant(to, cents);
        let made = project.json(&format!("delegate --parent {parent} --file grant.yaml --as {by}"));
        text(&made[0]["delegation_id"]).to_owned()
    };
    let first = delegate("capped", "lead/ann", "middle", 500);
    let second = delegate(&first, "middle", "worker", 500);
    project.write_grant("worker", 1001);
    project.fails("delegate --parent capped --file grant.yaml --as lead", 1, "budgets");
    project.fails("delegate --parent capped --file absent.yaml --as lead", 2, "absent.yaml");

    let hop = project.json(&format!("inspect --hop {second}")).remove(0);
    assert_eq!(
        [&hop["depth"], &hop["root_id"], &hop["created_via"]],
        [&json!(2), &json!("capped"), &json!("cli")]
    );
    assert_eq!(hop["chain"][1]["narrowed"], json!(["subject", "budgets"]));
    let gate = project.gate();
    assert_eq!(outcome(&gate, &request("worker", "pay", "1")), "done");

    project.fails("revoke --created-by lead/bob", 1, "nothing was revoked");
    project.fails("revoke dlg_unknown", 1, "no delegation");
    assert_eq!(
        project.ok("revoke --created-by lead --by ann"),
        format!("revoked {first} by ann\n")
    );
    assert_eq!(outcome(&gate, &request("worker", "pay", "2")), "authority_revoked");
    let again = format!("{first} was already revoked\nrevoked {second} by cli:local\n");
    assert_eq!(project.ok("revoke --under capped"), again);
}

#[test]
fn a_policy_decides_once_a_second_person_has_approved_it() {
    let project = site_with_people();
    let next = POLICY.replace("limit: 1000", "limit: 2000");
    project.write("next.yaml", &next);
    let propose = "policy propose --file next.yaml --token-file bøt.jwt";
    let request_id = || text(&project.json(propose)[0]["request_id"]).to_owned();
    let (unverified, verified) = (request_id(), request_id());
    project.ok(&format!("approve {unverified}"));
    project.fails(&format!("{propose} --approval {unverified}"), 1, "approver_unverified");
    project.ok(&format!("approve {verified} --token-file ann.jwt"));
    assert_eq!(project.json(&format!("{propose} --approval {verified}"))[0]["result"], "committed");

    let pay = || {
        outcome(
            &project.builder().require_approved_policy(true).build().unwrap(),
            &request("bøt", "pay", "1"),
        )
    };
    assert_eq!(pay(), "policy_unapproved");
    project.write("ctrlrun.yaml", next);
    assert_eq!(pay(), "done");
}

#[test]
fn receipts_are_an_export_and_a_broken_chain_is_exit_1() {
    let project = Project::new();
    let gate = project.gate();
    assert_eq!(
        (project.ok("receipts"), project.ok("receipts --json")),
        ("no receipts yet\n".into(), String::new())
    );
    for id in ["a", "b", "c"] {
        call(&gate, &request("bøt", "pay", id));
    }
    assert_eq!(
        project.json("receipts --last 2").iter().map(|it| it["seq"].clone()).collect::<Vec<_>>(),
        [2, 3]
    );
    project.write("export.jsonl", project.ok("receipts --json"));
    project.ok("audit export.jsonl --require G11");
    assert_eq!(project.json("receipts --verify-chain")[0]["verified"], 3);

    edit(&project, "UPDATE receipts SET json = '{' WHERE seq = 2");
    assert_eq!(project.json("receipts")[1]["unreadable"], true);
    let broken = project.run("receipts --verify-chain --json");
    let found = &serde_json::from_slice::<Value>(&broken.stdout).unwrap()["breaks"][0];
    assert_eq!(
        (broken.status.code(), text(&found["name"]), &found["seq"]),
        (Some(1), "content_altered", &json!(2))
    );
}

const READERS: [&str; 4] = ["approvals --all", "effects", "receipts", "receipts --last 1"];

#[test]
fn a_command_that_reads_creates_and_migrates_nothing() {
    let project = Project::new();
    for words in READERS.iter().chain(&[
        "inspect act_1",
        "approve apr_1",
        "resolve k --failed",
        "revoke dlg_1",
    ]) {
        project.fails(words, 1, "state.db");
    }
    project.write_grant("worker", 1);
    project.fails(
        "delegate --parent capped --file grant.yaml --as lead --store-url sqlite://typo.db",
        1,
        "typo.db",
    );
    assert_eq!(fs::read_dir(project.path("")).unwrap().count(), 2);

    let old = Project::of("stores/honest-release-0.1.0.db.gz", "stores/shop-v1.yaml");
    let bytes = || fs::read(old.path("honest-release-0.1.0.db")).unwrap();
    let before = bytes();
    for words in READERS {
        assert!(!old.json(words).is_empty(), "{words}");
    }
    assert!(bytes() == before);
}

#[test]
fn a_closed_pipe_ends_a_listing_quietly() {
    let project = Project::of("stores/honest-rich.db.gz", "stores/shop-v8.yaml");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ended = project
        .command(ours(), "receipts --json")
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
}

#[test]
fn a_store_of_version_0_1_is_still_read_used_and_audited() {
    let project = Project::of("compat/0.1/state.db.gz", "compat/0.1/ctrlrun.yaml");
    let gate = project.gate();
    let pay = |agent, id| outcome(&gate, &request(agent, "pay", id));
    assert_eq!(
        [pay("bøt", "done"), pay("worker", "lost"), pay("revoked", "1")],
        ["committed", "ambiguous", "authority_revoked"]
    );
    assert_eq!(pay("worker", "new"), "budget_exhausted");
    project.ok("resolve pay:lost --failed");
    assert_eq!(pay("worker", "new"), "done");
    let approvals = project.json("approvals --all");
    assert_eq!(approvals[0]["permits"]["arguments"], request("bøt", "wire", "1")["arguments"]);
    assert_eq!(approvals[0]["approvers"][1]["entitled"], json!(["FIN-1"]));
    project.ok("receipts --verify-chain");
    project.ok("audit state.db --policy ctrlrun.yaml --require G1,G3,G11,G17,G19,G22");
}
