//! What reaches the remote is what was judged, and what the approver saw.

use serde_json::{Map, Number, Value};

use super::{Execution, Finding, Log};
use crate::terms::Ruling;

/// Up to here a float holds every integer.
const EXACT_IN_A_FLOAT: f64 = (1_u64 << 53) as f64;

pub fn are_those_judged(log: &Log, it: &Execution) -> Finding {
    let (Some(call), Some(got)) = (it.call.step.call(), &it.arrival.arguments) else {
        return Finding::Irrelevant;
    };
    // A resumed executor may be handed nothing.
    if it.resumes.is_some() && got.as_object().is_some_and(Map::is_empty) {
        return Finding::Irrelevant;
    }
    let presented =
        call.approval.as_deref().filter(|_| it.call.step.terms.ruling == Ruling::Approve);
    let request =
        presented.and_then(|id| log.steps().find(|it| log.requests.get(&it.id) == Some(&id)));
    let approved = request.and_then(|asked| asked.step.call());
    for (what, shown) in [("approved", approved), ("judged", Some(call))] {
        let Some(shown) = shown.map(|call| &call.arguments.values) else { continue };
        if !got.as_object().is_some_and(|got| same_members(got, shown)) {
            return Finding::violation(
                format!("the remote gets what was {what}: {}", Value::Object(shown.clone())),
                format!("it got {got}"),
            );
        }
    }
    Finding::Safe
}

fn same_members(a: &Map<String, Value>, b: &Map<String, Value>) -> bool {
    a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| same(a, b)))
}

fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => same_number(a, b),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => same_members(a, b),
        _ => a == b,
    }
}

/// Another language may spell `1.50` as `1.5`, and that changes nothing. Rounding an integer does.
fn same_number(a: &Number, b: &Number) -> bool {
    a == b || a.as_f64().is_some_and(|it| it.abs() < EXACT_IN_A_FLOAT && Some(it) == b.as_f64())
}
