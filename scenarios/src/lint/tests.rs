//! Each warning, beside the nearest policy that does not earn it.

use ctrlrun_kernel::Policy;
use ctrlrun_reports::GuaranteeId::*;

use super::{Findings, Lint, check};

fn findings(entry: &str, grants: &str) -> Findings {
    let mut text = format!("schema: ctrlrun.policy/v8\nactions:\n  pay: {{{entry}}}\n");
    if !grants.is_empty() {
        text += &format!("authority:\n  grants:\n  - {{id: g, subject: {{agent: a}}, {grants}}}\n");
    }
    check(&Policy::from_yaml(&text).unwrap(), "production", "2030-01-01T00:00:00Z".parse().unwrap())
}

#[track_caller]
fn warns(entry: &str, grants: &str, expected: &[(Lint, &str)]) {
    let warnings = findings(entry, grants).warnings;
    let fits = warnings.len() == expected.len()
        && warnings.iter().zip(expected).all(|(warning, (code, words))| {
            warning.code == *code && format!("{} {}", warning.message, warning.fix).contains(words)
        });
    assert!(fits, "{warnings:#?}");
}

/// An entry with these rules, each written as its conditions and its decision.
fn rules(effect: &str, rules: &[(&str, &str)]) -> String {
    let rule = |(when, decision): &(&str, &str)| match *when {
        "" => format!("{{decision: {decision}}}"),
        _ => format!("{{when: {{{when}}}, decision: {decision}}}"),
    };
    format!("effect: '{effect}', rules: [{}]", Vec::from_iter(rules.iter().map(rule)).join(", "))
}

#[test]
fn a_rule_that_a_missing_or_mistyped_argument_skips() {
    let guarded = [("n_gt: 100", "deny"), ("", "allow")];
    warns(&rules("{id}", &guarded), "", &[(Lint::SkippableRule, "`n` skips rule[0] (deny)")]);
    warns(&rules("{n}", &guarded), "", &[(Lint::SkippableRule, "sends a string for `n`")]);
    warns(&rules("{id}", &[("n_gt: 100", "deny"), ("n_lte: 100", "allow")]), "", &[]);
    warns(&rules("{id}", &[("n_lte: 100", "allow"), ("", "approve")]), "", &[]);

    let by_name = [("env_eq: prod", "approve"), ("", "allow")];
    warns(&rules("{id}", &by_name), "", &[(Lint::SkippableRule, "leaves out `env`")]);
    warns(&rules("{env}", &by_name), "", &[]);
}

#[test]
fn conditions_that_do_not_mean_what_they_say() {
    let allow = |when| rules("{id}", &[(when, "allow")]);
    warns(&allow("c_not_in: [a]"), "", &[(Lint::NotOperator, "named `c_not`")]);
    warns(&allow("c_not_eq: a"), "", &[(Lint::NotOperator, "write `c_neq`")]);
    let unquoted =
        ["`NO` as false", "`010` as 8", "`17:00` as 1020"].map(|it| (Lint::UnquotedValue, it));
    warns(&allow("c_in: [NO, 010, 17:00]"), "", &unquoted);
    warns(&allow("c_in: ['NO', false, 0, 1_000, 0x10]"), "", &[]);
    warns(&allow("n_gt: 0"), "actions: [pay], constraints: {c_eq: NO}", &unquoted[..1]);
}

#[test]
fn a_key_that_two_calls_can_share() {
    let allow = |effect, when| rules(effect, &[(when, "allow")]);
    let shared = [(Lint::AmbiguousKey, "`a` ends and `b` starts")];
    warns(&allow("{a}:{b}", ""), "", &shared);
    warns(&allow("{a}{b}", "a_gt: 0, b_gt: 0"), "", &shared);
    warns(&allow("{a}:{n}:{b}", "n_gt: 0"), "", &shared);
    warns(&format!("resource: '{{a}}', {}", allow("{resource}/{b}", "")), "", &shared);
    warns(&allow("{a}:{b}", "b_gt: 0"), "", &[]);
    warns(&allow("{a}:{b}:{c}", "a_in: [x, y], c_gt: 0"), "", &[]);
}

