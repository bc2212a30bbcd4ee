//! What people do to a store: answer requests and resolve effects. Neither needs a policy.

use std::sync::Arc;

use super::{limits, trail};
use crate::document::Object;
use crate::rules::approval;
use crate::rules::effect::{self, Admission};
use crate::store::{Approval, ApprovalStatus, Effect, EffectState, Store, Wanted};
use crate::writer::{Mode, SKEW_THRESHOLD, View, Writer};
use crate::{Clock, Error, Event, EventKind, Principal, Reason, Records, Refusal};

/// One person's yes or no.
#[derive(Clone, Debug)]
#[must_use]
pub struct Answer {
    yes: bool,
    name: String,
    verified: Option<Principal>,
}

impl Answer {
    /// A yes, recorded under this name.
    pub fn grant(name: impl Into<String>) -> Self {
        Self { yes: true, name: name.into(), verified: None }
    }

    /// A no, recorded under this name. One ends the request.
    pub fn deny(name: impl Into<String>) -> Self {
        Self { yes: false, ..Self::grant(name) }
    }

    /// The principal behind the answer, whose credential the caller has checked. Only verified
    /// answers hold roles, or count towards a threshold above one.
    pub fn verified(self, principal: Principal) -> Self {
        Self { verified: Some(principal), ..self }
    }
}

/// What really became of an ambiguous effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    /// It happened: the key stays closed.
    Committed,
    /// It did not: the key reopens and its charges are released.
    Failed,
}

impl Resolution {
    pub(super) fn state(self) -> EffectState {
        match self {
            Self::Committed => EffectState::Committed,
            Self::Failed => EffectState::Failed,
        }
    }
}

/// Answers requests and resolves effects. Clones share one writer.
#[derive(Clone)]
pub struct Operator {
    pub(super) writer: Arc<Writer>,
    records: Records,
    roles_claim: Arc<str>,
}

impl Operator {
    /// An operator with no gate. A gate has its own: [`Gate::operator`](crate::Gate::operator).
    pub fn new(store: Arc<dyn Store>, clock: Arc<dyn Clock>) -> Result<Self, Error> {
        let writer = Writer::start(store.clone(), clock, SKEW_THRESHOLD)?;
        Ok(Self::with_writer(store, writer))
    }

    pub(super) fn with_writer(store: Arc<dyn Store>, writer: Writer) -> Self {
        Self { writer: Arc::new(writer), records: Records::new(store), roles_claim: "roles".into() }
    }

    /// Names the claim that lists a verified approver's roles. By default `roles`.
    #[must_use]
    pub fn roles_claim(self, claim: impl Into<String>) -> Self {
        Self { roles_claim: claim.into().into(), ..self }
    }

    /// The store's rows.
    pub fn records(&self) -> &Records {
        &self.records
    }

    /// Answers a request, and returns it as it then stands: still pending if it needs more yeses.
    pub async fn answer(&self, id: &str, answer: Answer) -> Result<Approval, Error> {
        limits::key("approval id", id)?;
        limits::name("approver", &answer.name)?;
        answer.verified.iter().try_for_each(Principal::validate).map_err(Error::invalid)?;
        let (id, claim) = (id.to_owned(), self.roles_claim.clone());
        let wanted = Wanted { approvals: vec![id.clone()], ..Wanted::default() };
        self.writer.ask(Mode::Write, wanted, move |view| record(view, &id, &answer, &claim)).await?
    }

    /// Says what became of an effect that is ambiguous, or whose lease has lapsed, and returns it as
    /// it then stands.
    ///
    /// It applies to whichever attempt is ambiguous by now. Where someone else may resolve the key
    /// too, use [`resolve_attempt`](Self::resolve_attempt).
    pub async fn resolve(
        &self,
        key: &str,
        resolution: Resolution,
        by: &str,
    ) -> Result<Effect, Error> {
        self.resolve_if(key, None, resolution, by, None).await
    }

    /// As [`resolve`](Self::resolve), for the [`Effect::attempt`] that was looked into. If the key
    /// is at another attempt, nothing changes and the error is [`Error::InvalidArgument`].
    pub async fn resolve_attempt(
        &self,
        key: &str,
        attempt: u32,
        resolution: Resolution,
        by: &str,
    ) -> Result<Effect, Error> {
        self.resolve_if(key, Some(attempt), resolution, by, None).await
    }

    /// Either of the two above, with a reason of up to 2,048 bytes for the `EFFECT_RESOLVED` event.
    pub async fn resolve_because(
        &self,
        key: &str,
        attempt: Option<u32>,
        resolution: Resolution,
        by: &str,
        reason: &str,
    ) -> Result<Effect, Error> {
        limits::key("reason", reason)?;
        self.resolve_if(key, attempt, resolution, by, Some(reason.to_owned())).await
    }

