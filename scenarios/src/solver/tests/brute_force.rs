//! On small random policies, whatever blind trial finds, the solver has found too.
//!
//! `CTRLRUN_SOLVER_POLICIES` sets how many are tried.

use std::collections::HashSet;

use ctrlrun_kernel::{Action, Policy, Principal};
use jiff::Timestamp;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Map, Value, json};

use crate::solver::{Case, Proposal, Solver, Stop, unreachable_rules};

struct Dice(StdRng);

impl Dice {
    fn pick(&mut self, options: Value) -> Value {
        options.as_array().unwrap().choose(&mut self.0).unwrap().clone()
    }

    fn text(&mut self, options: Value) -> Option<String> {
        self.pick(options).as_str().map(String::from)
    }

    fn conditions(&mut self, scoped: bool) -> Value {
        let condition = |_| {
            let name = self.text(json!(["a", "b"])).unwrap();
            let (op, operands) = match self.0.random_range(0..if scoped { 8 } else { 7 }) {
                0..3 => (json!(["lt", "lte", "gt", "gte"]), json!([0, 1, 2, 11])),
                3..6 => {
                    (json!(["eq", "neq", "neq"]), json!([1, 2, "1", "x", "x:y", "", true, null]))
                }
                6 => (json!(["in"]), json!([[], [1, 2], ["x", "y"], ["policy", 12, true]])),
                _ => {
                    let key =
                        self.text(json!(["data_scope_in", "data_scope_eq", "data_scope_neq"]));
                    return (key.unwrap(), self.pick(json!([[], ["p"], ["q"], ["p", "q"]])));
                }
            };
            (format!("{name}_{}", self.text(op).unwrap()), self.pick(operands))
        };
        let conditions = Vec::from_iter((0..2).map(condition));
        conditions.into_iter().take(self.0.random_range(0..3)).collect()
    }

    fn grant(&mut self, id: &str) -> Value {
        let budget = |metric, limit| json!([{"metric": metric, "limit": limit, "window": "P1D"}]);
        tidy(json!({
            "id": id,
            "subject": self.pick(json!([{"agent": "x"}, {"agent": "x"}, {"agent": "*"}, {"agent": "c*"}, {"user": "u*"}])),
            "actions": ["go"],
            "resources": self.pick(json!([
                null, null, null, null, ["**"], ["*"], ["r:*"], ["r:**"], ["r:1*"], ["r:x", "r:2"], ["*:*:y"], ["x:*"], ["r:x1*"],
            ])),
            "constraints": self.conditions(false),
            "expires_at": self.pick(json!([null, null, "2020-01-01T00:00:00Z", "2040-01-01T00:00:00Z"])),
            "tasks": self.pick(json!([null, null, null, ["t"], ["*"], ["t", "t:**"]])),
            "budgets": self.pick(json!([null, null, null, null, budget("a", 2), budget("count", 1)])),
        }))
    }

    fn policy(&mut self) -> Value {
        let rules = Vec::from_iter((0..self.0.random_range(1..5)).map(|_| {
            let decision = self.pick(json!(["allow", "approve", "deny"]));
            tidy(json!({"when": self.conditions(true), "decision": decision}))
        }));
        let entry = json!({
            "rules": rules,
            "data": {"a": "p", "b": self.pick(json!(["p", "q"]))},
            "resource": self.pick(json!([null, "r:{a}", "r:{a}", "{a}:{b}", "r:{a}{b}", "{b}", "{a}:{a}"])),
            "effect": self.pick(json!([null, "e", "e:{a}", "{b}:{a}", "e:{resource}"])),
        });
        let grants = Vec::from_iter(
            ["m", "z", "b"].into_iter().take(self.0.random_range(0..4)).map(|id| self.grant(id)),
        );
        let authority = (!grants.is_empty()).then(|| json!({"grants": grants}));
        tidy(
            json!({"schema": "ctrlrun.policy/v8", "actions": {"go": entry}, "authority": authority}),
        )
    }

    fn value(&mut self) -> Value {
        self.pick(json!([
            -1, 0, 1, 2, 3, 10, 12, 100, "1", "r", "x", "y", "x:y", "r:x", "policy", "", true, null
        ]))
    }

    /// New arguments and, where no template makes one, a new resource.
    fn vary(&mut self, mut call: Proposal, templated: bool) -> Proposal {
        call.arguments = Map::new();
        for name in ["a", "b"] {
            call.arguments.extend(self.0.random_bool(0.85).then(|| (name.into(), self.value())));
        }
        call.resource =
            self.text(json!([null, "x", "r:x", "r:12", "r:x:y", "x:y"])).filter(|_| !templated);
        call
    }

    fn caller(&mut self) -> (Proposal, Timestamp) {
        let mut principal = Principal::new(self.text(json!(["x", "x", "c", "q"])).unwrap());
        principal.user = self.text(json!([null, "u"]));
        let task = self.text(json!([null, "t", "t", "s", "t:x"]));
        let year = self.pick(json!([2010, 2030, 2050]));
        let call =
            Proposal { name: "go".into(), principal, arguments: Map::new(), task, resource: None };
        (call, format!("{year}-01-01T00:00:00Z").parse().unwrap())
    }
}