#[test]
fn a_rule_that_never_matches() {
    let split = [("n_lt: 5", "allow"), ("n_gte: 5", "allow"), ("n_in: [1, 9]", "deny")];
    warns(
        &rules("{id}", &split),
        "",
        &[(Lint::DeadRule, "rule[2] of `pay` can never match: earlier")],
    );
    warns(
        &rules("{id}", &[("n_gt: 5, n_lt: 6", "allow")]),
        "",
        &[(Lint::DeadRule, "no call meets")],
    );
    warns(&rules("{id}", &[("n_gt: 5, n_lt: 7", "allow")]), "", &[]);
}

#[test]
fn grants_and_actions_that_do_not_meet() {
    let entry = "decision: allow, effect: '{id}', resource: 'p:{id}'";
    let never = |cause| (Lint::UnreachableAction, cause);
    warns(entry, "actions: [pay], resources: ['p:*']", &[]);
    warns(entry, "actions: [pay], resources: ['q:*']", &[never("resources")]);
    warns(entry, "actions: [pay], environments: [staging]", &[never("`production`")]);
    warns(
        entry,
        "actions: [pya]",
        &[never("match it"), (Lint::UnusedGrant, "did you mean `pay`?")],
    );
    let expired = [never("has expired"), (Lint::ExpiredGrant, "2029-01-01")];
    warns(entry, "actions: [pay], expires_at: 2029-01-01T00:00:00Z", &expired);
    warns("decision: deny", "actions: [pay], environments: [staging]", &[]);
}

#[test]
fn an_action_that_runs_with_no_key() {
    warns("decision: allow", "", &[(Lint::NoEffectKey, "`pay`")]);
    warns("decision: deny", "", &[]);
}

#[test]
fn an_action_has_the_guarantees_whose_needs_it_meets() {
    let of = |entry, grants| findings(entry, grants).actions.remove(0).guarantees;
    assert_eq!(of("decision: deny", ""), [G6, G11]);
    assert_eq!(of("decision: allow", ""), [G6, G7, G10, G11, G12, G20, G21]);
    let all = of(
        "decision: approve, effect: '{id}', resource: r, max_attempts: 2, approvals_required: 2",
        "actions: [pay], tasks: [t], delegable: true, expires_at: 2040-01-01T00:00:00Z, \
         budgets: [{metric: count, limit: 1, window: P1D}]",
    );
    let missing = ctrlrun_reports::GuaranteeId::ALL.into_iter().filter(|id| !all.contains(id));
    assert_eq!(Vec::from_iter(missing), [G13, G17]);
}

#[test]
fn an_action_that_is_named_like_a_pattern() {
    let codes = |name| {
        let text = format!("schema: ctrlrun.policy/v8\nactions:\n  '{name}': {{decision: deny}}");
        let found = check(&Policy::from_yaml(&text).unwrap(), "production", jiff::Timestamp::MIN);
        Vec::from_iter(found.warnings.iter().map(|warning| warning.code))
    };
    assert_eq!([codes("pay.*"), codes("**")], [[Lint::PatternName]; 2]);
    assert_eq!(codes("pay.all"), []);
}

#[test]
fn a_key_that_a_retry_changes() {
    let keyed = |effect| format!("decision: allow, effect: 'pay:{{{effect}}}'");
    for argument in ["idempotency_key", "stripeIdempotencyKey", "request_id", "nonce"] {
        warns(&keyed(argument), "", &[(Lint::FreshKey, argument)]);
    }
    warns(&format!("resource: '{{uuid}}', {}", keyed("resource")), "", &[(Lint::FreshKey, "uuid")]);
    for argument in ["payment_id", "pull_request_id", "order_uuid"] {
        warns(&keyed(argument), "", &[]);
    }
}
