//! Turns an entry's rules and templates, and the grants over it, into formulas.

use std::collections::{BTreeSet, HashMap};

use ctrlrun_kernel::{
    Grant, Template,
    internal::{
        authority::{Budget, COUNT},
        policy::{CHANGE_PREFIX, Condition, DATA_SCOPE, Entry, Op, Part},
    },
};
use serde_json::Value;

use super::{
    Proposal,
    formula::{Choice, Domain, Formula, Test, Variable},
    glob::{Glob, Piece},
    values,
};

/// The variable for a resource that the caller names. No argument that a policy tests has this name.
const CALL_SITE: &str = "";

/// The variables of one action, and a maker of formulas over them.
pub struct Puzzle<'a> {
    /// `None` for a name that the policy does not list.
    entry: Option<&'a Entry>,
    variables: Vec<(&'a str, Vec<Test<'a>>)>,
    by_name: HashMap<&'a str, Variable>,
    /// For each rule, that it holds and that it fails.
    rules: Vec<[Formula<'a>; 2]>,
    /// That both templates give a value.
    resolves: Formula<'a>,
    /// The variables that the effect key is made from.
    pub key: Vec<Variable>,
    /// Whether some ways of matching a pattern were left out, so that no answer proves nothing.
    pub is_truncated: bool,
}

/// The values to try for each variable.
pub struct Candidates(pub Vec<Vec<Value>>);

impl<'a> Puzzle<'a> {
    pub fn new(entry: Option<&'a Entry>) -> Puzzle<'a> {
        let mut puzzle = Puzzle {
            entry,
            variables: Vec::new(),
            by_name: HashMap::new(),
            rules: Vec::new(),
            resolves: Formula::TRUE,
            key: Vec::new(),
            is_truncated: false,
        };
        if let Some(entry) = entry {
            puzzle.resolves = puzzle.templates(entry);
            for rule in &entry.rules {
                let holds = puzzle.all_hold(&rule.when);
                puzzle.rules.push([holds.clone(), holds.negated()]);
            }
        }
        puzzle
    }

    /// The goals for this rule to decide. The number of rules stands for no rule at all.
    pub fn reaches(&self, rule: usize) -> Vec<&Formula<'a>> {
        let passed_over = self.rules[..rule].iter().map(|[_, fails]| fails);
        let own = self.rules.get(rule).map(|[holds, _]| holds);
        passed_over.chain([&self.resolves]).chain(own).collect()
    }

    /// That the arguments and the resource suit a grant.
    pub fn suits(&mut self, grant: &'a Grant) -> Formula<'a> {
        let constraints = self.all_hold(&grant.constraints);
        let Some(patterns) = &grant.resources else { return constraints };
        let resource = self.resource();
        let start = if let Some(Piece::Text(text)) = resource.first() { text } else { "" };
        let near = patterns
            .iter()
            .filter(|it| it.prefix().starts_with(start) || start.starts_with(it.prefix()));
        let matches = near.map(|pattern| self.matches(&resource, &pattern.into())).collect();
        Formula::All(vec![constraints, Formula::Any(matches)])
    }

    /// That one call fits a grant's budgets.
    pub fn affords(&mut self, grant: &'a Grant) -> Formula<'a> {
        let keyed = self.entry.is_some_and(|entry| entry.effect.is_some());
        let fits = |budget: &'a Budget| match (budget.metric.as_str(), budget.ledger_limit()) {
            _ if !keyed => Formula::FALSE,
            (COUNT, 0) => Formula::FALSE,
            (COUNT, _) => Formula::TRUE,
            (metric, limit) => self.is(metric, Test::Between(0, limit)),
        };
        Formula::All(grant.budgets.iter().map(fits).collect())
    }

    /// For each variable so far, that it is what its tests take it for: present, and perhaps an integer.
    pub fn ordinary(&self) -> Vec<Formula<'a>> {
        let wish = |(variable, (name, tests)): (Variable, &(&str, Vec<Test>))| {
            let test = if values::is_numeric(tests) { Test::Integer } else { Test::Present };
            Formula::Is(variable, test, *name != CALL_SITE)
        };
        self.variables.iter().enumerate().map(wish).collect()
    }

