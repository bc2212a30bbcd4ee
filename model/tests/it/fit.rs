//! Histories that fit the model, and those that differ from them in one step and do not.

use ctrlrun_model::internal::{Does, Event, Rule, Setup, Worker, fit};
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::story::*;

const PAST_THE_LEASE: i64 = 301;
const FITS: [&str; 0] = [];

fn misfits(story: Story) -> Vec<&'static str> {
    let setup = Setup {
        approval_ttl: SignedDuration::from_mins(15),
        verifies_approvers: false,
        has_tokens: false,
        clock_error: SignedDuration::ZERO,
    };
    fit(&story.history.events, &setup).breaches.iter().map(|it| it.rule.id()).collect()
}

impl Story {
    fn refuses(self, step: Value, kind: &str, reason: Option<&str>) -> Self {
        self.ask(step, Does::Succeeds).reply(error(json!({"kind": kind, "reason": reason})))
    }

    fn meets_doubt(self) -> Self {
        self.refuses(plain("k"), "ambiguous_effect", None)
    }

    fn has_no_room(self, key: &str) -> Self {
        self.refuses(delegated(key, &["d"]), "action_denied", Some("budget_exhausted"))
    }
}

#[test]
fn a_call_that_is_wrongly_refused_is_found_as_well_as_one_that_wrongly_runs() {
    let lost = || story().loses(plain("k"));
    assert_eq!(misfits(lost().meets_doubt().resolves("failed").runs(plain("k"))), FITS);
    assert_eq!(misfits(lost().resolves("failed").meets_doubt()), ["G5/explored/refusals"]);
    assert_eq!(
        misfits(lost().runs(plain("k"))),
        ["G5/explored/no-blind-retry", "G10/explored/error-keeps-key"]
    );
}

#[test]
fn an_approval_is_spent_once_and_expires() {
    assert_eq!(misfits(approved().later(900).runs(presenting("k"))), FITS);
    assert_eq!(misfits(approved().later(901).runs(presenting("k"))), ["G2/explored/expired"]);
    let again = approved().declines(presenting("k")).runs(presenting("k"));
    assert_eq!(misfits(again), ["G2/explored/once-per-approval"]);
}

#[test]
fn a_charge_counts_until_it_is_released_or_leaves_the_window_with_a_known_outcome() {
    let (first, second) = (|| delegated("k", &["d"]), || delegated("l", &["d"]));
    assert_eq!(
        misfits(story().runs(first()).later(HOUR).has_no_room("l").later(1).runs(second())),
        FITS
    );
    assert_eq!(misfits(story().runs(first()).runs(second())), ["G22/explored/within-budget"]);
    assert_eq!(misfits(story().declines(first()).has_no_room("l")), ["G22/explored/refusals"]);
    let outlasting = story().loses(first()).later(2 * HOUR).runs(second());
    assert_eq!(misfits(outlasting), ["G22/explored/unresolved-charge"]);
}

#[test]
fn steps_that_overlap_may_take_effect_in_either_order() {
    let first = story().ask(plain("k"), Does::Succeeds);
    let id = first.last();
    let overtaken = || first.clone().runs(plain("k"));
    let loses =
        |reason| Event::Replied(id, error(json!({"kind": "duplicate_effect", "reason": reason})));
    assert_eq!(misfits(overtaken().event(loses("committed"))), FITS);
    assert_eq!(misfits(overtaken().event(loses("in_progress"))), FITS);
    let in_turn =
        story().runs(plain("k")).refuses(plain("k"), "duplicate_effect", Some("in_progress"));
    assert_eq!(misfits(in_turn), ["G3/explored/refusals", "G4/explored/refusals"]);
}

#[test]
fn a_killed_step_may_or_may_not_have_happened_but_not_both() {
    let killed = || story().ask(plain("k"), Does::Succeeds).event(Event::Killed(Worker::FIRST));
    let taken = || killed().refuses(plain("k"), "duplicate_effect", Some("in_progress"));
    assert_eq!(misfits(killed().runs(plain("k"))), FITS);
    assert_eq!(misfits(taken().later(PAST_THE_LEASE).meets_doubt()), FITS);
    assert_eq!(misfits(taken().runs(plain("k"))), ["G4/explored/no-overlap"]);
}

#[test]
fn a_success_that_comes_after_its_resolution_closes_the_key() {
    let slow = story().start(plain("k"), Does::Succeeds);
    let id = slow.last();
    let resolved = slow.later(PAST_THE_LEASE).meets_doubt().resolves("failed");
    let back =
        resolved.event(Event::RemoteAnswered(id)).event(Event::Replied(id, Ok(Default::default())));
    assert_eq!(misfits(back.clone().meets_doubt()), FITS);
    assert_eq!(
        misfits(back.clone().refuses(plain("k"), "duplicate_effect", Some("committed"))),
        FITS
    );
    assert_eq!(misfits(back.runs(plain("k"))), ["G5/explored/late-success"]);
}

#[test]
fn every_rule_has_a_claim_and_an_id_of_its_own() {
    for &rule in Rule::ALL {
        assert!(!rule.claim().is_empty() && Rule::named(rule.id()) == Some(rule), "{rule:?}");
    }
}

#[test]
fn a_call_may_give_up_unrun_only_once_its_lease_has_lapsed() {
    let stalls = |seconds| {
        let story = story().ask(plain("k"), Does::Succeeds);
        let (stalled, unrun) = (story.last(), error(json!({"kind": "not_executed"})));
        story.later(seconds).runs(plain("l")).event(Event::Replied(stalled, unrun))
    };
    assert_eq!(misfits(stalls(PAST_THE_LEASE).runs(plain("k"))), FITS);
    assert_ne!(misfits(stalls(PAST_THE_LEASE - 1)), FITS);
}
