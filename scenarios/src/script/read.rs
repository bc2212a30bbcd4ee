//! Reading a script, with every mistake at its place in the file.

use std::path::Path;

use ctrlrun_kernel::internal::time;
use ctrlrun_kernel::internal::yaml::{self, Fields, Node, Problem, Source};
use ctrlrun_kernel::{DocumentError, Grant};
use jiff::SignedDuration;

use super::{CallOperation, Expectation, Expected, Operation, Script, ScriptStep};
use crate::trial::approver;
use ctrlrun_model::internal::protocol::{Failure, Hook, Kind, Resolution, Who};
use ctrlrun_model::internal::{Does, Worker};

/// Each verb, and the other keys that its step may have.
const VERBS: [(&str, &[&str]); 7] = [
    (
        "call",
        &[
            "as",
            "arguments",
            "task",
            "approval",
            "remote",
            "process",
            "scope",
            "preconditions",
            "reconcile",
            "save",
            "expect",
        ],
    ),
    ("approve", &["as", "expect"]),
    ("deny", &["as", "expect"]),
    ("resolve", &["to", "expect"]),
    ("delegate", &["as", "grant", "save", "expect"]),
    ("revoke", &[]),
    ("advance", &[]),
];

const OUTCOMES: [(&str, Expected); 15] = [
    ("committed", Expected::Success),
    ("ok", Expected::Success),
    ("refused", Expected::AnyRefusal),
    ("not_executed", Expected::Problem(Kind::NotExecuted)),
    ("executor_error", Expected::Problem(Kind::ExecutorError)),
    ("action_denied", Expected::Problem(Kind::ActionDenied)),
    ("authority_denied", Expected::Problem(Kind::AuthorityDenied)),
    ("authority_escalation", Expected::Problem(Kind::AuthorityEscalation)),
    ("approval_required", Expected::Problem(Kind::ApprovalRequired)),
    ("approval_mismatch", Expected::Problem(Kind::ApprovalMismatch)),
    ("duplicate_effect", Expected::Problem(Kind::DuplicateEffect)),
    ("ambiguous_effect", Expected::Problem(Kind::AmbiguousEffect)),
    ("identity_error", Expected::Problem(Kind::IdentityError)),
    ("invalid_argument", Expected::Problem(Kind::InvalidArgument)),
    ("effect_key_error", Expected::Problem(Kind::EffectKeyError)),
];

