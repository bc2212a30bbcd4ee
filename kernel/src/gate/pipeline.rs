//! What happens between a call's transactions: identity, providers, hooks and the executor.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::admit::{Admit, Stop};
use super::call::{Hook, Subject, Terms};
use super::checks::{Progress, Proposal, Provided, Question, Scope, object_aloud};
use super::settle::{Ending, Permit, Settled};
use super::trail::Trail;
use super::{Call, Executed, Finding, Gate, Resolution, delegation, limits, operator, suspension};
use crate::document::Object;
use crate::identity::IdentityContext;
use crate::policy::{CHANGE_ACTION, CHANGE_PREFIX};
use crate::rules::{approval, derived, effect};
use crate::run::Run;
use crate::store::{Effect, Wanted};
use crate::writer::{Mode, Needs, View};
use crate::{Action, BoxError, Decision, Error, EventKind, Principal, Reason, Refusal, Suspended};

/// The first and the longest pause between looks at a request that a call waits for.
const POLL: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(500));

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Caller,
    /// The only flow that may use the change action and its keys.
    PolicyChange,
}

pub fn check_key(key: &str, origin: Origin) -> Result<(), Error> {
    if origin == Origin::Caller && key.starts_with(CHANGE_PREFIX) {
        return Err(Error::invalid(format!(
            "effect keys that start `{CHANGE_PREFIX}` are reserved"
        )));
    }
    limits::key("effect key", key)
}

impl Gate {
    pub(super) async fn perform<T: Serialize, F: Future<Output = Result<T, BoxError>>>(
        &self,
        call: Call,
        origin: Origin,
        executor: impl FnOnce(Arc<Action>) -> F,
    ) -> Result<Executed<T>, Error> {
        let (proposal, mut terms) = self.propose(call, origin).await?;
        let mut admitted = self.admit(&proposal, &mut terms).await;
        if let (Err(Error::ApprovalRequired { id, .. }), Some(notify)) = (&admitted, &terms.notify)
            && ask(notify, id.clone()).await.is_ok()
        {
            terms.approval = Some(id.clone());
            self.wait_for_answer(id.clone()).await?;
            admitted = self.admit(&proposal, &mut terms).await;
        }
        let eager_hook = terms.reconcile.filter(|_| terms.eager);
        self.run(proposal, admitted?, eager_hook, executor).await
    }

