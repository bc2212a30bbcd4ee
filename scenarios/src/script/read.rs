//! Reading a script, with every mistake at its place in the file.

use std::path::Path;

use ctrlrun_kernel::internal::time;
use ctrlrun_kernel::internal::yaml::{self, Fields, Node, Problem, Source};
use ctrlrun_kernel::{DocumentError, Grant};
use ctrlrun_model::internal::protocol::{AnswerEntry, Failure, Hook, Who};
use ctrlrun_model::internal::{Does, Worker};
use jiff::SignedDuration;
use serde_json::{Map, Value};

use super::words::*;
use super::*;
use crate::solved_policy::{Overrides, plain};
use crate::trial::{Handover, Upkeep, approver};

/// The keys of every step that asks something of a process.
const OF_A_REQUEST: [&str; 4] = ["process", "hold", "at", "expect"];

const OF_A_CALL: &[&str] = &[
    "as",
    "arguments",
    "task",
    "hop",
    "resource",
    "approval",
    "remote",
    "scope",
    "preconditions",
    "reconcile",
    "raising",
    "eagerly",
    "execute",
    "inside",
    "save",
];

/// Each verb that asks something of a process, and the further keys that its step may have.
const REQUESTS: [(&str, &[&str]); 9] = [
    ("call", OF_A_CALL),
    ("resume", &["remote"]),
    ("approve", &["as", "signed", "through"]),
    ("deny", &["as", "signed", "through"]),
    ("resolve", &["to", "attempt"]),
    ("delegate", &["as", "grant", "save"]),
    ("hop", &["as", "grant", "save"]),
    ("revoke", &[]),
    ("check", &[]),
];

/// The same for those that work on the chain, and cannot be held.
const UPKEEP: [(&str, &[&str]); 4] = [
    ("anchor", &[]),
    ("prune", &["older_than"]),
    ("place_hold", &["from", "to"]),
    ("release_hold", &[]),
];

/// The verbs that stand alone.
const INTERVENTIONS: [&str; 5] = ["advance", "finish", "kill", "restart", "edit_receipt"];

/// The labels that the steps so far have given.
#[derive(Default)]
struct Labels {
    saved: Vec<String>,
    held: Vec<String>,
}

impl Script {
    /// Reads a script. Without a `name`, it is named after its file.
    pub fn read(path: &Path) -> Result<Self, DocumentError> {
        Self::parse(&Source::read(path)?, path)
    }

    #[doc(hidden)]
    pub fn parse(source: &Source, path: &Path) -> Result<Self, DocumentError> {
        source.parse(|root| {
            let keys = ["name", "claim", "now", "judge", "policy", "verify_approvers", "steps"];
            let fields = root.fields("a script", &keys)?;
            let file = path.file_stem().unwrap_or_default().to_string_lossy();
            Ok(Self {
                name: optional(&fields, "name")?.unwrap_or(file.into()),
                claim: optional(&fields, "claim")?
                    .unwrap_or("Every step ends as the script expects.".into()),
                path: path.display().to_string(),
                plan: plan(&fields)?,
            })
        })
    }
}

fn plan(fields: &Fields) -> Result<Plan, Problem> {
    let judge = chosen(fields, "judge", &JUDGES)?.unwrap_or(Judge::Expectations);
    let (listed, mut labels) = (fields.required("steps")?, Labels::default());
    let steps = listed.list("`steps`")?.iter().map(|node| step(node, judge, &mut labels));
    let steps: Vec<_> = steps.collect::<Result<_, _>>()?;
    if !steps.iter().any(|step| step.operation.is_request()) {
        return Err(listed
            .problem("the script checks nothing")
            .hint("add a `call` with an `expect`"));
    }
    Ok(Plan {
        now: fields.get("now").map(instant).transpose()?,
        overrides: fields.get("policy").map(overrides).transpose()?.unwrap_or_default(),
        verifies_approvers: flag(fields, "verify_approvers")?.unwrap_or(true),
        judge,
        steps,
    })
}

fn overrides(node: &Node) -> Result<Overrides, Problem> {
    let fields = node.fields("`policy`", &["actions", "grants"])?;
    let keys = |node: &Node| node.mapping("an override").map(|_| plain(node));
    Ok(Overrides {
        actions: members(&fields, "actions", keys)?,
        grants: members(&fields, "grants", keys)?,
    })
}

