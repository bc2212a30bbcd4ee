//! One awkward policy for each thing that the solver must see through.

use std::collections::HashSet;

use ctrlrun_kernel::Policy;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::solver::{Case, Solver, Stop};

/// A solver for one action, `pay`. A grant is for `bot` unless it says otherwise.
fn solver(entry: &str, grants: &[&str]) -> Solver {
    let mut text = format!("schema: ctrlrun.policy/v8\nactions:\n  pay: {{{entry}}}\n");
    if !grants.is_empty() {
        text += "authority:\n  grants:\n";
    }
    for grant in grants {
        let subject = if grant.contains("subject") { "" } else { "subject: {agent: bot}, " };
        text += &format!("    - {{{subject}actions: ['pay*'], {grant}}}\n");
    }
    Solver::new(&Policy::from_yaml(&text).unwrap(), "production")
}

#[track_caller]
fn only(solver: &Solver) -> &Case {
    assert_eq!(solver.cases().len(), 1, "{:#?}", solver.cases());
    &solver.cases()[0]
}

fn arguments(case: &Case) -> Value {
    case.proposal.arguments.clone().into()
}

#[test]
fn a_gap_of_one_between_earlier_rules_is_found() {
    let solver = solver(
        "rules: [{when: {n_lt: 100000000000000000000}, decision: deny}, \
         {when: {n_gt: 100000000000000000000}, decision: deny}, {when: {n_gte: 0}, decision: approve}]",
        &[],
    );
    let n = 10_i128.pow(20);
    assert_eq!(solver.range(only(&solver), "n"), Some((n, n)));
    assert!(solver.changed(only(&solver), "n").is_none());
    assert!(solver.changed(only(&solver), "note").is_some());
}

#[test]
fn an_argument_is_left_out_only_if_it_must_be() {
    let solver = solver(
        "data: {ssn: pii}, rules: [{when: {data_scope_in: [pii]}, decision: deny}, \
         {when: {n_lte: 5}, decision: deny}, {decision: allow}]",
        &[],
    );
    assert_eq!(arguments(only(&solver)), json!({"n": 6}));
}

#[test]
fn a_resource_pattern_is_solved_back_through_the_template() {
    let solver = solver(
        "resource: '{path}-{n}', effect: 'e:{resource}', rules: [{when: {n_gt: 500}, decision: allow}]",
        &[
            "id: g, resources: ['acct:eu-12*']",
            "id: h, subject: {agent: x}, resources: ['acct:us-7']",
        ],
    );
    let case = only(&solver);
    assert!(case.effect_key.as_ref().unwrap().starts_with("e:acct:eu"));
    assert_eq!(solver.siblings(case, 300).len(), 300);
}

#[test]
fn an_integer_is_fitted_to_a_prefix() {
    let solver = solver(
        "resource: 'a:{n}', rules: [{when: {n_gt: 500}, decision: allow}]",
        &["id: g, resources: ['a:12*']"],
    );
    assert_eq!(solver.range(only(&solver), "n"), Some((1200, 1299)));
}

#[test]
fn the_caller_names_a_resource_that_no_template_makes() {
    let solver = solver("decision: allow", &["id: g, resources: ['db:*'], tasks: ['t:**']"]);
    assert_eq!(only(&solver).proposal.resource.as_deref(), Some("db:ctrlrun-verify"));
    assert_eq!(only(&solver).proposal.task.as_deref(), Some("t:ctrlrun-verify"));
}

#[test]
fn each_overlapping_grant_gets_an_input_of_its_own() {
    let solver = solver(
        "decision: allow",
        &["id: a, constraints: {n_lte: 50}", "id: b, constraints: {n_gte: -9, n_lte: 70}"],
    );
    assert_eq!(
        Vec::from_iter(solver.cases().iter().map(arguments)),
        [json!({"n": -10}), json!({"n": 51})]
    );
}

