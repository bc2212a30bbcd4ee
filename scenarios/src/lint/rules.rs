//! Warnings about one entry: its name, its rules and their conditions.

use ctrlrun_kernel::{
    Decision,
    internal::{
        policy::{CHANGE_ACTION, Condition, Entry, Op, Rule, Surprise},
        yaml::quote,
    },
};

use super::keys::check_key;
use super::{Lint, Warnings};
use crate::solver::{Bypass, bypasses, unreachable_rules};

/// Returns whether the entry lets any call run.
pub(super) fn check_entry(entry: &Entry, warnings: &mut Warnings) -> bool {
    let name = quote(&entry.name);
    if entry.name.contains(['*', '?']) {
        let message =
            format!("{name} is no pattern here: it matches only a call with that very name");
        let fix = "list each action by its name; only a grant's `actions` take patterns";
        warnings.add(Lint::PatternName, entry.at, message, fix);
    }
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
