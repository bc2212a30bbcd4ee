//! Warnings about one entry: its rules, its conditions and its effect key.

use ctrlrun_kernel::{
    Decision,
    internal::{
        policy::{CHANGE_ACTION, Condition, Entry, Op, Part, Rule, Surprise, rendered},
        yaml::quote,
    },
};

use super::{Lint, Warnings};
use crate::solver::{Bypass, bypasses, unreachable_rules};

/// Returns whether the entry lets any call run.
pub(super) fn check_entry(entry: &Entry, warnings: &mut Warnings) -> bool {
    let name = quote(&entry.name);
    entry.rules.iter().flat_map(|rule| &rule.when).for_each(|it| check_condition(it, warnings));
    bypasses(entry).iter().for_each(|bypass| warn_of_bypass(&name, bypass, warnings));

    let dead = unreachable_rules(entry);
    for (rule, shadowed) in &dead {
        let (cause, fix) = match shadowed {
            true => {
                ("earlier rules take every call that it would", "move it above them, or remove it")
            }
            false => (
                "no call meets its conditions and fills the entry's templates",
                "correct the conditions or the templates, or remove it",
            ),
        };
        let message = format!("{} of {name} can never match: {cause}", rule.reason);
        warnings.add(Lint::DeadRule, rule.at, message, fix);
    }

    let is_dead = |rule: &Rule| dead.iter().any(|(dead, _)| dead.reason == rule.reason);
    let running = Vec::from_iter(
        entry.rules.iter().filter(|it| it.decision != Decision::Deny && !is_dead(it)),
    );
    if !running.is_empty() && entry.name != CHANGE_ACTION {
        check_key(entry, &running, warnings);
    }
    !running.is_empty()
}

/// The warnings that a rule's condition and a grant's constraint share.
pub(super) fn check_condition(condition: &Condition, warnings: &mut Warnings) {
    if let Some(meant) = condition.argument.strip_suffix("_not") {
        let (key, argument) = (quote(&condition.key()), quote(&condition.argument));
        let opposite = match condition.op {
            Op::Eq => Some(Op::Neq),
            Op::Neq => Some(Op::Eq),
            Op::Lt => Some(Op::Gte),
            Op::Lte => Some(Op::Gt),
            Op::Gt => Some(Op::Lte),
            Op::Gte => Some(Op::Lt),
            Op::In => None,
        };
        let fix = match opposite {
            Some(op) => format!("write {}", quote(&format!("{meant}_{}", op.as_str()))),
            None => format!(
                "test {} instead: list the values that may pass, or deny these in an earlier rule",
                quote(&format!("{meant}_in"))
            ),
        };
        let message =
            format!("{key} tests an argument named {argument}: there is no `not` operator");
        warnings.add(Lint::NotOperator, condition.at, message, fix);
    }
    for Surprise { at, written, value } in &condition.surprises {
        let message =
            format!("YAML 1.1 reads {} as {value}, which never equals that text", quote(written));
        let fix = if condition.op.is_numeric() {
            "write the number in plain decimal".into()
        } else {
            format!("write \"{written}\" in quotes for the text, or {value} for the value")
        };
        warnings.add(Lint::UnquotedValue, *at, message, fix);
    }
}

fn warn_of_bypass(action: &str, bypass: &Bypass, warnings: &mut Warnings) {
    let Bypass { guard, condition, absent, reached } = bypass;
    let how = if *absent { "leaves out" } else { "sends a string for" };
    let message = format!(
        "a call of {action} that {how} {} skips {} ({}) and reaches {} ({})",
        quote(&condition.argument),
        guard.reason,
        guard.decision,
        reached.reason,
        reached.decision,
    );
    let fix = format!(
        "have the rule on line {} state which values of {} it takes, so that any other is denied",
        reached.at.line,
        quote(&condition.argument),
    );
    warnings.add(Lint::SkippableRule, condition.at, message, fix);
}

fn check_key(entry: &Entry, running: &[&Rule], warnings: &mut Warnings) {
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
    if let Some((first, second)) = blurred(&Vec::from_iter(parts), running) {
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
