//! From a call to an action with a key: all that can be checked before the store is asked.

use std::sync::Arc;

use serde_json::Value;

use super::call::{Subject, Terms};
use super::checks::{Proposal, object_aloud};
use super::{Call, Gate, delegation, limits};
use crate::identity::IdentityContext;
use crate::policy::{CHANGE_ACTION, CHANGE_PREFIX};
use crate::writer::{Mode, Needs, View};
use crate::{Action, Digest, Error, Principal, Reason, Refusal, document, time};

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
    /// Builds the action and its key, and checks what needs no store.
    pub(super) async fn propose(
        &self,
        call: Call,
        origin: Origin,
    ) -> Result<(Arc<Proposal>, Terms), Error> {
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
        let canonical = action.canonical().map_err(Error::invalid)?;
        let hash = Digest::of(&canonical);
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
        if terms.hop.is_some() {
            config.policy.authority().ok_or_else(delegation::no_authority)?;
        }
        let lease = terms.lease.unwrap_or(config.lease);
        limits::positive("lease", lease)?;
        if terms.eager && terms.reconcile.is_none() {
            return Err(Error::invalid("eager reconciliation needs a reconcile hook"));
        }

        let (task, hop) = (terms.task.clone(), terms.hop.as_deref().map(limits::hop));
        let action = Arc::new(action);
        let mut proposal =
            Proposal { config: config.clone(), action, hash, key: effect_key, task, hop, lease };
        let bytes =
            canonical.len() + document::principal(&proposal.action.principal, time::millis).len();
        if bytes > limits::MOST_ACTION_BYTES {
            return self.refuse_size(proposal, bytes).await;
        }
        if let (None, Some(template)) = (&proposal.key, template) {
            match template
                .effect_key(&proposal.action.arguments, proposal.action.resource.as_deref())
            {
                Ok(key) => proposal.key = Some(key),
                Err(why) => {
                    let (why, template) = (why.to_string(), Some(template.to_string()));
                    return self.refuse(proposal, Reason::EffectKey, why, template).await;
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

    async fn refuse_size<T>(&self, proposal: Proposal, bytes: usize) -> Result<T, Error> {
        let action = Arc::new(limits::stand_in(&proposal.action, proposal.hash, bytes));
        let hash = action.hash().map_err(Error::invalid)?;
        let why = format!(
            "the action takes {bytes} bytes as JSON, and the limit is {} MiB; \
             pass a reference to the data, or its hash",
            limits::MOST_ACTION_BYTES >> 20
        );
        let proposal = Proposal { action, hash, key: None, ..proposal };
        self.refuse(proposal, Reason::ActionTooLarge, why, None).await
    }

    /// Denies a call that cannot be judged. `template` is its key's, if that is the cause.
    async fn refuse<T>(
        &self,
        proposal: Proposal,
        reason: Reason,
        why: String,
        template: Option<String>,
    ) -> Result<T, Error> {
        let judge = move |view: &mut View<'_>| {
            let mut trail = proposal.trail(view);
            let (refusal, data) = object_aloud(reason, why.as_str());
            trail.propose();
            trail.overrule(refusal.reason);
            trail.deny(view, refusal, data.optional("effect", template.as_deref()))
        };
        Err(self.writer().ask(Mode::Write, Needs::default(), judge).await?)
    }
}