fn tidy(mut object: Value) -> Value {
    object.as_object_mut().unwrap().retain(|_, value| !value.is_null() && *value != json!({}));
    object
}

fn alike(a: &Case, b: &Case) -> bool {
    (&a.reason, &a.grant_id) == (&b.reason, &b.grant_id)
}

fn grants_serving(policy: &Policy, case: &Case) -> usize {
    let Proposal { name, principal, arguments, task, .. } = case.proposal.clone();
    let action = Action::new(name, arguments, principal, case.resource.clone(), "production");
    let grants = policy.authority().into_iter().flat_map(|it| it.grants()).map(|root| &root.grant);
    grants
        .filter(|grant| grant.mismatch(&action).is_none() && grant.accepts(&action.arguments))
        .filter(|grant| grant.serves(task.as_deref()) && !grant.is_expired(case.now))
        .count()
}

/// Checks siblings, changes and ranges against trials in the case's own setting.
fn check_neighbours(
    dice: &mut Dice,
    policy: &Policy,
    solver: &Solver,
    case: &Case,
) -> Result<(), String> {
    let templated = policy.entries()[0].resource.is_some();
    let mut keys = HashSet::from([case.effect_key.clone()]);
    for _ in 0..100 {
        let tried = solver.evaluate(&dice.vary(case.proposal.clone(), templated), case.now);
        let Some(other) = tried.ok().filter(|other| alike(other, case)) else { continue };
        let charged = |case: &Case| case.room < u64::MAX;
        if charged(&other) == charged(case)
            && grants_serving(policy, &other) == 1
            && grants_serving(policy, case) > 1
        {
            return Err(format!("only its own grant serves {other:?}"));
        }
        keys.insert(other.effect_key);
    }
    let siblings = solver.siblings(case, 6);
    if siblings.len() < 6.min(keys.len() - 1) || !siblings.iter().all(|it| alike(it, case)) {
        return Err(format!("too few siblings: {siblings:?}, though there are {keys:?}"));
    }
    let with = |value: Value| {
        let mut call = case.proposal.clone();
        call.arguments.insert("a".into(), value);
        solver.evaluate(&call, case.now)
    };
    let keeps = |it: Case| {
        it.proposal != case.proposal
            && (it.decision, &it.grant_id) == (case.decision, &case.grant_id)
    };
    if solver.changed(case, "a").is_none() && (0..30).any(|_| with(dice.value()).is_ok_and(keeps)) {
        return Err("`a` can be changed".into());
    }
    let Some((low, high)) = solver.range(case, "a") else { return Ok(()) };
    for n in (-3..22).chain(98..102) {
        let outcome = with(json!(n));
        let wrong = match outcome.map(|it| alike(&it, case)) {
            Err(Stop::Budget) => false,
            kept if (low..=high).contains(&n) => kept != Ok(true),
            kept => kept == Ok(true) && (n + 1 == low || n - 1 == high),
        };
        if wrong {
            return Err(format!("{low}..={high} is wrong at {n}"));
        }
    }
    Ok(())
}

#[test]
fn the_solver_misses_nothing_that_trial_finds() {
    let count =
        std::env::var("CTRLRUN_SOLVER_POLICIES").map_or(150, |count| count.parse().unwrap());
    let mut reached = HashSet::new();
    for seed in 0..count {
        let mut dice = Dice(StdRng::seed_from_u64(seed));
        let text = dice.policy().to_string();
        let policy = Policy::from_yaml(&text).unwrap();
        let (solver, entry) = (Solver::new(&policy, "production"), &policy.entries()[0]);
        let denials = solver.denials();
        let dead = Vec::from_iter(
            unreachable_rules(entry).iter().map(|(rule, _)| rule.reason.to_string()),
        );
        for _ in 0..500 {
            let (call, now) = dice.caller();
            let call = dice.vary(call, entry.resource.is_some());
            let (reason, known) = match solver.evaluate(&call, now) {
                Ok(case) => {
                    reached.insert((seed, case.reason.clone(), case.grant_id.clone()));
                    (case.reason.clone(), solver.cases().iter().any(|it| alike(it, &case)))
                }
                Err(Stop::Policy(reason)) => {
                    (reason.clone(), denials.iter().any(|it| it.2 == reason))
                }
                Err(_) => continue,
            };
            assert!(
                known && !dead.contains(&reason),
                "seed {seed}: {text}\n{call:?} at {now}: {reason}"
            );
        }
        for case in solver.cases() {
            let checked = check_neighbours(&mut dice, &policy, &solver, case);
            checked.unwrap_or_else(|fault| panic!("seed {seed}: {text}\n{case:?}\n{fault}"));
        }
    }
    assert!(reached.len() as u64 > count / 2, "trial reached only {} cases", reached.len());
}
