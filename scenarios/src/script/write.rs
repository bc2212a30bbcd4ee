//! Writing a generated history as a script.

use ctrlrun_model::internal::protocol::{AnswerEntry, Who};
use ctrlrun_model::internal::{Does, Worker};
use serde_json::{Value, json};

use super::words::*;
use super::{CallOperation, Judge, Operation, Parent, Place, Plan, Remote, Script, ScriptStep};
use crate::solved_policy::as_yaml;
use crate::trial::{Handover, Upkeep};

/// The keys of a mapping, in the order in which they read best. A null one is left out.
type Keys = Vec<(&'static str, Value)>;

impl Script {
    /// The text that exploring would save for it, if the model is its judge.
    #[doc(hidden)]
    pub fn as_saved(&self) -> Option<String> {
        (self.plan.judge == Judge::Model).then(|| self.plan.text(&self.claim))
    }
}

impl Plan {
    /// Expectations are left out: a generated history has none.
    pub fn text(&self, claim: &str) -> String {
        let head = vec![
            ("claim", json!(claim)),
            ("judge", json!(word(&JUDGES, &self.judge))),
            ("now", json!(self.now)),
            ("policy", json!(Some(&self.overrides).filter(|it| **it != Default::default()))),
            ("verify_approvers", json!((!self.verifies_approvers).then_some(false))),
        ];
        let steps = self.steps.iter().map(|it| format!("  - {}\n", lines(step(it)).join("\n    ")));
        format!("{}\nsteps:\n{}", lines(head).join("\n"), steps.collect::<String>())
    }
}

fn lines(keys: Keys) -> Vec<String> {
    let given = keys.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(key, value)| format!("{key}: {}", as_yaml(&value))).collect()
}

fn step(step: &ScriptStep) -> Keys {
    let mut keys = match &step.operation {
        Operation::Call(it) => call(it),
        Operation::Resume { continuation, .. } => vec![("resume", json!(continuation))],
        Operation::Answer(it) => vec![
            (if it.grant { "approve" } else { "deny" }, json!(it.approval)),
            ("as", principal(&it.by)),
            ("signed", json!(it.signed)),
            ("through", unless(it.entry == AnswerEntry::Library, word(&ANSWER_ENTRIES, &it.entry))),
        ],
        Operation::Resolve { key, to, attempt } => {
            vec![
                ("resolve", json!(key)),
                ("to", json!(word(&RESOLUTIONS, to))),
                ("attempt", json!(attempt)),
            ]
        }
        Operation::Delegate {
            how,
            parent: Parent::Root(parent) | Parent::Saved(parent),
            grant,
            by,
        } => {
            let verb = if *how == Handover::Hop { "hop" } else { "delegate" };
            vec![(verb, json!(parent)), ("as", principal(by)), ("grant", grant.clone())]
        }
        Operation::Upkeep(it) => upkeep(it),
        Operation::Revoke(label) => vec![("revoke", json!(label))],
        Operation::CheckChain => vec![("check", json!("chain"))],
        Operation::Advance(by) => vec![("advance", json!(format!("{by:#}").replace('µ', "u")))],
        Operation::Finish(label) => vec![("finish", json!(label))],
        Operation::Kill(worker) => vec![("kill", json!(word(&PROCESSES, worker)))],
        Operation::Restart => vec![("restart", json!("all"))],
        Operation::EditReceipt(number) => vec![("edit_receipt", json!(number))],
    };
    let at = match step.place() {
        Some(Place::Write(span, number)) => {
            json!({word(&WRITES, &span).unwrap_or_default(): number})
        }
        Some(place @ Place::Hook(hook)) => unless(place == Place::REMOTE, word(&HOOKS, &hook)),
        None => Value::Null,
    };
    keys.extend([
        ("remote", step.operation.remote().map_or(Value::Null, remote)),
        ("process", unless(step.worker == Worker::FIRST, word(&PROCESSES, &step.worker))),
        ("inside", json!(step.inside)),
        ("hold", json!(step.hold.as_ref().map(|(label, _)| label))),
        ("at", at),
        ("save", json!(step.save)),
    ]);
    keys
}

fn upkeep(upkeep: &Upkeep) -> Keys {
    match upkeep {
        Upkeep::Anchor => vec![("anchor", json!("head"))],
        Upkeep::CheckAnchors => vec![("check", json!("anchors"))],
        Upkeep::Prune { through, older_than_seconds } => {
            vec![("prune", json!(through)), ("older_than", json!(format!("{older_than_seconds}s")))]
        }
        Upkeep::PlaceHold { id, from, to } => {
            vec![("place_hold", json!(id)), ("from", json!(from)), ("to", json!(to))]
        }
        Upkeep::ReleaseHold(id) => vec![("release_hold", json!(id))],
    }
}

fn unless(is_default: bool, value: impl Into<Value>) -> Value {
    if is_default { Value::Null } else { value.into() }
}

fn call(call: &CallOperation) -> Keys {
    let mut keys = vec![
        ("call", json!(call.action)),
        ("as", call.by.as_ref().map_or(Value::Null, principal)),
        ("arguments", unless(call.arguments.is_empty(), call.arguments.clone())),
        ("task", json!(call.task)),
        ("hop", json!(call.hop)),
        ("resource", json!(call.resource)),
        ("approval", json!(call.approval)),
    ];
    let mut raising = Vec::new();
    for (hook, answer) in &call.providers {
        let name = word(&PROVIDERS, hook).unwrap_or_default();
        match answer {
            Some(answer) => keys.push((name, answer.clone())),
            None => raising.push(name),
        }
    }
    let own = call
        .own
        .as_ref()
        .map(|own| given([("key", json!(own.key)), ("action_id", json!(own.action_id))]));
    keys.extend([
        ("raising", unless(raising.is_empty(), raising)),
        ("eagerly", unless(!call.reconciles_eagerly, true)),
        ("execute", own.into()),
    ]);
    keys
}

fn given(keys: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    keys.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

fn principal(who: &Who) -> Value {
    let roles = who.claims.get("roles").cloned().unwrap_or_default();
    given([("agent", json!(who.agent)), ("user", json!(who.user)), ("roles", roles)])
}

fn remote(remote: &Remote) -> Value {
    match (word(&REMOTES, remote), remote) {
        (None, Remote::Does(Does::Suspends(continuation))) => json!({"suspends": continuation}),
        (None, Remote::Does(Does::Raises(failure))) => json!({"raises": failure}),
        (None, Remote::Does(Does::Returns(result))) => json!({"returns": result}),
        (word, _) => unless(*remote == Remote::default(), word),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use ctrlrun_kernel::internal::yaml::Source;
    use ctrlrun_testbed::fixture;

    use crate::script::{Plan, Script};

    fn requests(plan: &Plan) -> Vec<String> {
        let policy = crate::Documents::example().policy;
        let described = plan.steps.iter().map(|step| {
            let request = step.request(&policy, |label| Some(label.into()));
            format!("{request:?} {:?} {:?} {}", step.inside, step.save, step.hold.is_some())
        });
        described.collect()
    }

    #[test]
    fn every_step_is_read_back_as_it_was_written() {
        let plan = Script::read(&fixture("scripts/every-step.yaml")).unwrap().plan;
        let text = plan.text("a claim: with \"quotes\"\n# and more");
        let again = Script::parse(&Source::new("", &text), Path::new("")).unwrap();
        assert_eq!(requests(&again.plan), requests(&plan));
        assert_eq!(again.plan.text(&again.claim), text);
    }
}
