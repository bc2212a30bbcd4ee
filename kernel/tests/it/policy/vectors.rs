//! What the Python package answers, case by case.

use std::{collections::HashMap, fs};

use ctrlrun_kernel::{
    Action, Grant, Policy, Principal,
    internal::{
        authority::{Delegation, Delegations, Task},
        policy::HashForm,
        time,
    },
};
use jiff::Timestamp;
use serde_json::{Value, json};

/// Where the YAML parser's syntax is not the Python package's. `docs/policies.md` lists each.
const SYNTAX_DIFFERS: [&str; 3] =
    ["yaml-anchor-redefined", "yaml-tab-after-colon", "yaml-flow-underindented"];

fn cases(file: &str) -> Vec<Value> {
    let path = format!("{}/../fixtures/vectors/{file}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let lines = fs::read_to_string(path).unwrap();
    let cases: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!cases.is_empty());
    cases
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn optional(value: &Value) -> Option<String> {
    value.as_str().map(String::from)
}

fn instant(value: &Value) -> Option<Timestamp> {
    value.as_str().map(|text| time::parse(text).unwrap())
}

fn principal(value: &Value) -> Principal {
    let mut principal = Principal::new(text(&value["agent"]));
    principal.user = optional(&value["user"]);
    principal.claims = value["claims"].as_object().cloned().unwrap_or_default();
    principal.issuer = optional(&value["issuer"]);
    principal.expires_at = instant(&value["expires_at"]);
    principal
}

fn action(value: &Value, by: &Value) -> Option<Action> {
    let arguments = value["arguments"].as_object()?.clone();
    let environment = value["environment"].as_str().unwrap_or("production");
    let resource = optional(&value["resource"]);
    Some(Action::new(text(&value["name"]), arguments, principal(by), resource, environment))
}

fn documents() -> HashMap<String, (Policy, Delegations)> {
    let row = |row: &Value| Delegation {
        id: text(&row["delegation_id"]).into(),
        parent_id: text(&row["parent_id"]).into(),
        depth: row["depth"].as_i64().unwrap(),
        grant_json: text(&row["grant_json"]).into(),
        created_by_agent: text(&row["created_by_agent"]).into(),
        created_by_user: optional(&row["created_by_user"]),
        created_via: text(&row["created_via"]).into(),
        created_at: instant(&row["created_at"]).unwrap(),
        revoked_at: instant(&row["revoked_at"]),
        revoked_by: optional(&row["revoked_by"]),
    };
    let load = |document: &Value| {
        let rows = document["delegations"].as_array().into_iter().flatten().map(row).collect();
        (
            text(&document["name"]).into(),
            (Policy::from_yaml(text(&document["yaml"])).unwrap(), rows),
        )
    };
    cases("documents").iter().map(load).collect()
}

/// Asserts that the case, less its inputs, is exactly the answer.
fn expect(case: &Value, inputs: &[&str], answer: Value) {
    let mut expected = case.as_object().unwrap().clone();
    expected.retain(|key, _| !inputs.contains(&key.as_str()) && key != "name" && key != "cause");
    assert_eq!(answer, Value::Object(expected), "{}", case["name"]);
}

#[test]
fn actions_hash() {
    for case in cases("action-hash") {
        let input = serde_json::from_str::<Value>(text(&case["input"])).ok();
        let action = input.and_then(|input| action(&input, &input["principal"]));
        let answer = match action.and_then(|it| it.canonical().ok().zip(it.hash().ok())) {
            Some((bytes, hash)) => {
                json!({"ok": true, "canonical": String::from_utf8(bytes).unwrap(), "action_hash": hash})
            }
            None => json!({"ok": false}),
        };
        expect(&case, &["input"], answer);
    }
}

#[test]
fn policies_load_and_hash() {
    for case in cases("policy-load") {
        let mut loaded = Policy::from_yaml(text(&case["yaml"]));
        if let Some(authority) = case["authority_yaml"].as_str() {
            loaded = loaded.and_then(|policy| policy.with_authority_yaml(authority));
        }
        if SYNTAX_DIFFERS.contains(&text(&case["name"])) {
            assert_ne!(loaded.is_ok(), case["loads"], "{} no longer differs", case["name"]);
            continue;
        }
        let answer = match loaded {
            Ok(policy) => {
                let environment =
                    case["environment"].as_str().map_or(policy.environment(), str::trim);
                let hashed = String::from_utf8(policy.canonical(environment, HashForm::Current));
                json!({"loads": true, "policy_hash": policy.hash(environment), "hashed": hashed.unwrap()})
            }
            Err(error) if case["loads"] == true => panic!("{}: {error}", case["name"]),
            Err(_) => json!({"loads": false}),
        };
        expect(&case, &["yaml", "authority_yaml", "environment"], answer);
    }
}

#[test]
fn policies_decide() {
    let documents = documents();
    for case in cases("policy-decide") {
        let (policy, _) = &documents[text(&case["document"])];
        let (name, arguments) = (text(&case["action"]), case["arguments"].as_object().unwrap());
        let entry = policy.entry(name);
        let resource = entry.and_then(|entry| Some(entry.resource.as_ref()?.resource(arguments)));
        let answer = resource.transpose().map_or(json!({"error": "resource"}), |resource| {
            let effect = entry.and_then(|entry| entry.effect.as_ref());
            let key = effect.map(|effect| effect.effect_key(arguments, resource.as_deref()));
            let Ok(key) = key.transpose() else {
                return json!({
                    "resource": resource, "effect_key": null, "controls": [],
                    "decision": "deny", "reason": "effect_key_error",
                });
            };
            let ruling = policy.decide(name, arguments);
            let controls: Vec<_> = ruling.controls.iter().map(|control| &control.id).collect();
            json!({
                "resource": resource, "effect_key": key, "controls": controls,
                "decision": ruling.decision, "reason": ruling.reason.to_string(),
            })
        });
        expect(&case, &["document", "action", "arguments"], answer);
    }
}

#[test]
fn authority_decides() {
    let documents = documents();
    for case in cases("authority-decide") {
        let (policy, delegations) = &documents[text(&case["document"])];
        let verdict = policy.authority().unwrap().evaluate(
            &action(&case["action"], &case["principal"]).unwrap(),
            Task::Is(case["task"].as_str()),
            case["hop"].as_str(),
            delegations,
            instant(&case["now"]).unwrap(),
        );
        let mut answer = Value::Object(verdict.data());
        answer["allowed"] = verdict.passed().into();
        expect(&case, &["document", "principal", "action", "task", "now", "hop"], answer);
    }
}

#[test]
fn delegations_are_contained() {
    let documents = documents();
    for case in cases("containment") {
        let (policy, delegations) = &documents[text(&case["document"])];
        let child = Grant::from_json(&case["child"]).unwrap();
        assert_eq!(Grant::from_json(&child.to_json()).unwrap().stored(), child.stored());
        let created = policy.authority().unwrap().delegate(
            text(&case["parent_id"]),
            &child,
            &principal(&case["by"]),
            "api",
            delegations,
            instant(&case["now"]).unwrap(),
        );
        let answer = match created {
            Ok(row) => {
                assert_eq!(row.grant().unwrap().stored(), child.stored());
                json!({"accepted": true, "depth": row.depth, "grant_json": row.grant_json})
            }
            Err(refusal) => {
                let dimension = refusal.dimension().map(|dimension| dimension.as_str());
                json!({"accepted": false, "reason": refusal.reason(), "dimension": dimension})
            }
        };
        expect(&case, &["document", "parent_id", "child", "by", "now"], answer);
    }
}