    /// Builds the action and its key, and checks what needs no store.
    async fn propose(&self, call: Call, origin: Origin) -> Result<(Arc<Proposal>, Terms), Error> {
        let Call { subject, principal, headers, resource, effect_key, terms } = call;
        let config = &self.config;
        let (action, template) = match subject {
            Subject::Built(action) => (action, None),
            Subject::Named { name, arguments } => {
                let principal = self.identify(&name, principal, headers).await?;
                let Value::Object(arguments) = arguments else {
                    return Err(Error::invalid("the arguments are not a JSON object"));
                };
                let entry = config.policy.entry(&name);
                let resource = match (resource, entry.and_then(|entry| entry.resource.as_ref())) {
                    (None, Some(template)) => {
                        Some(template.resource(&arguments).map_err(Error::invalid)?)
                    }
                    (given, _) => given,
                };
                let template = entry.and_then(|entry| entry.effect.as_ref());
                (Action::new(name, arguments, principal, resource, &config.environment), template)
            }
        };
        let hash = action.hash().map_err(Error::invalid)?;
        config.check_environment(&action)?;
        if origin == Origin::Caller && action.name == CHANGE_ACTION {
            return Err(Error::invalid(format!(
                "only a policy proposal may use `{CHANGE_ACTION}`"
            )));
        }
        limits::key("action id", &action.id)?;
        limits::key("agent", &action.principal.agent)?;
        terms.task.iter().try_for_each(|task| limits::key("task", task))?;
        terms.approval.iter().try_for_each(|id| limits::key("approval id", id))?;
        if let Some(hop) = &terms.hop {
            config.policy.authority().ok_or_else(delegation::no_authority)?;
            limits::key("hop", hop)?;
        }
        let lease = terms.lease.unwrap_or(config.lease);
        limits::positive("lease", lease)?;
        if terms.eager && terms.reconcile.is_none() {
            return Err(Error::invalid("eager reconciliation needs a reconcile hook"));
        }

        let (task, hop) = (terms.task.clone(), terms.hop.clone());
        let action = Arc::new(action);
        let mut proposal =
            Proposal { config: config.clone(), action, hash, key: effect_key, task, hop, lease };
        if let (None, Some(template)) = (&proposal.key, template) {
            match template
                .effect_key(&proposal.action.arguments, proposal.action.resource.as_deref())
            {
                Ok(key) => proposal.key = Some(key),
                Err(why) => {
                    return self.refuse_key(proposal, template.to_string(), why.to_string()).await;
                }
            }
        }
        proposal.key.iter().try_for_each(|key| check_key(key, origin))?;
        if let Some(entry) = proposal.entry() {
            let skipped = entry.skipped_rules(&proposal.action.arguments, proposal.ruling().reason);
            skipped.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        Ok((Arc::new(proposal), terms))
    }

    async fn identify(
        &self,
        name: &str,
        claimed: Option<Principal>,
        headers: Vec<(String, String)>,
    ) -> Result<Principal, Error> {
        let principal = match &self.identity {
            None => claimed,
            Some(provider) => {
                let context =
                    IdentityContext { headers, ..IdentityContext::new(name, self.environment()) };
                // Where grants depend on who calls, a caller's own word cannot stand in for a credential.
                let fallback = claimed.filter(|_| self.config.policy.authority().is_none());
                provider.resolve(&context).await?.or(fallback)
            }
        };
        principal
            .ok_or_else(|| Refusal::new(Reason::NoPrincipal, "the call has no principal").into())
    }

    async fn refuse_key<T>(
        &self,
        proposal: Proposal,
        template: String,
        why: String,
    ) -> Result<T, Error> {
        let judge = move |view: &mut View<'_>| {
            let mut trail = proposal.trail(view);
            let (refusal, data) = object_aloud(Reason::EffectKey, why.as_str());
            trail.propose();
            trail.overrule(refusal.reason);
            trail.deny(view, refusal, data.text("effect", &template))
        };
        Err(self.writer().ask(Mode::Write, Needs::default(), judge).await?)
    }