    /// That an argument passes a test.
    pub fn is(&mut self, name: &'a str, test: Test<'a>) -> Formula<'a> {
        let variable = self.variable(name);
        self.variables[variable].1.push(test.clone());
        Formula::Is(variable, test, true)
    }

    pub fn all_hold(&mut self, conditions: impl IntoIterator<Item = &'a Condition>) -> Formula<'a> {
        let holds = |condition: &'a Condition| match condition.argument.as_str() {
            DATA_SCOPE => self.in_scope(condition),
            name => self.is(name, Test::Holds(condition)),
        };
        Formula::All(conditions.into_iter().map(holds).collect())
    }

    pub fn variable(&mut self, name: &'a str) -> Variable {
        *self.by_name.entry(name).or_insert_with(|| {
            self.variables.push((name, Vec::new()));
            self.variables.len() - 1
        })
    }

    pub fn tests(&self, variable: Variable) -> &[Test<'a>] {
        &self.variables[variable].1
    }

    /// The values to try, for the formulas made so far.
    pub fn candidates(&self, spare: usize) -> Candidates {
        let values = |(name, tests): &(&str, Vec<Test>)| {
            let mut values = values::candidates(name, tests, spare);
            values.retain(|value| *name != CALL_SITE || value.is_string());
            values
        };
        Candidates(self.variables.iter().map(values).collect())
    }

    /// Writes the choices into a proposal.
    pub fn fill(&self, proposal: &mut Proposal, choices: &[Choice]) {
        for ((name, _), choice) in self.variables.iter().zip(choices) {
            match (*name, choice) {
                (CALL_SITE, _) => {
                    proposal.resource = choice.and_then(Value::as_str).map(String::from)
                }
                (_, Some(value)) => {
                    drop(proposal.arguments.insert(name.to_string(), (*value).clone()))
                }
                (_, None) => drop(proposal.arguments.remove(*name)),
            }
        }
    }

    /// What each variable is in a proposal.
    pub fn read(&self, proposal: &Proposal) -> Vec<Option<Value>> {
        let value = |(name, _): &(&str, _)| match *name {
            CALL_SITE => proposal.resource.as_deref().map(Value::from),
            _ => proposal.arguments.get(*name).cloned(),
        };
        self.variables.iter().map(value).collect()
    }

    fn templates(&mut self, entry: &'a Entry) -> Formula<'a> {
        let mut needs = Vec::new();
        let mut pieces = if entry.resource.is_some() { self.resource() } else { Vec::new() };
        if let Some(effect) = &entry.effect {
            let mut key = Vec::new();
            for piece in effect.parts() {
                match piece {
                    Part::Placeholder(name) if name == "resource" => {
                        needs.push(self.is(name, Test::Present).negated());
                        key.extend(self.resource());
                    }
                    _ => key.push(self.piece(piece)),
                }
            }
            if could_start_with(&key, CHANGE_PREFIX) {
                needs.push(self.matches(&key, &Glob::starting(CHANGE_PREFIX)).negated());
            }
            self.key = holes(&key).collect::<BTreeSet<_>>().into_iter().collect();
            pieces.extend(key);
        }
        needs.extend(holes(&pieces).map(|hole| self.is(self.variables[hole].0, Test::Renders)));
        Formula::All(needs)
    }

    fn resource(&mut self) -> Vec<Piece<'a>> {
        match self.entry.and_then(|entry| entry.resource.as_ref()).map(Template::parts) {
            Some(parts) => parts.iter().map(|part| self.piece(part)).collect(),
            None => vec![Piece::Hole(self.variable(CALL_SITE))],
        }
    }

    fn piece(&mut self, part: &'a Part) -> Piece<'a> {
        match part {
            Part::Literal(text) => Piece::Text(text),
            Part::Placeholder(name) => Piece::Hole(self.variable(name)),
        }
    }

    fn matches(&mut self, pieces: &[Piece], glob: &Glob) -> Formula<'a> {
        let (cuts, is_truncated) = glob.cuts(pieces);
        self.is_truncated |= is_truncated;
        let mut hole =
            |(hole, glob): (Variable, _)| self.is(self.variables[hole].0, Test::Matches(glob));
        let cut = |holes: Vec<_>| Formula::All(holes.into_iter().map(&mut hole).collect());
        Formula::Any(cuts.into_iter().map(cut).collect())
    }

    /// A test of `data_scope`, as tests of which labelled arguments are present.
    fn in_scope(&mut self, condition: &Condition) -> Formula<'a> {
        let data = self.entry.map_or(&[][..], |entry| &entry.data);
        let mut any_present = |wanted: &dyn Fn(&str) -> bool| {
            let names = data.iter().filter(|(_, label)| wanted(label));
            Formula::Any(names.map(|(name, _)| self.is(name, Test::Present)).collect())
        };
        let Some(listed) = condition.operand.as_array() else {
            return if condition.op == Op::Neq { Formula::TRUE } else { Formula::FALSE };
        };
        let is_listed = |label: &str| listed.iter().any(|item| item == label);
        if condition.op == Op::In {
            return any_present(&is_listed);
        }
        let mut equal = vec![any_present(&|label| !is_listed(label)).negated()];
        equal.extend(listed.iter().map(|item| any_present(&|label| item == label)));
        let equal = Formula::All(equal);
        if condition.op == Op::Eq { equal } else { equal.negated() }
    }
}

impl Candidates {
    /// Each variable's values, and then its absence.
    pub fn domains(&self) -> Vec<Domain<'_>> {
        self.0.iter().map(|values| values.iter().map(Some).chain([None]).collect()).collect()
    }
}

fn holes(pieces: &[Piece]) -> impl Iterator<Item = Variable> {
    pieces.iter().filter_map(|piece| if let Piece::Hole(hole) = piece { Some(*hole) } else { None })
}

fn could_start_with(pieces: &[Piece], prefix: &str) -> bool {
    !matches!(pieces, [Piece::Text(text), ..] if !prefix.starts_with(text) && !text.starts_with(prefix))
}