fn members(
    fields: &Fields,
    name: &str,
    read: impl Fn(&Node) -> Result<Value, Problem>,
) -> Result<Map<String, Value>, Problem> {
    let all = fields.get(name).map_or(Ok(&[][..]), |it| it.mapping(&format!("`{name}`")))?;
    all.iter().map(|(key, node)| Ok((key.name.to_string(), read(node)?))).collect()
}

fn flag(fields: &Fields, name: &str) -> Result<Option<bool>, Problem> {
    fields.get(name).map(|node| node.boolean(&format!("`{name}`"))).transpose()
}

fn chosen<T: Clone>(
    fields: &Fields,
    name: &str,
    choices: &[(&str, T)],
) -> Result<Option<T>, Problem> {
    fields.get(name).map(|node| choice(node, &format!("`{name}`"), choices)).transpose()
}

/// A number that counts from 1.
fn ordinal(node: &Node, what: &str) -> Result<u32, Problem> {
    node.at_least(what, 1)?.try_into().map_err(|_| node.problem(format!("{what} is too large")))
}

fn optional(fields: &Fields, name: &str) -> Result<Option<String>, Problem> {
    fields.get(name).map(|node| node.non_blank(&format!("`{name}`")).map(Into::into)).transpose()
}

fn choice<T: Clone>(node: &Node, what: &str, choices: &[(&str, T)]) -> Result<T, Problem> {
    let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
    Ok(choices[node.one_of(what, &words)?].1.clone())
}

fn instant(node: &Node) -> Result<jiff::Timestamp, Problem> {
    let text = match &node.kind {
        yaml::Kind::Time(text) => yaml::iso_time(text).unwrap_or_default(),
        _ => node.text("`now`")?.into(),
    };
    let unclear = || {
        node.problem("`now` needs a time of day and an offset")
            .hint("write it like `2030-01-31T17:00:00Z`")
    };
    time::parse(&text).ok_or_else(unclear)
}

fn duration(node: &Node, what: &str) -> Result<SignedDuration, Problem> {
    let span = node.text(what)?.parse::<jiff::Span>().ok();
    let exact =
        span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    exact.ok_or_else(|| {
        node.problem(format!("{what} is no exact duration"))
            .hint("write it like `5m`, `2d` or `PT90S`")
    })
}

fn principal(node: &Node) -> Result<Who, Problem> {
    if let Ok(agent) = node.text("`as`") {
        return Ok(Who { agent: agent.into(), ..Who::default() });
    }
    let fields = node.fields("`as`", &["agent", "user", "roles"])?;
    let agent = fields.required("agent")?.non_empty("`agent`")?.into();
    let roles = fields.get("roles").map(Node::value).transpose()?;
    let claims = roles.into_iter().map(|roles| ("roles".into(), roles)).collect();
    Ok(Who { agent, user: optional(&fields, "user")?, claims, ..Who::default() })
}

/// A label that an earlier step has given under this key.
fn given(node: &Node, key: &str, labels: &[String]) -> Result<String, Problem> {
    let label = node.non_blank("a label")?;
    if labels.iter().any(|known| known == label) {
        return Ok(label.into());
    }
    Err(node.problem(format!("no earlier step has `{key}: {label}`")))
}

fn step(node: &Node, judge: Judge, labels: &mut Labels) -> Result<ScriptStep, Problem> {
    let members = node.mapping("a step")?;
    let requests = REQUESTS.iter().map(|(verb, own)| (*verb, [own, &OF_A_REQUEST[..]].concat()));
    let upkeep =
        UPKEEP.iter().map(|(verb, own)| (*verb, [own, &["process", "expect"][..]].concat()));
    let verbs = requests.chain(upkeep).chain(INTERVENTIONS.map(|verb| (verb, Vec::new())));
    let found = verbs.clone().find(|(verb, _)| members.iter().any(|(key, _)| *key.name == **verb));
    let Some((verb, others)) = found else {
        let verbs = verbs.map(|(verb, _)| format!("`{verb}`")).collect::<Vec<_>>().join(", ");
        return Err(node.problem("a step needs a verb").hint(format!("give it one of {verbs}")));
    };
    let fields = node.fields(&format!("a `{verb}` step"), &[vec![verb], others].concat())?;
    if verb == "call" && judge == Judge::Expectations {
        fields.required("expect")?;
    }
    let operation = operation(verb, &fields, labels)?;
    let step = ScriptStep {
        line: node.at.line,
        worker: chosen(&fields, "process", &PROCESSES)?.unwrap_or(Worker::FIRST),
        hold: hold(&fields, &operation)?,
        inside: fields.get("inside").map(|it| given(it, "hold", &labels.held)).transpose()?,
        expect: fields.get("expect").map(expectation).transpose()?,
        save: optional(&fields, "save")?,
        operation,
    };
    labels.saved.extend(step.save.clone());
    labels.held.extend(step.hold.iter().map(|(label, _)| label.clone()));
    Ok(step)
}