impl Script {
    /// Reads a script. Without a `name`, it is named after its file.
    pub fn read(path: &Path) -> Result<Self, DocumentError> {
        Source::read(path)?.parse(|root| {
            let fields = root.fields("a script", &["name", "claim", "now", "steps"])?;
            let file = path.file_stem().unwrap_or_default().to_string_lossy();
            let listed = fields.required("steps")?;
            let mut labels = Vec::new();
            let steps = listed.list("`steps`")?.iter().map(|node| step(node, &mut labels));
            let steps: Vec<_> = steps.collect::<Result<_, _>>()?;
            if steps.iter().all(|step| matches!(step.operation, Operation::Advance(_))) {
                return Err(listed
                    .problem("the script checks nothing")
                    .hint("add a `call` with an `expect`"));
            }
            Ok(Self {
                name: optional(&fields, "name")?.unwrap_or(file.into()),
                claim: optional(&fields, "claim")?
                    .unwrap_or("Every step ends as the script expects.".into()),
                path: path.display().to_string(),
                now: fields.get("now").map(instant).transpose()?,
                steps,
            })
        })
    }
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

fn duration(node: &Node) -> Result<SignedDuration, Problem> {
    let span = node.text("`advance`")?.parse::<jiff::Span>().ok();
    let exact =
        span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    exact.ok_or_else(|| {
        node.problem("`advance` is no exact duration").hint("write it like `5m`, `2d` or `PT90S`")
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

fn saved(node: &Node, labels: &[String]) -> Result<String, Problem> {
    let label = node.non_blank("a label")?;
    if labels.iter().any(|known| known == label) {
        return Ok(label.into());
    }
    Err(node.problem(format!("no earlier step has `save: {label}`")))
}

fn step(node: &Node, labels: &mut Vec<String>) -> Result<ScriptStep, Problem> {
    let members = node.mapping("a step")?;
    let found = VERBS.iter().find(|(verb, _)| members.iter().any(|(key, _)| *key.name == **verb));
    let Some(&(verb, others)) = found else {
        let verbs = VERBS.map(|(verb, _)| format!("`{verb}`")).join(", ");
        return Err(node.problem("a step needs a verb").hint(format!("give it one of {verbs}")));
    };
    let fields = node.fields(&format!("a `{verb}` step"), &[&[verb], others].concat())?;
    let (object, by) = (fields.required(verb)?, fields.get("as").map(principal).transpose()?);
    let name = || object.non_blank(&format!("`{verb}`")).map(String::from);
    let operation = match verb {
        "call" => {
            fields.required("expect")?;
            Operation::Call(Box::new(call(name()?, by, &fields, labels)?))
        }
        "approve" | "deny" => {
            let by = by.unwrap_or_else(|| approver(1, &[]));
            Operation::Answer { approval: saved(object, labels)?, grant: verb == "approve", by }
        }
        "resolve" => {
            let states = [("committed", Resolution::Committed), ("failed", Resolution::Failed)];
            Operation::Resolve {
                key: name()?,
                to: choice(fields.required("to")?, "`to`", &states)?,
            }
        }
        "delegate" => {
            let (node, by) = (fields.required("grant")?, principal(fields.required("as")?)?);
            let grant = crate::solved_policy::plain(node);
            Grant::from_json(&grant).map_err(|why| node.problem(why.cause()))?;
            Operation::Delegate { parent: name()?, grant, by }
        }
        "revoke" => Operation::Revoke(saved(object, labels)?),
        _ => Operation::Advance(duration(object)?),
    };
    let save = optional(&fields, "save")?;
    labels.extend(save.clone());
    let expect = fields.get("expect").map(expectation).transpose()?.unwrap_or_default();
    Ok(ScriptStep { line: node.at.line, operation, expect, save })
}

fn call(
    action: String,
    by: Option<Who>,
    fields: &Fields,
    labels: &[String],
) -> Result<CallOperation, Problem> {
    let remotes = [
        ("succeeds", Does::Succeeds),
        ("declines", Does::Declines),
        ("hangs_up", Does::ActsThenHangsUp),
        ("times_out", Does::Raises(Failure::Timeout)),
        ("fails", Does::Raises(Failure::Generic)),
    ];
    let workers = [("first", Worker::FIRST), ("second", Worker::SECOND)];
    let mut arguments = serde_json::Map::new();
    for (key, value) in
        fields.get("arguments").map_or(Ok(&[][..]), |it| it.mapping("`arguments`"))?
    {
        arguments.insert(key.name.to_string(), value.value()?);
    }
    let hooks = [
        ("scope", Hook::Scope),
        ("preconditions", Hook::Preconditions),
        ("reconcile", Hook::Reconcile),
    ];
    let providers = hooks
        .into_iter()
        .filter_map(|(name, hook)| Some(fields.get(name)?.value().map(|it| (hook, it))));
    Ok(CallOperation {
        action,
        arguments,
        by,
        task: optional(fields, "task")?,
        approval: fields.get("approval").map(|it| saved(it, labels)).transpose()?,
        remote: fields
            .get("remote")
            .map_or(Ok(Does::Succeeds), |it| choice(it, "`remote`", &remotes))?,
        worker: fields
            .get("process")
            .map_or(Ok(Worker::FIRST), |it| choice(it, "`process`", &workers))?,
        providers: providers.collect::<Result<_, _>>()?,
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