#[test]
fn the_time_suits_the_grant_whatever_today_is() {
    let solver = solver(
        "decision: allow",
        &[
            "id: a, expires_at: 2001-01-01T00:00:00Z",
            "id: b, expires_at: 2050-01-01T00:00:00Z",
            "id: c",
        ],
    );
    let years = solver.cases().iter().map(|case| case.now.to_string()[..4].to_string());
    assert_eq!(Vec::from_iter(years), ["1999", "2030", "2050"]);
    let expiry: Timestamp = "2001-01-01T00:00:00Z".parse().unwrap();
    assert!(expiry.duration_since(solver.cases()[0].now) > SignedDuration::from_hours(400 * 24));
}

#[test]
fn a_budget_is_charged_a_little() {
    let grant = "id: g, budgets: [{metric: n, limit: 100, window: P1D}, {metric: count, limit: 40, window: P1D}]";
    let keyed = solver("effect: '{n}:{id}', rules: [{when: {n_gt: 2}, decision: allow}]", &[grant]);
    let case = only(&keyed);
    assert_eq!((&arguments(case)["n"], case.room), (&json!(3), 33));
    assert_eq!(keyed.range(case, "n"), Some((3, i128::MAX)));
    assert!(keyed.siblings(case, 40).iter().all(|sibling| sibling.room == 33));

    let mut greedy = case.proposal.clone();
    greedy.arguments["n"] = 101.into();
    assert_eq!(keyed.evaluate(&greedy, case.now).unwrap_err(), Stop::Budget);
    assert!(solver("decision: allow", &[grant]).cases().is_empty());
}

#[test]
fn siblings_run_out_only_when_the_keys_do() {
    let solver = solver(
        "effect: '{a}/{b}', rules: [{when: {a_eq: 1, b_eq: x}, decision: deny}, \
         {when: {a_in: [1, 2, '2', 3], b_in: [x, y, z]}, decision: allow}]",
        &[],
    );
    let siblings = solver.siblings(only(&solver), 20);
    let keys: HashSet<_> =
        siblings.iter().chain([only(&solver)]).map(|it| &it.effect_key).collect();
    assert_eq!((siblings.len(), keys.len()), (7, 8));
}

#[test]
fn a_reserved_key_is_avoided() {
    let solver =
        solver("effect: '{k}:1', rules: [{when: {k_in: [policy, z]}, decision: allow}]", &[]);
    assert_eq!(only(&solver).effect_key.as_deref(), Some("z:1"));
}

#[test]
fn each_kind_of_denial_passes_authority() {
    let solver = solver(
        "resource: 'r:{id}', rules: [{when: {n_gt: 9}, decision: deny}, {when: {n_gt: 0}, decision: allow}]",
        &["id: g, resources: ['r:*']"],
    );
    let denials = solver.denials();
    let found =
        |name: &str, reason: &str| denials.iter().any(|it| it.0.name == name && it.2 == reason);
    assert!(found("pay", "rule[0]") && found("pay", "no_matching_rule"));
    assert!(found("pay ", "unknown_action") && found("payctrlrun-verify", "unknown_action"));
}

#[test]
fn the_proposer_holds_a_grant_for_the_policy() {
    let policy = "schema: ctrlrun.policy/v8\nactions: {ctrlrun.policy.change: {decision: approve}}\n\
        authority: {grants: [{id: a, subject: {agent: a}, actions: ['**'], resources: [x]}, \
        {id: b, subject: {user: ops}, actions: ['ctrlrun.**'], tasks: [t]}]}";
    let solver = Solver::new(&Policy::from_yaml(policy).unwrap(), "production");
    let proposer = solver.proposer(Timestamp::UNIX_EPOCH).unwrap();
    assert_eq!(
        (proposer.principal.user.as_deref(), proposer.task.as_deref()),
        (Some("ops"), Some("t"))
    );
    assert!(solver.cases().is_empty());
}
