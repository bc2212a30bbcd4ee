//! Each operation of the protocol, as a call of the kernel's public API.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use ctrlrun_kernel::identity::{IdentityProvider, JwtIdentity, Keys, Revocations};
use ctrlrun_kernel::internal::derived;
use ctrlrun_kernel::{self as kernel, Clock, Error, Finding, Gate, Grant, Policy, block_on};
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::Parts;
use super::error_reply::ErrorReply;
use super::hooks::{Hooks, principal, provider};
use super::http::Http;
use ctrlrun_harness::internal::lock;
use ctrlrun_model::internal::protocol::{
    Call, Capability, Entry, Hello, Hook, Identity, Kind, Op, Open,
};
use ctrlrun_model::internal::protocol::{PolicyFiles, Problem, Request, Resolution, VERSION};

type Served<T = Value> = Result<T, ErrorReply>;

pub struct Driver<'a> {
    parts: &'a dyn Parts,
    hooks: Arc<Hooks>,
    /// Kept for its pool of connections.
    stores: kernel::store::Options,
    /// The last store and its URL. A store holds only connections, so it can serve the next gate.
    store: Option<(String, Arc<dyn kernel::store::Store>)>,
    policies: HashMap<PolicyFiles, Policy>,
    gate: Option<Gate>,
    has_identity: bool,
    http: Http,
}

impl<'a> Driver<'a> {
    pub fn new(parts: &'a dyn Parts) -> Self {
        let (hooks, stores, policies, http) = Default::default();
        Self { parts, hooks, stores, store: None, policies, gate: None, has_identity: false, http }
    }

    pub fn serve(&mut self, Request { id, now, step, op }: Request) -> Served {
        {
            let mut serving = lock(&self.hooks.0);
            (serving.id, serving.now, serving.step) = (id, now, step);
        }
        match op {
            Op::Hello { .. } => {
                let has = |it: &Capability| !self.parts.lacks().contains(&it.to_string().as_str());
                // The console calls the kernel as the library does, once it has verified a token.
                let declared = Capability::FEATURES.into_iter().chain([Capability::OneAnswerPath]);
                Ok(json!(Hello {
                    protocol: VERSION,
                    name: "ctrlrun-kernel".into(),
                    version: env!("CARGO_PKG_VERSION").into(),
                    capabilities: declared.filter(has).collect(),
                }))
            }
            Op::Open(open) => self.open(&open).map(|()| json!({})),
            Op::Token { effect_key: Some(key), attempt } => {
                let attempt = attempt.and_then(|it| it.try_into().ok()).unwrap_or_default();
                Ok(json!({"token": derived::token(&key, attempt)}))
            }
            Op::Token { .. } => {
                let token = kernel::idempotency_token()
                    .map_err(|why| Problem::new(Kind::InvalidArgument, why))?;
                Ok(json!({"token": token}))
            }
            op => {
                let gate = self
                    .gate
                    .clone()
                    .ok_or_else(|| Problem::new(Kind::Fault, "nothing is open"))?;
                let served = block_on(self.on_gate(&gate, op));
                match self.http.take_unsupported() {
                    Some(why) => Err(Problem::new(Kind::Unsupported, why).into()),
                    None => served,
                }
            }
        }
    }

    fn policy(&mut self, files: &PolicyFiles) -> Served<Policy> {
        if let Some(policy) = self.policies.get(files) {
            return Ok(policy.clone());
        }
        let policy = Policy::from_path(&files.policy)
            .and_then(|policy| files.authority.iter().try_fold(policy, Policy::with_authority_path))
            .map_err(|why| Problem::new(Kind::PolicyError, why))?;
        self.policies.insert(files.clone(), policy.clone());
        Ok(policy)
    }

    fn open(&mut self, open: &Open) -> Served<()> {
        (self.gate, self.http) = (None, Http::default());
        {
            let mut serving = lock(&self.hooks.0);
            serving.remote.clone_from(&open.remote);
            serving.clock_offset = SignedDuration::from_micros(open.clock_offset_us);
        }
        let policy = self.policy(&open.files)?;
        let store = match self.store.take() {
            Some((url, store)) if url == open.store => store,
            _ => self.stores.open(&open.store).map_err(Error::from)?,
        };
        self.store = Some((open.store.clone(), Arc::clone(&store)));
        let store = self.parts.store(store);
        let clock = self.parts.clock(self.hooks.clone());
        let lease = Duration::from_secs(open.lease_seconds.into());
        let mut gate = Gate::builder(policy, store)
            .clock(Arc::clone(&clock))
            .environment(&open.environment)
            .lease(lease)
            .suspend_timeout(lease)
            .approval_ttl(Duration::from_secs(open.approval_ttl_seconds.into()))
            .require_approved_policy(open.require_approved_policy);
        if open.approver_identity {
            gate = gate.approver_identity("roles");
        }
        if let Some(identity) = &open.identity {
            gate = gate.identity(self.identity(identity, clock)?);
        }
        (self.gate, self.has_identity) = (Some(gate.build()?), open.identity.is_some());
        Ok(())
    }

