//! Calls that differ from a case in one way and are judged as it is.

use std::collections::HashSet;

use ctrlrun_kernel::internal::authority::Root;
use num_bigint::{BigInt, Sign};
use serde_json::Value;

use super::{
    Case, INVENTED, Proposal, Solver,
    cases::Setting,
    formula::{Choice, Formula, Test, solve_wishing},
    puzzle::{Candidates, Puzzle},
    values,
};

/// An argument that no rule looks at.
const IDLE_ARGUMENT: &str = "ctrlrun_verify";

/// The puzzle that a case is a solution of.
struct Neighbourhood<'a> {
    puzzle: Puzzle<'a>,
    /// That the same grant decides, and can pay.
    same_grant: Formula<'a>,
    rule: usize,
}

impl Neighbourhood<'_> {
    /// The values to try: each variable's own, then those that its tests cannot tell from that.
    fn candidates(&self, own: &[Option<Value>], spare: usize) -> Candidates {
        let mut candidates = self.puzzle.candidates(spare);
        for (variable, (values, own)) in candidates.0.iter_mut().zip(own).enumerate() {
            let tests = self.puzzle.tests(variable);
            values.retain(|value| Some(value) != own.as_ref());
            values.splice(..0, own.clone());
            values.sort_by_cached_key(|value| {
                let told_apart =
                    |test: &Test| test.passes(Some(value)) != test.passes(own.as_ref());
                let retyped = own.as_ref().is_some_and(|own| own.is_number() != value.is_number());
                (retyped, tests.iter().any(told_apart))
            });
        }
        candidates
    }
}

impl Solver {
    /// Up to `n` cases of the same action, rule, grant, principal and task. Their effect keys differ
    /// from each other and from the case's; with no key, their arguments do.
    pub fn siblings(&self, case: &Case, n: usize) -> Vec<Case> {
        let mut found = Siblings { solver: self, case, n, keys: HashSet::new(), cases: Vec::new() };
        if case.effect_key.is_some() {
            found.search();
            return found.cases;
        }
        let names = (1..).map(|count| Value::from(format!("{INVENTED}-{count}")));
        let names = names.filter(|name| case.proposal.arguments.get(IDLE_ARGUMENT) != Some(name));
        let calls = names.take(n).map(|name| with(case, IDLE_ARGUMENT, name));
        calls
            .filter_map(|call| self.evaluate(&call, case.now).ok().filter(|it| alike(it, case)))
            .collect()
    }

    /// The case with another value for one argument, which it need not have had, and with the same
    /// decision and grant. The rule is the same too if it can be.
    pub fn changed(&self, case: &Case, argument: &str) -> Option<Case> {
        let own = case.proposal.arguments.get(argument);
        let others = self.values_of(case, argument).into_iter().filter(|value| Some(value) != own);
        let mut kept = others
            .filter_map(|value| self.evaluate(&with(case, argument, value), case.now).ok())
            .filter(|other| other.decision == case.decision && other.grant_id == case.grant_id);
        let first = kept.next()?;
        if alike(&first, case) {
            return Some(first);
        }
        kept.find(|other| alike(other, case)).or(Some(first))
    }

    /// The run of integers round an argument's own value that keep the case's rule and grant,
    /// budgets aside. Both ends are included, and cut to what an `i128` holds.
    pub fn range(&self, case: &Case, argument: &str) -> Option<(i128, i128)> {
        let own = values::integer(case.proposal.arguments.get(argument)?)?;
        // Every landmark comes with both neighbours, so a run ends at a value that is tried.
        let mut tried: Vec<(BigInt, Value)> = (self.values_of(case, argument).into_iter())
            .filter_map(|value| Some((values::integer(&value)?, value)))
            .collect();
        tried.sort_by(|(a, _), (b, _)| a.cmp(b));
        let (below, above) = tried.split_at(tried.partition_point(|(number, _)| *number < own));
        let breaks = |(_, value): &&(BigInt, Value)| {
            let other = self.evaluate_unbudgeted(&with(case, argument, value.clone()), case.now);
            !other.is_ok_and(|other| alike(&other, case))
        };
        let clamp = |number: BigInt| {
            let far = if number.sign() == Sign::Minus { i128::MIN } else { i128::MAX };
            number.try_into().unwrap_or(far)
        };
        let low = below.iter().rfind(breaks).map_or(i128::MIN, |(number, _)| clamp(number + 1));
        let high = above.iter().find(breaks).map_or(i128::MAX, |(number, _)| clamp(number - 1));
        Some((low, high))
    }

