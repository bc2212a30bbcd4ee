//! Warnings about an entry's effect key.

use ctrlrun_kernel::internal::policy::{Entry, Op, Part, Rule, rendered};
use ctrlrun_kernel::internal::yaml::quote;

use super::{Lint, Warnings};

/// How the names of arguments end whose value belongs to one call, and not to what it changes.
/// `request_id` and `token` count only alone: `pull_request_id` names a thing.
const FRESH_ENDINGS: [&str; 9] = [
    "idempotencykey",
    "idempotencytoken",
    "idempotencyid",
    "dedupekey",
    "dedupkey",
    "nonce",
    "toolcallid",
    "tooluseid",
    "clientrequestid",
];
const FRESH_NAMES: [&str; 11] = [
    "idempotency",
    "requestid",
    "callid",
    "traceid",
    "correlationid",
    "clienttoken",
    "requesttoken",
    "uuid",
    "guid",
    "timestamp",
    "random",
];

/// A read is meant to run again, so a fresh key suits it.
fn only_reads(action: &str) -> bool {
    const VERBS: [&str; 7] = ["lookup", "read", "get", "list", "search", "fetch", "query"];
    let last = action.rsplit('.').next().unwrap_or(action).to_lowercase();
    last.split(['_', '-']).next().is_some_and(|verb| VERBS.contains(&verb))
}

fn is_fresh(argument: &str) -> bool {
    let name = argument.replace('_', "").to_lowercase();
    FRESH_NAMES.contains(&&*name) || FRESH_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

pub(super) fn check_key(entry: &Entry, running: &[&Rule], warnings: &mut Warnings) {
    let name = quote(&entry.name);
    let Some(effect) = &entry.effect else {
        let message = format!("{name} can run and has no effect key, so a retry runs it again");
        let fix = "if it changes anything, add a key that names the change, like `effect: \"refund:{payment_id}\"`";
        return warnings.add(Lint::NoEffectKey, entry.at, message, fix);
    };
    let parts = effect.parts().iter().flat_map(|part| match (part, &entry.resource) {
        (Part::Placeholder(name), Some(resource)) if name == "resource" => resource.parts(),
        _ => std::slice::from_ref(part),
    });
    let parts = Vec::from_iter(parts);
    for part in &parts {
        if let Part::Placeholder(argument) = part
            && is_fresh(argument)
            && !only_reads(&entry.name)
        {
            let message = format!(
                "the effect key of {name} holds {}: a model that retries makes up a new one, and the \
                 action runs again",
                quote(argument)
            );
            let fix = "key it on what is changed, like `refund:{payment_id}`";
            warnings.add(Lint::FreshKey, entry.effect_at, message, fix);
        }
    }
    if let Some((first, second)) = blurred(&parts, running) {
        let message = format!(
            "two different calls of {name} can share an effect key: values are not escaped, so \
             nothing shows where {} ends and {} starts",
            quote(first),
            quote(second),
        );
        let fix = "key it on one id, or separate the two and limit all but one to integers or listed values";
        warnings.add(Lint::AmbiguousKey, entry.effect_at, message, fix);
    }
}

/// Two placeholders between which text can move without changing the key.
///
/// A key reads back one way if each placeholder but one ends where a separator that it cannot
/// contain begins: those before that one are read from the left, and the rest from the right.
fn blurred<'a>(parts: &[&'a Part], running: &[&Rule]) -> Option<(&'a str, &'a str)> {
    // Each placeholder, and the text after it.
    let mut holes: Vec<(&str, String)> = Vec::new();
    for part in parts {
        match (part, holes.last_mut()) {
            (Part::Placeholder(name), _) => holes.push((name, String::new())),
            (Part::Literal(text), Some((_, after))) => after.push_str(text),
            (Part::Literal(_), None) => {}
        }
    }
    let never_holds = |name: &str, separator: &str| {
        separator.chars().any(|c| running.iter().all(|rule| rules_out(rule, name, c)))
    };
    let left = holes.windows(2).position(|pair| !never_holds(pair[0].0, &pair[0].1))?;
    let right = holes.windows(2).rposition(|pair| !never_holds(pair[1].0, &pair[0].1))?;
    let (first, second) = (holes[left].0, holes[right + 1].0);
    (left <= right && holes.iter().any(|(name, _)| *name != first)).then_some((first, second))
}

/// Whether the rule matches no value of the argument that has this character.
fn rules_out(rule: &Rule, argument: &str, c: char) -> bool {
    rule.when.iter().filter(|it| it.argument == argument).any(|condition| match condition.op {
        Op::Neq => false,
        Op::Eq | Op::In => {
            !condition.operands().iter().filter_map(rendered).any(|it| it.contains(c))
        }
        _ => c != '-' && !c.is_ascii_digit(),
    })
}