    async fn resolve_if(
        &self,
        key: &str,
        attempt: Option<u32>,
        resolution: Resolution,
        by: &str,
        reason: Option<String>,
    ) -> Result<Effect, Error> {
        limits::key("effect key", key)?;
        limits::name("resolver", by)?;
        let (key, by) = (key.to_owned(), by.to_owned());
        let wanted = rows_to_resolve(&key);
        let judge = move |view: &mut View<'_>| {
            let found = view.effect(&key);
            let found =
                found.ok_or_else(|| Error::invalid(format!("no effect has the key {key:?}")))?;
            if let Some(meant) = attempt.filter(|meant| *meant != found.attempt) {
                return Err(Error::invalid(format!(
                    "the effect {key:?} is at attempt {}, not {meant}; \
                     find out what became of that attempt before resolving it",
                    found.attempt
                )));
            }
            let found = match effect::admit(Some(&found), view.now) {
                Admission::Lapsed => effect::lapse(&found, view.now),
                _ => found,
            };
            let source = Source::Person { reason: reason.as_deref() };
            resolve(view, &found, resolution, &by, source).ok_or_else(|| {
                let state = found.state;
                Error::invalid(format!(
                    "the effect {key:?} is {state}; only an ambiguous one can be resolved, or one \
                     whose lease has lapsed"
                ))
            })
        };
        self.writer.ask(Mode::Write, wanted, judge).await?
    }
}

impl std::fmt::Debug for Operator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Operator").finish_non_exhaustive()
    }
}

fn record(view: &mut View<'_>, id: &str, answer: &Answer, claim: &str) -> Result<Approval, Error> {
    let now = view.now;
    if answer.verified.as_ref().is_some_and(|who| who.is_expired(now)) {
        return Err(Refusal::new(
            Reason::PrincipalExpired,
            "the approver's credential has expired",
        )
        .into());
    }
    let mut row =
        view.approval(id).ok_or_else(|| approval::refusal(Reason::ApprovalUnknown, id))?;
    if let Err(reason) = approval::answerable(&row, now) {
        if row.status == ApprovalStatus::Pending {
            view.put_approval(approval::expire(&row));
        }
        return Err(approval::refusal(reason, id).into());
    }
    if let Some(who) = &answer.verified {
        approval::add_voice(&mut row, who, claim, now);
    }
    if !answer.yes || approval::is_complete(&row) {
        let data = Object::new().text("approver", &answer.name);
        row.approver = Some(answer.name.clone());
        let event = if answer.yes {
            (row.status, row.granted_at) = (ApprovalStatus::Granted, Some(now));
            trail::event(
                now,
                EventKind::ApprovalGranted,
                data.text("action_hash", &row.action_hash),
            )
        } else {
            row.status = ApprovalStatus::Denied;
            trail::event(now, EventKind::ApprovalDenied, data)
        };
        let action_id = row.action().map(|action| action.id);
        view.emit(Event { action_id, approval_id: Some(row.id.clone()), ..event });
    }
    view.put_approval(row.clone());
    Ok(row)
}

/// What [`resolve`] looks at.
pub(super) fn rows_to_resolve(key: &str) -> Wanted {
    Wanted { effects: vec![key.to_owned()], ledger: vec![key.to_owned()], ..Wanted::default() }
}

/// Where a resolution comes from.
pub(super) enum Source<'a> {
    Person { reason: Option<&'a str> },
    Hook { action_id: &'a str },
}

/// Resolves an effect if it is ambiguous.
pub(super) fn resolve(
    view: &mut View<'_>,
    found: &Effect,
    resolution: Resolution,
    by: &str,
    source: Source<'_>,
) -> Option<Effect> {
    let state = resolution.state();
    let resolved = effect::resolve(found, state, by, view.now)?;
    if state == EffectState::Failed {
        // Late successes may have restored the charges of earlier attempts.
        view.release_all(&found.key);
    }
    let (kind, action_id, reason) = match source {
        Source::Person { reason } => ("human", &*found.action_id, reason),
        Source::Hook { action_id } => ("reconcile", action_id, None),
    };
    let data = Object::new()
        .text("state", state.as_str())
        .text("resolver", by)
        .text("resolved_by", kind)
        .optional("reason", reason);
    view.emit(Event {
        action_id: Some(action_id.to_owned()),
        effect_key: Some(found.key.clone()),
        ..trail::event(view.now, EventKind::EffectResolved, data)
    });
    view.put_effect(resolved.clone());
    Some(resolved)
}
