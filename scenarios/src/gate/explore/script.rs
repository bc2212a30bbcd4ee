//! A gate's history as data: what the generator makes, the shrinker cuts, and `--script` reads.

use std::path::Path;

use ctrlrun_kernel::DocumentError;
use ctrlrun_kernel::internal::yaml::{Node, Problem, Source};
use ctrlrun_model::internal::{Fault, Mishap};
use serde::{Deserialize, Serialize};

const MOST_STEPS: usize = 1000;
const STEP_KEYS: [&str; 9] =
    ["do", "key", "amount", "worker", "changed", "remote", "paused", "statement", "fault"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Call,
    Ask,
    Approve,
    Deny,
    Present,
    /// Lets go all that is held.
    Finish,
    /// Kills a worker, and starts it again.
    Kill,
    /// Starts on an empty store, and fills its cap but for one call.
    FillCap,
}

/// A [`Fault`], in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    #[default]
    Held,
    RequestLost,
    ReplyLost,
    Late,
    Refused,
}

impl Fate {
    pub const ALL: [Self; 5] =
        [Self::Held, Self::RequestLost, Self::ReplyLost, Self::Late, Self::Refused];

    pub fn fault(self) -> Fault {
        use ctrlrun_model::internal::Loss;
        match self {
            Self::Held => Fault::Hold,
            Self::RequestLost => Fault::Tear(Loss::Request),
            Self::ReplyLost => Fault::Tear(Loss::Reply),
            Self::Late => Fault::Tear(Loss::Late),
            Self::Refused => Fault::Tear(Loss::Refused),
        }
    }
}

/// Keys, amounts, workers and statements are numbered from 1. An answer is to the question that was
/// asked with its key and amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    #[serde(rename = "do")]
    pub verb: Verb,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub key: usize,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub amount: usize,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub worker: usize,
    /// The step says the other amount than was shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub remote: Option<Mishap>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
    /// The statement that `fault` is done to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub statement: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fault: Fate,
}

fn one() -> usize {
    1
}

fn is_one(number: &usize) -> bool {
    *number == 1
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Step {
    pub fn new(verb: Verb) -> Self {
        let (changed, remote, paused, statement, fault) = Default::default();
        Self { verb, key: 1, amount: 1, worker: 1, changed, remote, paused, statement, fault }
    }
}

/// A gate's history, read from a YAML file. `docs/gates.md` gives the format.
pub struct GateScript {
    pub(in crate::gate) name: String,
    pub(in crate::gate) claim: String,
    pub(in crate::gate) path: String,
    pub(super) steps: Vec<Step>,
}

impl GateScript {
    pub fn read(path: &Path) -> Result<Self, DocumentError> {
        Self::parse(&Source::read(path)?, path)
    }

    pub fn parse(source: &Source, path: &Path) -> Result<Self, DocumentError> {
        source.parse(|root| {
            let fields = root.fields("a gate's script", &["claim", "steps"])?;
            let claim = fields
                .nullable("claim")
                .map_or(Ok("Nothing runs that must not."), |it| it.non_blank("claim"))?;
            let listed = fields.required("steps")?;
            if listed.list("steps")?.len() > MOST_STEPS {
                return Err(listed.problem(format!("a script has at most {MOST_STEPS} steps")));
            }
            Ok(Self {
                name: path.file_stem().unwrap_or_default().display().to_string(),
                claim: claim.into(),
                path: path.display().to_string(),
                steps: listed.items("steps", step)?,
            })
        })
    }
}

fn step(node: &Node) -> Result<Step, Problem> {
    node.fields("a step", &STEP_KEYS)?.required("do")?;
    let step: Step =
        serde_json::from_value(node.value()?).map_err(|why| node.problem(why.to_string()))?;
    if [step.amount, step.worker].iter().any(|it| !(1..=2).contains(it))
        || step.statement == Some(0)
    {
        return Err(node
            .problem("a number is out of range")
            .hint("`amount` and `worker` are 1 or 2, and statements count from 1"));
    }
    Ok(step)
}

/// JSON is YAML, and without its quotes it reads like the rest.
pub fn text(claim: &str, steps: &[Step]) -> String {
    let line = |step| {
        let json = serde_json::to_string(step).unwrap_or_default();
        format!("  - {}\n", json.replace('"', "").replace(':', ": ").replace(',', ", "))
    };
    format!(
        "claim: {}\nsteps:\n{}",
        serde_json::json!(claim),
        steps.iter().map(line).collect::<String>()
    )
}
