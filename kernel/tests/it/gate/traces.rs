//! Replays what the Python package was recorded doing.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ctrlrun_kernel::internal::derived;
use ctrlrun_kernel::store::{Filter, ReceiptRow, Store};
use ctrlrun_kernel::*;
use serde_json::{Value, json};

use super::Backend;

#[test]
fn traces_hold_on_sqlite() {
    replay_all(&Backend::sqlite());
}

#[test]
fn traces_hold_on_postgres() {
    Backend::postgres().iter().for_each(replay_all);
}

#[test]
fn derived_values_match() {
    for case in cases("derived.jsonl") {
        let derived = match text(&case["kind"]) {
            // The gate refuses an empty key and numbers attempts from 1, so these cannot arise.
            "idempotency_token" if case["refused"] == true => continue,
            "idempotency_token" => Ok(derived::token(
                text(&case["effect_key"]),
                case["attempt"].as_u64().unwrap() as u32,
            )),
            "scope_hash" => derived::scope_hash(&case["scope"]).map(|hash| hash.to_string()),
            _ => derived::fingerprint(&case["state"]).map(|hash| hash.to_string()),
        };
        assert_eq!(derived.ok().as_deref(), case["value"].as_str(), "{case}");
    }
}

fn cases(file: &str) -> Vec<Value> {
    let path = ctrlrun_testbed::fixture(&format!("vectors-kernel/{file}"));
    std::fs::read_to_string(path).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

fn replay_all(backend: &Backend) {
    let (mut differences, mut reached) = (Vec::new(), super::calls::reasons_beyond_the_traces());
    for mut case in cases("traces.jsonl") {
        make_safe(&mut case);
        let (setup, store) = (&case["setup"], backend.store());
        let clock = Arc::new(ManualClock::new(text(&setup["now"]).parse().unwrap()));
        let gate = build(setup, &setup["policy"], &store, &clock);
        let (labels, seen, found, reasons) = Default::default();
        let mut replay =
            Replay { setup, store, clock, gate, labels, seen, differences: found, reasons };
        case["steps"].as_array().unwrap().iter().for_each(|step| replay.step(step));
        assert!(replay.gate.records().check_chain().unwrap().is_whole(), "{}", case["name"]);
        differences.extend(replay.differences.iter().map(|it| format!("{}: {it}", case["name"])));
        reached.extend(replay.reasons);
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    let unreached: Vec<_> =
        Reason::PLAIN.iter().filter(|reason| !reached.contains(reason)).collect();
    assert!(unreached.is_empty(), "no test reaches {unreached:?}");
}

/// Replaces what a quirk case recorded with what a safe kernel does.
fn make_safe(case: &mut Value) {
    let events = |list: &[(&str, Value)]| {
        let (kinds, data): (Vec<_>, Vec<_>) = list.iter().cloned().unzip();
        json!({"events": kinds, "event_data": data})
    };
    let patch = |step: &mut Value, changes: Value| {
        step["expect"].as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    };
    if case["name"] == "lease_boundary_then_ambiguous" {
        // The Python package refuses to resolve a lapsed lease until a call has found it.
        case["steps"].as_array_mut().unwrap().remove(4);
    }
    let (quirk, steps) = (case["quirk"].clone(), &mut case["steps"]);
    match quirk.as_str() {
        None => {}
        // An allowed action with no key has its scope checked too.
        Some("Q1") => {
            for (step, reason) in [(0, "out_of_scope"), (1, "scope_unavailable")] {
                steps[step]["expect"] = json!({
                    "error": "ActionDenied", "reason": reason, "executor_calls": 0,
                    "provider_calls": {"scope": 1},
                    "events": ["ACTION_PROPOSED", "POLICY_EVALUATED", "ACTION_DENIED"],
                });
            }
        }
        // A policy that now denies the action keeps it from resuming.
        Some("Q4") => {
            let step = &mut steps[2];
            step["expect"]["receipt"]["result"] = json!("ambiguous");
            step["expect"]["effect"]["state"] = json!("ambiguous");
            patch(
                step,
                json!({"error": "ActionDenied", "reason": "decision", "executor_calls": 0, "token": null}),
            );
            let denied = ("ACTION_DENIED", json!({"reason": "decision"}));
            patch(
                step,
                events(&[
                    ("EXECUTION_RESUMED", json!({"round": 1})),
                    denied,
                    ("EXECUTION_AMBIGUOUS", json!({})),
                ]),
            );
        }
        // A success that arrives after a resolution to `failed` closes the key again.
        Some("Q5") => {
            let effect = json!({"state": "ambiguous", "attempt": 1});
            patch(&mut steps[0], json!({"error": "AmbiguousEffect", "effect": effect}));
        }
        // An ambiguous charge still counts after its window.
        Some("Q15") => {
            steps[4]["expect"] =
                json!({"reason": "budget_exhausted", "executor_calls": 0, "effect": null})
        }
        Some(other) => panic!("no safe behaviour is stated for {other}"),
    }
}

fn build(setup: &Value, policy: &Value, store: &Arc<dyn Store>, clock: &Arc<ManualClock>) -> Gate {
    let mut builder = Gate::builder(Policy::from_yaml(text(policy)).unwrap(), store.clone())
        .clock(clock.clone())
        .environment("production")
        .require_approved_policy(setup["require_approved_policy"] == true);
    if setup["approver_identity"] == true {
        builder = builder.approver_identity("roles");
    }
    builder.build().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

fn principal(value: &Value) -> Principal {
    let mut principal = Principal::new(text(&value["agent"]));
    principal.user = value["user"].as_str().map(Into::into);
    principal.issuer = value["issuer"].as_str().map(Into::into);
    principal.claims = value["claims"].as_object().cloned().unwrap_or_default();
    principal.expires_at = value["expires_at"].as_str().map(|at| at.parse().unwrap());
    principal
}

struct Replay<'a> {
    setup: &'a Value,
    store: Arc<dyn Store>,
    clock: Arc<ManualClock>,
    gate: Gate,
    /// From a label, such as `A1`, to its id.
    labels: BTreeMap<String, String>,
    /// The events and receipts that a step has been compared with.
    seen: HashSet<String>,
    differences: Vec<String>,
    reasons: Vec<Reason>,
}

type Counts = Arc<Mutex<BTreeMap<&'static str, u32>>>;

impl Replay<'_> {
    fn step(&mut self, step: &Value) {
        let gate = self.gate.clone();
        let mut got = json!({"executor_calls": 0, "token": null});
        let approval = step["approval"].as_str().map(|label| self.id(label));
        let error = match text(&step["op"]) {
            "advance" => {
                return self.clock.advance(Duration::from_micros(step["micros"].as_u64().unwrap()));
            }
            "set_policy" => {
                return self.gate = build(self.setup, &step["policy"], &self.store, &self.clock);
            }
            "execute" | "call" | "resume" => self.run(step, &mut got).err(),
            "abandon" => return self.abandon(step),
            "grant" | "deny" => {
                let name = text(&step["approver"]);
                let mut answer =
                    if step["op"] == "grant" { Answer::grant(name) } else { Answer::deny(name) };
                if step["verified"].is_object() {
                    answer = answer.verified(principal(&step["verified"]));
                }
                block_on(gate.operator().answer(approval.as_ref().unwrap(), answer)).err()
            }
            "resolve" => {
                let state = if step["state"] == "failed" {
                    Resolution::Failed
                } else {
                    Resolution::Committed
                };
                block_on(gate.operator().resolve(
                    text(&step["effect_key"]),
                    state,
                    text(&step["resolver"]),
                ))
                .err()
            }
            "delegate" => {
                let grant = Grant::from_yaml(text(&step["grant"])).unwrap();
                let made = block_on(gate.delegate(
                    &self.id(text(&step["parent"])),
                    &grant,
                    &principal(&step["by"]),
                ));
                made.map(|row| got["delegation"] = self.label("D", row.id).into()).err()
            }
            "revoke" => {
                block_on(gate.revoke(&self.id(text(&step["delegation"])), text(&step["by"]))).err()
            }
            "propose" => {
                let candidate = Policy::from_yaml(text(&step["candidate"])).unwrap();
                got["effect_key"] = format!("policy:{}", candidate.hash("production")).into();
                block_on(gate.propose_policy(
                    &candidate,
                    principal(&step["principal"]),
                    approval.as_deref(),
                ))
                .err()
            }
            other => panic!("unknown step {other}"),
        };
        self.observe(step, error, &mut got);
        self.compare(step, &got);
    }

    fn run(&mut self, step: &Value, got: &mut Value) -> Result<Executed<()>, Error> {
        let (gate, counts) = (self.gate.clone(), Counts::default());
        let call = (step["op"] != "resume").then(|| self.call(step, &counts));
        let executor = |_| {
            (got["executor_calls"], got["token"]) = (json!(1), json!(idempotency_token().ok()));
            if let Some(inner) = step["during"].as_array() {
                // The outer step's events so far are its own, not the inner steps'.
                let outer: Vec<_> =
                    self.unseen_events().iter().map(|event| event.id.to_string()).collect();
                inner.iter().for_each(|inner| self.step(inner));
                self.seen.retain(|id| !outer.contains(id));
            }
            let continuation = step["next_continuation"].as_str().or(step["continuation"].as_str());
            std::future::ready(match text(&step["executor"]) {
                "ok" => Ok(()),
                "not_executed" => Err(NotExecuted::new("declined").into()),
                "suspend" => Err(Suspended::new(continuation.unwrap()).into()),
                _ => Err(BoxError::from("timed out")),
            })
        };
        let result = match call {
            Some(call) => block_on(gate.call(call, executor)),
            None => block_on(gate.resume(text(&step["continuation"]), executor)),
        };
        got["provider_calls"] = json!(*counts.lock().unwrap());
        result
    }

    fn call(&self, step: &Value, counts: &Counts) -> Call {
        let (name, arguments) = (text(&step["action"]), step["arguments"].clone());
        let who = step["principal"].is_object().then(|| principal(&step["principal"]));
        let mut call = match who {
            Some(who) if step["op"] == "execute" => {
                let (arguments, resource) =
                    (arguments.as_object().unwrap().clone(), step["resource"].as_str());
                let environment = step["environment"].as_str().unwrap_or("production");
                Call::of(Action::new(name, arguments, who, resource.map(Into::into), environment))
            }
            Some(who) => Call::new(name, arguments).principal(who),
            None => Call::new(name, arguments),
        };
        let provider = |kind: &'static str| {
            let (script, counts) = (step.get(kind)?.clone(), counts.clone());
            counts.lock().unwrap().insert(kind, 0);
            Some(move || {
                *counts.lock().unwrap().get_mut(kind).unwrap() += 1;
                script.get("returns").cloned().ok_or_else(|| BoxError::from("it is down"))
            })
        };
        if let Some(answer) = provider("scope") {
            call = call.scope(move |_| std::future::ready(answer()));
        }
        if let Some(answer) = provider("preconditions") {
            call = call.precondition(move |_| std::future::ready(answer()));
        }
        if let Some(answer) = provider("reconcile") {
            let finding = |answer: Value| match answer.as_str() {
                Some("committed") => Finding::Committed,
                Some("not_executed") => Finding::NotExecuted,
                _ => Finding::Unknown,
            };
            call = call.reconcile(move |_| std::future::ready(answer().map(finding)));
        }
        if step["reconcile_eagerly"] == true {
            call = call.reconcile_eagerly();
        }
        call = step["effect_key"].as_str().into_iter().fold(call, Call::effect_key);
        call = step["task"].as_str().into_iter().fold(call, Call::task);
        step["approval"].as_str().map(|label| self.id(label)).into_iter().fold(call, Call::approval)
    }

    /// Another action takes the key and never finishes.
    fn abandon(&mut self, step: &Value) {
        let key = text(&step["effect_key"]);
        if step["begin"] == true {
            let call = Call::new("pay.refund", json!({}))
                .principal(Principal::new("other"))
                .effect_key(key);
            let never = self.gate.call_blocking::<()>(call, |_| Err(Suspended::new(key).into()));
            assert!(matches!(never, Err(Error::Suspended(_))));
        } else {
            block_on(self.gate.reserve(key)).unwrap();
        }
        self.unseen_events();
        let state = self.gate.records().effect(key).unwrap().unwrap().state;
        assert_eq!(state.as_str(), step["expect"]["effect"]["state"]);
    }

    fn observe(&mut self, step: &Value, error: Option<Error>, got: &mut Value) {
        let records = self.gate.records().clone();
        self.reasons.extend(error.as_ref().and_then(Error::reason));
        got["error"] = json!(error.as_ref().map(|error| error.kind().as_str()));
        got["reason"] =
            json!(error.as_ref().and_then(Error::reason).map(|reason| reason.to_string()));
        if let Some(Error::ApprovalRequired { id, .. }) = error {
            got["request"] = self.label("A", id).into();
        }
        let events = self.unseen_events();
        got["events"] = events.iter().map(|event| event.kind.as_str()).collect();
        got["event_data"] = events.iter().map(Event::data).collect();
        for data in got["event_data"].as_array_mut().unwrap() {
            // The Python package does not say which attempt succeeded late.
            data.as_object_mut()
                .unwrap()
                .retain(|key, _| key != "error" && key != "succeeded_attempt");
        }
        let mut receipts = records.all::<ReceiptRow>(&Filter::default()).unwrap();
        receipts.retain(|row| self.seen.insert(row.id.clone()));
        assert!(receipts.len() <= 1);
        got["receipt"] =
            receipts.first().map_or(Value::Null, |row| summary(&row.document().unwrap()));

        let key = step["effect_key"].as_str().or(got["effect_key"].as_str());
        got["effect"] =
            key.and_then(|key| records.effect(key).unwrap()).map_or(Value::Null, |effect| {
                let mut seen = json!({"state": effect.state.as_str(), "attempt": effect.attempt});
                effect.resolved_by.into_iter().for_each(|by| seen["resolved_by"] = by.into());
                seen
            });
        let label = got["request"].as_str().or(step["approval"].as_str());
        let approval = label.and_then(|label| records.approval(&self.id(label)).unwrap());
        got["approval"] =
            json!(approval.map(
                |row| json!({"status": row.status.as_str(), "approvers": row.approvers.len()})
            ));
    }

    fn compare(&mut self, step: &Value, got: &Value) {
        let labelled =
            self.labels.iter().fold(got.to_string(), |got, (label, id)| got.replace(id, label));
        let got: Value = labelled.parse().unwrap();
        let mut expected = step["expect"].clone();
        // An answer or a resolution is stored with its event, where the Python package writes none.
        let own_event = match (text(&step["op"]), expected["approval"]["status"].as_str()) {
            _ if !expected["error"].is_null() => None,
            ("grant", Some("granted")) => Some("APPROVAL_GRANTED"),
            ("deny", _) => Some("APPROVAL_DENIED"),
            ("resolve", _) => Some("EFFECT_RESOLVED"),
            _ => None,
        };
        if let Some(event) = own_event {
            expected["events"] = json!([event]);
            expected.as_object_mut().unwrap().remove("event_data");
        }
        // A typed hook cannot give an invalid answer.
        let expected = expected.to_string().replace(r#","reason":"invalid_return""#, "");
        for (field, wanted) in expected.parse::<Value>().unwrap().as_object().unwrap() {
            // Every refusal of ours has a reason, and some of the Python package's have none.
            let adds_reason = field == "reason" && wanted.is_null();
            if got[field] != *wanted && !adds_reason {
                self.differences
                    .push(format!("{} {field}: expected {wanted}, got {}", step["op"], got[field]));
            }
        }
    }

    fn unseen_events(&mut self) -> Vec<Event> {
        let mut events = self.gate.records().all::<Event>(&Filter::default()).unwrap();
        events.retain(|it| {
            it.kind != EventKind::ClockSkewDetected && self.seen.insert(it.id.to_string())
        });
        events
    }

    fn label(&mut self, kind: &str, id: String) -> String {
        let label =
            format!("{kind}{}", self.labels.keys().filter(|it| it.starts_with(kind)).count() + 1);
        self.labels.insert(label.clone(), id);
        label
    }

    fn id(&self, label: &str) -> String {
        self.labels.get(label).map_or(label, String::as_str).to_owned()
    }
}

/// The fields of a receipt that the traces record.
fn summary(receipt: &Value) -> Value {
    const ALWAYS: &str = "result decision decision_reason effect_key attempt";
    const IF_SET: &str = "approval_id approver approvers authority_grant_id budget_charges controls execution \
                          precondition_at_recheck precondition_at_request scope_hash task would_have";
    let is_set = |key: &&str| !receipt[key].is_null() && receipt[key] != json!([]);
    let keys = ALWAYS.split_whitespace().chain(IF_SET.split_whitespace().filter(is_set));
    let mut summary: Value = keys.map(|key| (key, receipt[key].clone())).collect();
    for approver in summary.get_mut("approvers").and_then(Value::as_array_mut).into_iter().flatten()
    {
        *approver = json!([approver["agent"], approver["user"]]);
    }
    summary
}