fn operation(verb: &str, fields: &Fields, labels: &Labels) -> Result<Operation, Problem> {
    let (object, by) = (fields.required(verb)?, fields.get("as").map(principal).transpose()?);
    let what = format!("`{verb}`");
    let name = || object.non_blank(&what).map(String::from);
    Ok(match verb {
        "call" => Operation::Call(Box::new(call(name()?, by, fields, labels)?)),
        "resume" => Operation::Resume { continuation: name()?, remote: remote(fields)? },
        "approve" | "deny" => Operation::Answer(AnswerOperation {
            approval: given(object, "save", &labels.saved)?,
            grant: verb == "approve",
            by: by.unwrap_or_else(|| approver(1, &[])),
            signed: optional(fields, "signed")?,
            entry: chosen(fields, "through", &ANSWER_ENTRIES)?.unwrap_or(AnswerEntry::Library),
        }),
        "resolve" => Operation::Resolve {
            key: name()?,
            to: choice(fields.required("to")?, "`to`", &RESOLUTIONS)?,
            attempt: fields
                .get("attempt")
                .map(|it| ordinal(it, "`attempt`"))
                .transpose()?
                .map(Into::into),
        },
        "delegate" | "hop" => {
            let (node, by) = (fields.required("grant")?, principal(fields.required("as")?)?);
            let grant = plain(node);
            Grant::from_json(&grant).map_err(|why| node.problem(why.cause()))?;
            let name = name()?;
            let parent =
                if labels.saved.contains(&name) { Parent::Saved(name) } else { Parent::Root(name) };
            let how = if verb == "hop" { Handover::Hop } else { Handover::Delegation };
            Operation::Delegate { how, parent, grant, by }
        }
        "revoke" => Operation::Revoke(given(object, "save", &labels.saved)?),
        "check" => {
            let anchors = Operation::Upkeep(Upkeep::CheckAnchors);
            choice(object, &what, &[("chain", Operation::CheckChain), ("anchors", anchors)])?
        }
        "anchor" => choice(object, &what, &[("head", Operation::Upkeep(Upkeep::Anchor))])?,
        "prune" => {
            let window = fields.required("older_than")?;
            let seconds = duration(window, "`older_than`")?.as_secs().try_into();
            let older_than_seconds =
                seconds.map_err(|_| window.problem("`older_than` is negative"))?;
            Operation::Upkeep(Upkeep::Prune {
                through: ordinal(object, &what)?.into(),
                older_than_seconds,
            })
        }
        "place_hold" => {
            let from = ordinal(fields.required("from")?, "`from`")?;
            let last = |node: &Node| match ordinal(node, "`to`")? {
                last if last < from => Err(node.problem("`to` is below `from`")),
                last => Ok(last.into()),
            };
            let to = fields.get("to").map(last).transpose()?;
            Operation::Upkeep(Upkeep::PlaceHold { id: name()?, from: from.into(), to })
        }
        "release_hold" => Operation::Upkeep(Upkeep::ReleaseHold(name()?)),
        "finish" => Operation::Finish(given(object, "hold", &labels.held)?),
        "kill" => Operation::Kill(choice(object, &what, &PROCESSES)?),
        "restart" => choice(object, &what, &[("all", Operation::Restart)])?,
        "edit_receipt" => Operation::EditReceipt(ordinal(object, &what)?.into()),
        _ => Operation::Advance(duration(object, &what)?),
    })
}

