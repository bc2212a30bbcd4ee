use super::{DEADLINE, at};
use crate::Reason;
use crate::rules::effect::{
    Admission, Holder, Settlement, admit, close, end, lapse, refusal, resolve, settle, speaks_for,
};
use crate::store::Effect;
use crate::store::EffectState::{self, Ambiguous, Committed, Executing, Failed, Reserved};

const HOLDER: Holder = Holder { key: "k", action_id: "act_1", attempt: 2 };

fn effect(state: EffectState) -> Effect {
    HOLDER.take(None, state, at(DEADLINE), at(0))
}

#[test]
fn only_a_failure_reopens_a_key() {
    assert_eq!(admit(None, at(0)), Admission::Attempt(1));
    for now in [at(0), at(DEADLINE + 1)] {
        assert_eq!(admit(Some(&effect(Failed)), now), Admission::Attempt(3));
        assert_eq!(admit(Some(&effect(Committed)), now), Admission::Refuse(Reason::Committed));
        assert_eq!(admit(Some(&effect(Ambiguous)), now), Admission::Refuse(Reason::Ambiguous));
    }
}

#[test]
fn a_lease_holds_through_its_last_instant() {
    for held in [Reserved, Executing].map(effect) {
        assert_eq!(admit(Some(&held), at(DEADLINE)), Admission::Refuse(Reason::InProgress));
        assert_eq!(admit(Some(&held), at(DEADLINE + 1)), Admission::Lapsed);
    }
}

#[test]
fn a_refusal_says_why() {
    for (reason, words) in [
        (Reason::Committed, "already been committed"),
        (Reason::InProgress, "still running"),
        (Reason::Ambiguous, "unknown outcome"),
    ] {
        assert!(refusal(reason, "k").message.contains(words), "{reason:?}");
    }
    assert_eq!(HOLDER.lost(Some(&effect(Committed)), at(0)).reason, Reason::Committed);
    assert!(HOLDER.lost(None, at(0)).to_string().contains("attempt 2 no longer holds"));
}

#[test]
fn a_retry_keeps_the_time_of_the_first_attempt() {
    let retry = HOLDER.take(Some(&effect(Failed)), Reserved, at(DEADLINE), at(5));
    assert_eq!((retry.created_at, retry.updated_at), (Some(at(0)), Some(at(5))));
}

#[test]
fn an_ended_effect_has_no_lease() {
    let ended = end(&effect(Executing), Failed, Some("declined".into()), at(5));
    assert_eq!((ended.state, ended.error.as_deref()), (Failed, Some("declined")));
    assert_eq!((ended.lease_expires_at, ended.updated_at), (None, Some(at(5))));
    assert_eq!(lapse(&effect(Executing), at(5)).state, Ambiguous);
}

#[test]
fn only_the_holder_settles_an_effect() {
    use Settlement::{LateSuccess, Record, TooLate};
    let outcomes = [Committed, Failed, Ambiguous];
    for (state, expected) in [
        (Reserved, [LateSuccess, TooLate, Record]),
        (Executing, [Record, Record, Record]),
        (Committed, [LateSuccess, TooLate, TooLate]),
        (Failed, [LateSuccess, TooLate, TooLate]),
        (Ambiguous, [LateSuccess, TooLate, Record]),
    ] {
        let settled = |holder| outcomes.map(|outcome| settle(holder, &effect(state), outcome));
        assert_eq!(settled(HOLDER), expected, "{state}");
        for other in [Holder { attempt: 1, ..HOLDER }, Holder { action_id: "act_2", ..HOLDER }] {
            assert_eq!(settled(other), [LateSuccess, TooLate, TooLate], "{state}");
        }
    }
}

#[test]
fn a_late_success_closes_all_but_a_commit_and_outranks_an_earlier_finding() {
    assert_eq!(close(&effect(Committed), 1, at(5)), None);
    for state in [Reserved, Executing, Failed, Ambiguous] {
        let before = Effect { resolved_by: Some("ana".into()), ..effect(state) };
        let closed = close(&before, 1, at(5)).unwrap();
        assert_eq!((closed.state, closed.attempt, &closed.resolved_by), (Ambiguous, 2, &None));
        assert_eq!(settle(HOLDER, &closed, Ambiguous), Settlement::Agrees);
        assert!(!speaks_for(&before, Failed, &closed) && speaks_for(&before, Committed, &closed));
        assert!(speaks_for(&closed, Failed, &closed));
        assert!(!speaks_for(&closed, Failed, &close(&closed, 2, at(5)).unwrap()));
    }
    let asked = effect(Ambiguous);
    assert!(speaks_for(&asked, Failed, &lapse(&asked, at(5))));
    assert!(!speaks_for(&asked, Committed, &Effect { attempt: 3, ..asked.clone() }));
}

#[test]
fn only_an_ambiguous_effect_is_resolved() {
    for state in [Reserved, Executing, Committed, Failed] {
        assert_eq!(resolve(&effect(state), Failed, "ana", at(5)), None);
    }
    let unknown = Effect { error: Some("timeout".into()), ..effect(Ambiguous) };
    let resolved = resolve(&unknown, Failed, "ana", at(5)).unwrap();
    assert_eq!((resolved.state, resolved.resolved_by.as_deref()), (Failed, Some("ana")));
    assert_eq!(resolved.error.unwrap(), "resolved failed by ana (was: timeout)");
}