    /// Judges the call until it has nothing left to ask. A reconcile hook that is asked is taken
    /// out of `terms`.
    async fn admit(&self, proposal: &Arc<Proposal>, terms: &mut Terms) -> Result<Permit, Error> {
        fn unasked<T>(has_provider: bool) -> Provided<T> {
            if has_provider { Provided::NotAsked } else { Provided::NoProvider }
        }
        let has_precondition =
            terms.precondition.is_some() && proposal.ruling().decision == Decision::Approve;
        let mut progress = Progress {
            approval: terms.approval.clone(),
            scope: unasked(terms.scope.is_some()),
            precondition: unasked(has_precondition),
            may_reconcile: terms.reconcile.is_some(),
            reconciled: false,
        };
        let mut charges = proposal.likely_charges(self.clock.now());
        let mut has_looked = false;
        loop {
            // Providers come after some checks. Those are first made on a read, which takes no lock.
            let has_questions = matches!(progress.scope, Provided::NotAsked)
                || matches!(progress.precondition, Provided::NotAsked);
            let mode = if has_questions && !has_looked { Mode::Read } else { Mode::Write };
            let charged = if mode == Mode::Write { charges } else { Vec::new() };
            let needs = proposal.needs(progress.approval.as_ref(), charged);
            let (judged, known, inbox) =
                (proposal.clone(), progress.clone(), self.writer().inbox().clone());
            let judge = move |view: &mut View<'_>| {
                let mut admit = Admit::new(&judged, &known, view);
                let step = if judged.config.observes() { admit.observe() } else { admit.enforce() };
                (step, admit.charges)
            };
            let finish = move |(step, charges): (Result<_, Stop>, _), _: &mut _| {
                let is_real = mode == Mode::Write;
                (step.map(|running| is_real.then(|| Permit::new(inbox, running))), charges)
            };
            let step;
            (step, charges) = self.writer().ask_then(mode, needs, judge, finish).await?;
            has_looked = false;
            match (step, &terms.scope, &terms.precondition) {
                (Ok(Some(permit)), ..) => return Ok(permit),
                (Err(Stop::Ask(Question::Scope)), Some(provider), _) => {
                    let answer = ask(provider, proposal.action.clone()).await;
                    progress.scope = Provided::Answer(Scope::judge(answer, &proposal.action));
                }
                (Err(Stop::Ask(Question::Precondition)), _, Some(provider)) => {
                    let answer = ask(provider, proposal.action.clone()).await;
                    progress.precondition =
                        Provided::Answer(answer.and_then(|it| derived::fingerprint(&it)));
                }
                (Err(Stop::End(error)), ..) if mode == Mode::Write => return Err(error),
                (Err(Stop::Reconcile(asked)), ..) if mode == Mode::Write => {
                    (progress.may_reconcile, progress.reconciled) = (false, true);
                    if let Some(hook) = terms.reconcile.take()
                        && self.reconcile(proposal, &hook, *asked).await?
                    {
                        progress.scope = unasked(terms.scope.is_some());
                        progress.precondition = unasked(has_precondition);
                    }
                }
                _ => has_looked = true,
            }
        }
    }

    /// Asks the hook about an ambiguous attempt, and says whether that resolved it.
    async fn reconcile(
        &self,
        proposal: &Arc<Proposal>,
        hook: &Hook<String, Finding>,
        asked: Effect,
    ) -> Result<bool, Error> {
        let answer = ask(hook, asked.key.clone()).await;
        let (outcome, resolution) = match answer {
            Ok(Finding::Committed) => ("committed", Some(Resolution::Committed)),
            Ok(Finding::NotExecuted) => ("not_executed", Some(Resolution::Failed)),
            Ok(Finding::Unknown) | Err(_) => ("unknown", None),
        };
        let wanted = operator::rows_to_resolve(&asked.key);
        let proposal = proposal.clone();
        let judge = move |view: &mut View<'_>| {
            let mut data = Object::new().text("outcome", outcome);
            if let Err(error) = &answer {
                data = data.text("reason", "raised").text("error", error);
            }
            let mut trail = proposal.trail(view);
            trail.emit(EventKind::ReconciliationResolved, data);
            trail.flush(view);
            let by = limits::error_text(format_args!("reconcile:{}", proposal.action.name));
            view.effect(&asked.key).zip(resolution).is_some_and(|(found, resolution)| {
                effect::speaks_for(&asked, resolution.state(), &found)
                    && operator::resolve(view, &found, resolution, &by, Some(&proposal.action.id))
                        .is_some()
            })
        };
        Ok(self.writer().ask(Mode::Write, wanted, judge).await?)
    }

    async fn wait_for_answer(&self, id: String) -> Result<(), Error> {
        let mut pause = POLL.0;
        loop {
            let (wanted, id) =
                (Wanted { approvals: vec![id.clone()], ..Wanted::default() }, id.clone());
            let is_open = move |view: &mut View<'_>| {
                view.approval(&id).is_some_and(|row| approval::answerable(&row, view.now).is_ok())
            };
            if !self.writer().ask(Mode::Read, wanted, is_open).await? {
                return Ok(());
            }
            tokio::time::sleep(pause).await;
            pause = POLL.1.min(pause * 2);
        }
    }

    /// Runs the executor and settles what it reports.
    pub(super) async fn run<T: Serialize, F: Future<Output = Result<T, BoxError>>>(
        &self,
        proposal: Arc<Proposal>,
        mut permit: Permit,
        eager_hook: Option<Hook<String, Finding>>,
        executor: impl FnOnce(Arc<Action>) -> F,
    ) -> Result<Executed<T>, Error> {
        let running = permit.start();
        let key = proposal.key.as_deref().filter(|_| running.holds_key);
        let token = key.map(|key| derived::token(key, running.receipt.attempt));
        let run = if running.is_resumed { Run::resumed(token) } else { Run::new(token) };
        let error = match caught(run.scope(async { executor(proposal.action.clone()).await })).await
        {
            Ok(Ok(value)) => {
                let settled =
                    permit.settle(Ending::Committed(serde_json::to_string(&value).ok())).await?;
                return settled
                    .refusal
                    .map_or(Ok(Executed { value, receipt: settled.receipt }), Err);
            }
            Ok(Err(error)) => error,
            Err(panic) => {
                let _ = permit.settle(Ending::Ambiguous("the executor panicked".to_owned())).await;
                resume_unwind(panic)
            }
        };
        if run.nothing_happened(&*error) {
            let settled = permit.settle(Ending::Failed(limits::error_text(&error))).await?;
            return Err(settled.refusal.unwrap_or(Error::Failed(error)));
        }
        let (error, settled) = match error.downcast::<Suspended>() {
            Ok(signal) => match self.suspend(proposal.clone(), permit, &signal).await? {
                Ok(()) => return Err(Error::Suspended(*signal)),
                Err(refused) => (refused.0.into(), refused.1),
            },
            Err(error) => {
                let settled = permit.settle(Ending::Ambiguous(limits::error_text(&error))).await?;
                (error, settled)
            }
        };
        if let (Some(hook), Some(key), None) = (eager_hook, key, settled.refusal) {
            let wanted = Wanted { effects: vec![key.to_owned()], ..Wanted::default() };
            let key = key.to_owned();
            let announce = move |view: &mut View<'_>| {
                let mut trail = Trail::resume(settled.receipt.clone(), view.now);
                let data = Object::new().text("effect_key", &key).text("trigger", "eager");
                let asked = view.effect(&key).filter(|it| it.attempt == settled.receipt.attempt)?;
                trail.emit(EventKind::ReconciliationStarted, data);
                trail.flush(view);
                Some(asked)
            };
            // If the store fails here the effect stays ambiguous, which is what the caller is told.
            if let Ok(Some(asked)) = self.writer().ask(Mode::Write, wanted, announce).await {
                let _ = self.reconcile(&proposal, &hook, asked).await;
            }
        }
        Err(Error::Ambiguous(error))
    }

    /// Stores the suspension. If it is refused, gives the reason and the attempt's settlement.
    async fn suspend(
        &self,
        proposal: Arc<Proposal>,
        permit: Permit,
        signal: &Suspended,
    ) -> Result<Result<(), Box<(Error, Settled)>>, Error> {
        let (running, value) = (permit.release(), signal.continuation().to_owned());
        let mut needs = proposal.needs(None, Vec::new());
        needs.rows.continuation_values.extend(limits::continuation(&value).map(|()| value.clone()));
        let judge =
            move |view: &mut View<'_>| suspension::suspend(view, &proposal, &running, &value);
        Ok(self.writer().inbox().settle(needs, judge, |stored, _| stored).await?)
    }
}

/// Asks a hook. A panic in it is one more way to fail.
async fn ask<I, O>(hook: &Hook<I, O>, input: I) -> Result<O, String> {
    match caught(async { hook(input).await }).await {
        Ok(answer) => answer.map_err(limits::error_text),
        Err(_) => Err("it panicked".to_owned()),
    }
}

async fn caught<T>(future: impl Future<Output = T>) -> std::thread::Result<T> {
    let mut future = pin!(future);
    std::future::poll_fn(|context| {
        match catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(context))) {
            Ok(poll) => poll.map(Ok),
            Err(panic) => Poll::Ready(Err(panic)),
        }
    })
    .await
}
