//! Formulas over arguments, and the search for values that satisfy them.

use std::rc::Rc;

use ctrlrun_kernel::internal::policy::{Condition, rendered};
use serde_json::Value;

use super::glob::Glob;

/// The search gives up after this many steps. Rules can encode any Boolean satisfiability problem,
/// but those that people write take a few steps for each rule.
const MAX_STEPS: usize = 50_000;

/// An argument, by its place in a puzzle's list.
pub type Variable = usize;

/// An argument's value, or its absence.
pub type Choice<'v> = Option<&'v Value>;

/// A test of one argument. Each fails when the argument is absent.
#[derive(Clone, Debug)]
pub enum Test<'a> {
    Present,
    Integer,
    Boolean,
    /// It can stand in a placeholder.
    Renders,
    /// It can stand in a placeholder, and its text there matches.
    Matches(Glob),
    Between(i64, i64),
    Equals(Value),
    Holds(&'a Condition),
}

impl Test<'_> {
    pub fn passes(&self, choice: Choice) -> bool {
        choice.is_some_and(|value| match self {
            Test::Present => true,
            Test::Integer => value.is_number(),
            Test::Boolean => value.is_boolean(),
            Test::Renders => rendered(value).is_some(),
            Test::Matches(glob) => rendered(value).is_some_and(|text| glob.matches(text)),
            Test::Between(low, high) => value.as_i64().is_some_and(|n| (*low..=*high).contains(&n)),
            Test::Equals(other) => value == other,
            Test::Holds(condition) => condition.accepts(value),
        })
    }
}

#[derive(Clone, Debug)]
pub enum Formula<'a> {
    /// The test of this variable has this result.
    Is(Variable, Test<'a>, bool),
    All(Vec<Formula<'a>>),
    Any(Vec<Formula<'a>>),
}

impl<'a> Formula<'a> {
    pub const TRUE: Formula<'a> = Formula::All(Vec::new());
    pub const FALSE: Formula<'a> = Formula::Any(Vec::new());

    pub fn negated(&self) -> Formula<'a> {
        let each = |parts: &[Formula<'a>]| parts.iter().map(Formula::negated).collect();
        match self {
            Formula::Is(variable, test, result) => Formula::Is(*variable, test.clone(), !result),
            Formula::All(parts) => Formula::Any(each(parts)),
            Formula::Any(parts) => Formula::All(each(parts)),
        }
    }

    pub fn holds(&self, choices: &[Choice]) -> bool {
        self.judge(&|variable, test, result| test.passes(choices[variable]) == result)
    }

    /// False only if no choice from these domains can satisfy it.
    fn may_hold(&self, domains: &[Domain]) -> bool {
        self.judge(&|variable, test, result| {
            domains[variable].iter().any(|choice| test.passes(*choice) == result)
        })
    }

    fn judge(&self, atom: &impl Fn(Variable, &Test, bool) -> bool) -> bool {
        match self {
            Formula::Is(variable, test, result) => atom(*variable, test, *result),
            Formula::All(parts) => parts.iter().all(|part| part.judge(atom)),
            Formula::Any(parts) => parts.iter().any(|part| part.judge(atom)),
        }
    }
}

/// What a variable may still be, best first. Never empty.
pub type Domain<'v> = Rc<[Choice<'v>]>;

/// Why a search has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsolved {
    Impossible,
    GaveUp,
}

#[derive(Clone)]
struct State<'f, 'v> {
    domains: Vec<Domain<'v>>,
    goals: Vec<&'f Formula<'f>>,
}

/// A choice for each variable that satisfies every goal.
///
/// It tries each variable's best value, and narrows the domains only by a goal that this breaks.
/// Later goals are mended first, so put the ones that narrow most at the end.
pub fn solve<'v>(domains: &[Domain<'v>], goals: &[&Formula]) -> Result<Vec<Choice<'v>>, Unsolved> {
    let mut stack = vec![State { domains: domains.to_vec(), goals: goals.to_vec() }];
    for _ in 0..MAX_STEPS {
        let mut state = stack.pop().ok_or(Unsolved::Impossible)?;
        let choices: Vec<Choice> = state.domains.iter().map(|domain| domain[0]).collect();
        let Some((place, ways)) = state.tightest_broken_goal(&choices) else { return Ok(choices) };
        state.goals.remove(place);
        let mut branches = Vec::new();
        for way in ways {
            let mut branch = state.clone();
            if branch.assume(way) {
                branches.push(branch);
            }
            // What follows need not search again where this branch has.
            if matches!(way, Formula::Is(v, test, result) if !state.narrow(*v, test, !result)) {
                break;
            }
        }
        stack.extend(branches.into_iter().rev());
    }
    Err(Unsolved::GaveUp)
}

/// As [`solve`], and then with as many of the wishes as it can keep, earlier ones first.
/// The flags say which were kept.
pub fn solve_wishing<'v>(
    domains: &[Domain<'v>],
    goals: &[&Formula],
    wishes: &[&Formula],
) -> Result<(Vec<Choice<'v>>, Vec<bool>), Unsolved> {
    let mut choices = solve(domains, goals)?;
    let (mut goals, mut kept) = (goals.to_vec(), Vec::new());
    for wish in wishes {
        goals.push(wish);
        let granted =
            wish.holds(&choices) || solve(domains, &goals).map(|new| choices = new).is_ok();
        if !granted {
            goals.pop();
        }
        kept.push(granted);
    }
    Ok((choices, kept))
}

impl<'f> State<'f, '_> {
    /// The place of the broken goal with the fewest ways to mend it, and those ways.
    fn tightest_broken_goal(&self, choices: &[Choice]) -> Option<(usize, Vec<&'f Formula<'f>>)> {
        let mut tightest: Option<(usize, Vec<_>)> = None;
        for (place, &goal) in self.goals.iter().enumerate().rev() {
            if goal.holds(choices) {
                continue;
            }
            let ways = match goal {
                Formula::Any(ways) => {
                    ways.iter().filter(|way| way.may_hold(&self.domains)).collect()
                }
                _ => vec![goal],
            };
            if ways.len() <= 1 {
                return Some((place, ways));
            }
            if tightest.as_ref().is_none_or(|(_, fewest)| ways.len() < fewest.len()) {
                tightest = Some((place, ways));
            }
        }
        tightest
    }

    /// False if the formula leaves some variable no value.
    fn assume(&mut self, formula: &'f Formula<'f>) -> bool {
        match formula {
            Formula::Is(variable, test, result) => self.narrow(*variable, test, *result),
            Formula::All(parts) => parts.iter().all(|part| self.assume(part)),
            Formula::Any(_) => {
                self.goals.push(formula);
                true
            }
        }
    }

    fn narrow(&mut self, variable: Variable, test: &Test, result: bool) -> bool {
        let domain = &mut self.domains[variable];
        *domain = domain.iter().copied().filter(|choice| test.passes(*choice) == result).collect();
        !domain.is_empty()
    }
}
