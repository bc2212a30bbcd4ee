//! Who may attempt an effect next.
//!
//! A key reopens only on proof that nothing happened. A lapsed lease is no proof: its holder may
//! have acted and then died.

use jiff::Timestamp;

use crate::store::{Effect, EffectState};
use crate::{Error, Reason, Refusal};

/// The answer to a caller that wants a key.
#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    /// The caller may have this attempt.
    Attempt(u32),
    Refuse(Reason),
    /// The holder's lease has lapsed: store [`lapse`], and refuse as ambiguous.
    Lapsed,
}

pub fn admit(effect: Option<&Effect>, now: Timestamp) -> Admission {
    let Some(effect) = effect else { return Admission::Attempt(1) };
    match effect.state {
        EffectState::Failed => Admission::Attempt(effect.attempt.saturating_add(1)),
        EffectState::Committed => Admission::Refuse(Reason::Committed),
        EffectState::Ambiguous => Admission::Refuse(Reason::Ambiguous),
        _ if effect.is_held(now) => Admission::Refuse(Reason::InProgress),
        EffectState::Reserved | EffectState::Executing => Admission::Lapsed,
    }
}

/// Why a key is not to be had, in words.
pub fn refusal(reason: Reason, key: &str) -> Refusal {
    let why = match reason {
        Reason::Committed => "has already been committed",
        Reason::InProgress => "is held by an attempt that is still running",
        _ => "has an unknown outcome; find out what happened, then resolve it",
    };
    Refusal::new(reason, format!("the effect {key:?} {why}"))
}

/// One attempt's claim on a key.
#[derive(Clone, Copy, Debug)]
pub struct Holder<'a> {
    pub key: &'a str,
    pub action_id: &'a str,
    /// A retry may reuse an action id, so the id alone does not tell attempts apart.
    pub attempt: u32,
}

impl Holder<'_> {
    pub fn owns(&self, effect: &Effect) -> bool {
        effect.action_id == self.action_id && effect.attempt == self.attempt
    }

    /// The record of this attempt, which replaces `previous`.
    pub fn take(
        &self,
        previous: Option<&Effect>,
        state: EffectState,
        until: Timestamp,
        now: Timestamp,
    ) -> Effect {
        Effect {
            key: self.key.to_owned(),
            state,
            action_id: self.action_id.to_owned(),
            attempt: self.attempt,
            lease_expires_at: Some(until),
            result_json: None,
            error: None,
            created_at: previous.and_then(|effect| effect.created_at).or(Some(now)),
            updated_at: Some(now),
            resolved_by: None,
        }
    }

    /// Why this attempt may not write to a record.
    pub fn lost(&self, effect: Option<&Effect>, now: Timestamp) -> Error {
        match effect.map(|effect| admit(Some(effect), now)) {
            Some(Admission::Refuse(reason)) => refusal(reason, self.key).into(),
            _ => Error::InvalidArgument(format!(
                "attempt {} no longer holds the effect {:?}",
                self.attempt, self.key
            )),
        }
    }
}

/// The record once it is no longer held.
pub fn end(effect: &Effect, state: EffectState, error: Option<String>, now: Timestamp) -> Effect {
    Effect { state, error, lease_expires_at: None, updated_at: Some(now), ..effect.clone() }
}

pub fn lapse(effect: &Effect, now: Timestamp) -> Effect {
    let error = "lease expired: no outcome was reported in time".to_owned();
    end(effect, EffectState::Ambiguous, Some(error), now)
}

/// What becomes of an outcome that an attempt reports.
#[derive(Debug, PartialEq, Eq)]
pub enum Settlement {
    Record,
    /// Someone declared this attempt failed, and now it reports success. They cannot both be
    /// right, so the key closes again.
    Contradicts,
    TooLate,
}

/// The lease is not consulted: a late outcome stands if nobody has noticed the lapse.
pub fn settle(holder: Holder<'_>, effect: &Effect, outcome: EffectState) -> Settlement {
    use EffectState::{Ambiguous, Committed, Executing, Failed, Reserved};
    match (effect.state, outcome) {
        _ if !holder.owns(effect) => Settlement::TooLate,
        (Executing, _) | (Reserved | Ambiguous, Ambiguous) => Settlement::Record,
        (Failed, Committed) => Settlement::Contradicts,
        _ => Settlement::TooLate,
    }
}

/// The record once someone has said what happened. Only an ambiguous effect can be resolved.
pub fn resolve(effect: &Effect, state: EffectState, by: &str, now: Timestamp) -> Option<Effect> {
    (effect.state == EffectState::Ambiguous).then(|| {
        let was = effect.error.as_ref().map(|error| format!(" (was: {error})")).unwrap_or_default();
        let error = format!("resolved {state} by {by}{was}");
        Effect { resolved_by: Some(by.to_owned()), ..end(effect, state, Some(error), now) }
    })
}