    fn values_of(&self, case: &Case, argument: &str) -> Vec<Value> {
        let mut near = self.neighbourhood(case);
        let variable = near.puzzle.variable(argument);
        near.candidates(&near.puzzle.read(&case.proposal), 2).0.swap_remove(variable)
    }

    fn neighbourhood(&self, case: &Case) -> Neighbourhood<'_> {
        let Proposal { name, principal, arguments, task, .. } = &case.proposal;
        let setting = Setting { principal: principal.clone(), task: task.clone(), now: case.now };
        let entry = self.policy.entry(name);
        let mut puzzle = Puzzle::new(entry);
        let mut same_grant = Vec::new();
        for Root { id, grant, .. } in self.holders(name).into_iter().flatten() {
            if Some(id) == case.grant_id.as_ref() {
                same_grant.extend([puzzle.affords(grant), puzzle.suits(grant)]);
            } else if setting.suits(grant) {
                // A later rival's tests are made too, so that a sibling keeps clear of it if it can.
                let fails = puzzle.suits(grant).negated();
                same_grant.extend((Some(id) < case.grant_id.as_ref()).then_some(fails));
            }
        }
        let reason = self.policy.decide(name, arguments).reason;
        let rule =
            entry.and_then(|entry| entry.rules.iter().position(|rule| rule.reason == reason));
        Neighbourhood { puzzle, same_grant: Formula::All(same_grant), rule: rule.unwrap_or(0) }
    }
}

fn with(case: &Case, argument: &str, value: Value) -> Proposal {
    let mut proposal = case.proposal.clone();
    proposal.arguments.insert(argument.into(), value);
    proposal
}

fn alike(a: &Case, b: &Case) -> bool {
    a.reason == b.reason && a.grant_id == b.grant_id
}

struct Siblings<'a> {
    solver: &'a Solver,
    case: &'a Case,
    n: usize,
    keys: HashSet<Option<String>>,
    cases: Vec<Case>,
}

impl Siblings<'_> {
    /// Changes one part of the key at a time. When that runs out, it solves for a key not yet seen
    /// and goes on from there.
    fn search(&mut self) {
        let near = self.solver.neighbourhood(self.case);
        let own = near.puzzle.read(&self.case.proposal);
        let candidates = near.candidates(&own, self.n + 1);
        let domains = candidates.domains();
        let goals = [near.puzzle.reaches(near.rule), vec![&near.same_grant]].concat();
        let unchanged = own.iter().enumerate().map(|(variable, own)| match own {
            Some(value) => Formula::Is(variable, Test::Equals(value.clone()), true),
            None => Formula::Is(variable, Test::Present, false),
        });
        let unchanged = Vec::from_iter(unchanged);
        // Amounts change last, so that siblings cost a budget the same.
        let mut key = near.puzzle.key.clone();
        key.sort_by_key(|part| {
            near.puzzle.tests(*part).iter().any(|it| matches!(it, Test::Between(..)))
        });

        let mut seed: Vec<Choice> = own.iter().map(Option::as_ref).collect();
        let mut unseen = Vec::new();
        self.keys.insert(self.case.effect_key.clone());
        for _ in 0..2 * self.n {
            for &part in &key {
                for &value in domains[part].iter() {
                    let mut choices = seed.clone();
                    choices[part] = value;
                    if self.cases.len() < self.n && goals.iter().all(|goal| goal.holds(&choices)) {
                        self.offer(&near.puzzle, &choices);
                        let differs = |&part: &usize| {
                            Some(Formula::Is(part, Test::Equals(choices[part]?.clone()), false))
                        };
                        unseen.push(Formula::Any(key.iter().filter_map(differs).collect()));
                    }
                }
            }
            if self.cases.len() == self.n || key.is_empty() {
                return;
            }
            let goals = Vec::from_iter(unseen.iter().chain(goals.iter().copied()));
            let solved = solve_wishing(&domains, &goals, &Vec::from_iter(&unchanged));
            match self.solver.noting(&self.case.proposal.name, solved) {
                Some((choices, _)) => seed = choices,
                None => return,
            }
        }
    }

    fn offer(&mut self, puzzle: &Puzzle, choices: &[Choice]) {
        let mut proposal = self.case.proposal.clone();
        puzzle.fill(&mut proposal, choices);
        let sibling = self.solver.evaluate(&proposal, self.case.now).ok();
        let is_new = |it: &Case| alike(it, self.case) && self.keys.insert(it.effect_key.clone());
        self.cases.extend(sibling.filter(is_new));
    }
}
