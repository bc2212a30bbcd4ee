//! What an entry's rules can and cannot do, whoever calls.

use std::collections::HashMap;

use ctrlrun_kernel::{
    Decision,
    internal::policy::{Condition, DATA_SCOPE, Entry, Op, Rule},
};
use serde_json::Value;

use super::{
    formula::{Formula, Test, Unsolved, solve},
    puzzle::Puzzle,
};

/// How many of an entry's guards on one argument are searched for a way round.
const MAX_GUARDS: usize = 8;

/// The rules that no call reaches, each with whether it would if it came first.
pub fn unreachable_rules(entry: &Entry) -> Vec<(&Rule, bool)> {
    let puzzle = Puzzle::new(Some(entry));
    let candidates = puzzle.candidates(1);
    let domains = candidates.domains();
    let never = |goals: &[&Formula]| solve(&domains, goals) == Err(Unsolved::Impossible);
    let unreachable = |(index, rule)| {
        let goals = puzzle.reaches(index);
        never(&goals).then(|| (rule, !never(&goals[index..])))
    };
    entry.rules.iter().enumerate().filter_map(unreachable).collect()
}

/// A way past a rule, to a laxer one, by leaving an argument out or giving it another type.
#[derive(Debug)]
pub struct Bypass<'a> {
    /// The rule that is passed over.
    pub guard: &'a Rule,
    /// Its condition on that argument.
    pub condition: &'a Condition,
    /// Whether the argument is left out, rather than mistyped.
    pub absent: bool,
    /// The rule that then decides.
    pub reached: &'a Rule,
}

/// One bypass for each argument that has any.
pub fn bypasses(entry: &Entry) -> Vec<Bypass<'_>> {
    let (mut found, mut searched) = (Vec::new(), HashMap::new());
    for (index, guard) in entry.rules.iter().enumerate() {
        if !entry.rules[index..].iter().any(|later| is_laxer(later, guard)) {
            continue;
        }
        for condition in guard.when.iter().filter(|it| it.argument != DATA_SCOPE) {
            let count = searched.entry(&condition.argument).or_insert(0);
            if *count < MAX_GUARDS {
                let bypass = bypass(entry, index, condition);
                *count += if bypass.is_some() { MAX_GUARDS } else { 1 };
                found.extend(bypass);
            }
        }
    }
    found
}

fn is_laxer(rule: &Rule, than: &Rule) -> bool {
    use Decision::{Allow, Approve, Deny};
    matches!((rule.decision, than.decision), (Allow, Approve | Deny) | (Approve, Deny))
}

fn bypass<'a>(entry: &'a Entry, index: usize, condition: &'a Condition) -> Option<Bypass<'a>> {
    let (guard, name) = (&entry.rules[index], condition.argument.as_str());
    let all =
        |kind: fn(&Value) -> bool| condition.op != Op::Neq && condition.operands().iter().all(kind);
    let well_formed = match () {
        () if all(Value::is_number) => Test::Integer,
        () if all(Value::is_boolean) => Test::Boolean,
        () => Test::Present,
    };
    let mut puzzle = Puzzle::new(Some(entry));
    let malformed = puzzle.is(name, well_formed).negated();
    let otherwise_caught = puzzle.all_hold(guard.when.iter().filter(|it| it.argument != name));
    let (variable, candidates) = (puzzle.variable(name), puzzle.candidates(1));
    let domains = candidates.domains();

    let later = entry.rules.iter().enumerate().skip(index);
    later.filter(|(_, later)| is_laxer(later, guard)).find_map(|(index, reached)| {
        // A rule that asks for this very value was written for it.
        if reached.when.iter().any(|it| it.argument == name && it.op != Op::Neq) {
            return None;
        }
        let goals = [puzzle.reaches(index), vec![&otherwise_caught, &malformed]].concat();
        let absent = solve(&domains, &goals).ok()?[variable].is_none();
        Some(Bypass { guard, condition, absent, reached })
    })
}