    fn identity(
        &self,
        identity: &Identity,
        clock: Arc<dyn Clock>,
    ) -> Result<Arc<dyn IdentityProvider>, Error> {
        let Identity::Jwt(jwt) = identity else { return Ok(self.hooks.clone()) };
        let tokens =
            JwtIdentity::new(Keys::secret(&jwt.secret)?, &["HS256"], &jwt.issuer, &jwt.audience)?
                .with_agent_claim(&jwt.agent_claim)
                .with_revocations(Revocations::file(&jwt.feed, &jwt.feed_issuers))
                .with_clock(clock);
        Ok(Arc::new(jwt.user_claim.iter().fold(tokens, JwtIdentity::with_user_claim)))
    }

    async fn on_gate(&mut self, gate: &Gate, op: Op) -> Served {
        let hooks = Arc::clone(&self.hooks);
        match op {
            Op::Call(call) => {
                let (call, http) = (self.call(gate, *call), &mut self.http);
                gate.call(call, |action| async move { hooks.execute(&action, http).await }).await?;
            }
            Op::Resume { continuation } => {
                let http = &mut self.http;
                gate.resume(
                    &continuation,
                    |action| async move { hooks.execute(&action, http).await },
                )
                .await?;
            }
            Op::Answer(it) => {
                let answer = if it.grant {
                    kernel::Answer::grant(it.name)
                } else {
                    kernel::Answer::deny(it.name)
                };
                let answer =
                    it.verified.iter().map(principal).fold(answer, kernel::Answer::verified);
                gate.operator().answer(&it.approval, answer).await?;
            }
            Op::Resolve { effect_key, to, by } => {
                let to = match to {
                    Resolution::Committed => kernel::Resolution::Committed,
                    Resolution::Failed => kernel::Resolution::Failed,
                };
                gate.operator().resolve(&effect_key, to, &by).await?;
            }
            Op::Delegate { parent, grant, by } => {
                let grant =
                    Grant::from_json(&grant).map_err(|why| Problem::new(Kind::PolicyError, why))?;
                return Ok(
                    json!({"delegation": gate.delegate(&parent, &grant, &principal(&by)).await?.id}),
                );
            }
            Op::Revoke { delegation, by } => drop(gate.revoke(&delegation, &by).await?),
            Op::Propose { candidate, by, approval } => {
                let (candidate, by) = (self.policy(&candidate)?, principal(&by));
                gate.propose_policy(&candidate, by, approval.as_deref()).await?;
            }
            Op::Read {} => {
                return Ok(json!(super::records::read(gate.records()).map_err(Error::from)?));
            }
            Op::CheckChain {} => {
                let breaks = gate.records().check_chain().map_err(Error::from)?.breaks;
                let named: Vec<_> = breaks
                    .iter()
                    .map(|it| json!({"name": it.kind.to_string(), "seq": it.seq}))
                    .collect();
                return Ok(json!({"intact": named.is_empty(), "breaks": named}));
            }
            Op::Hello { .. } | Op::Open(_) | Op::Token { .. } => {
                unreachable!("`serve` takes these")
            }
        }
        Ok(json!({}))
    }

    fn call(&self, gate: &Gate, wanted: Call) -> kernel::Call {
        let (name, arguments) = (wanted.action, wanted.arguments.values);
        let caller = wanted.principal.as_ref().map(principal);
        let raw = wanted.entry == Entry::Execute;
        let templated = gate.policy().entry(&name).is_some_and(|entry| entry.resource.is_some());
        let mut call = match caller {
            // An action that is already built has a principal, and passes no identity provider.
            Some(caller) if raw && !self.has_identity => {
                let mut action = kernel::Action::new(
                    name,
                    arguments,
                    caller,
                    wanted.resource,
                    gate.environment(),
                );
                action.id = wanted.action_id.unwrap_or(action.id);
                kernel::Call::of(action)
            }
            _ => {
                let call = caller
                    .into_iter()
                    .fold(kernel::Call::new(name, arguments.into()), kernel::Call::principal);
                wanted
                    .resource
                    .filter(|_| raw || !templated)
                    .into_iter()
                    .fold(call, kernel::Call::resource)
            }
        };
        call = wanted.effect_key.filter(|_| raw).into_iter().fold(call, kernel::Call::effect_key);
        call = wanted.task.into_iter().fold(call, kernel::Call::task);
        call = wanted.approval.into_iter().fold(call, kernel::Call::approval);
        call = wanted
            .authorization
            .into_iter()
            .fold(call, |call, value| call.header("authorization", value));
        if wanted.reconcile_eagerly {
            call = call.reconcile_eagerly();
        }
        if wanted.entry == Entry::Wait {
            let hooks = Arc::clone(&self.hooks);
            call = call
                .wait_for_approval(move |id| ready(hooks.provide(Hook::Wait, Some(id)).map(drop)));
        }
        wanted.providers.into_iter().fold(call, |call, hook| match hook {
            Hook::Scope => call.scope(provider(&self.hooks, hook)),
            Hook::Preconditions => call.precondition(provider(&self.hooks, hook)),
            Hook::Reconcile => {
                let hooks = Arc::clone(&self.hooks);
                call.reconcile(move |_| {
                    ready(hooks.provide(hook, None).map(|answer| finding(&answer)))
                })
            }
            _ => call,
        })
    }
}

fn finding(answer: &Value) -> Finding {
    match answer.as_str() {
        Some("committed") => Finding::Committed,
        Some("not_executed") => Finding::NotExecuted,
        _ => Finding::Unknown,
    }
}