fn hold(fields: &Fields, operation: &Operation) -> Result<Option<(String, Place)>, Problem> {
    let Some(at) = fields.get("at") else {
        return match (optional(fields, "hold")?, operation.remote()) {
            (Some(_), None) => Err(fields
                .required("hold")?
                .problem("this step never calls the remote, so it cannot be held there")
                .hint("add `at: { write: 1 }`")),
            (label, _) => Ok(label.map(|label| (label, Place::REMOTE))),
        };
    };
    let place = match at.mapping("`at`") {
        Ok([(key, number)]) => {
            at.fields("`at`", &WRITES.map(|(word, _)| word))?;
            let span =
                WRITES.iter().find(|(word, _)| **word == *key.name).map_or(WRITES[0].1, |it| it.1);
            Place::Write(span, ordinal(number, "a write's number")? as usize)
        }
        _ => Place::Hook(choice(at, "`at`", &HOOKS)?),
    };
    Ok(Some((fields.required("hold")?.non_blank("`hold`")?.into(), place)))
}

fn remote(fields: &Fields) -> Result<Remote, Problem> {
    let Some(node) = fields.get("remote") else { return Ok(Remote::default()) };
    if node.mapping("`remote`").is_err() {
        return choice(node, "`remote`", &REMOTES);
    }
    let ways = node.fields("`remote`", &["returns", "raises", "suspends"])?;
    Ok(Remote::Does(
        match (ways.get("returns"), ways.get("raises"), optional(&ways, "suspends")?) {
            (Some(result), None, None) => Does::Returns(result.value()?),
            (None, Some(error), None) => match serde_json::from_value(error.value()?) {
                Ok(Failure::NotExecuted) => Does::Declines,
                other => Does::Raises(other.map_err(|why| error.problem(why.to_string()))?),
            },
            (None, None, Some(continuation)) => Does::Suspends(continuation),
            _ => {
                return Err(
                    node.problem("`remote` takes one of `returns`, `raises` and `suspends`")
                );
            }
        },
    ))
}

fn call(
    action: String,
    by: Option<Who>,
    fields: &Fields,
    labels: &Labels,
) -> Result<CallOperation, Problem> {
    let mut providers = Vec::new();
    for (name, hook) in PROVIDERS {
        providers.extend(fields.get(name).map(Node::value).transpose()?.map(|it| (hook, Some(it))));
    }
    for node in fields.get("raising").map_or(Ok(&[][..]), |it| it.list("`raising`"))? {
        providers.push((choice(node, "`raising`", &PROVIDERS)?, None));
    }
    let eagerly = flag(fields, "eagerly")?.unwrap_or_default();
    if eagerly && providers.iter().all(|(hook, _)| *hook != Hook::Reconcile) {
        return Err(fields.required("eagerly")?.problem("`eagerly` needs a `reconcile` provider"));
    }
    let own = |node: &Node| {
        let fields = node.fields("`execute`", &["key", "action_id"])?;
        Ok(OwnNames { key: optional(&fields, "key")?, action_id: optional(&fields, "action_id")? })
    };
    Ok(CallOperation {
        action,
        arguments: members(fields, "arguments", Node::value)?,
        by,
        task: optional(fields, "task")?,
        hop: fields.get("hop").map(|it| given(it, "save", &labels.saved)).transpose()?,
        resource: optional(fields, "resource")?,
        approval: fields.get("approval").map(|it| given(it, "save", &labels.saved)).transpose()?,
        remote: remote(fields)?,
        providers,
        reconciles_eagerly: eagerly,
        own: fields.get("execute").map(own).transpose()?,
    })
}

fn expectation(node: &Node) -> Result<Expectation, Problem> {
    if node.mapping("`expect`").is_err() {
        return Ok(Expectation {
            outcome: choice(node, "`expect`", &OUTCOMES)?,
            ..Expectation::default()
        });
    }
    let fields = node.fields("`expect`", &["outcome", "reason", "calls"])?;
    let calls = fields.get("calls").map(|it| it.at_least("`calls`", 0)).transpose()?;
    Ok(Expectation {
        outcome: choice(fields.required("outcome")?, "`outcome`", &OUTCOMES)?,
        reason: optional(&fields, "reason")?,
        calls: calls.map(|calls| calls.try_into().unwrap_or(usize::MAX)),
    })
}
