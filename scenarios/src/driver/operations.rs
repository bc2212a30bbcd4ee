//! Each operation of the protocol, as a call of the kernel's public API.

use std::collections::HashMap;
use std::future::ready;
use std::sync::{Arc, Mutex};

use ctrlrun_harness::internal::lock;
use ctrlrun_kernel::internal::derived;
use ctrlrun_kernel::retention::Retention;
use ctrlrun_kernel::{
    self as kernel, BoxError, Error, Finding, Gate, Grant, Policy, Upstream, block_on,
};
use ctrlrun_model::internal::protocol::{
    Call, Entry, Hook, Kind, Observation, Op, PolicyFiles, Problem, Request, Resolution, Seen,
};
use serde_json::{Value, json};

use super::hooks::{Hooks, Nest, principal, provider, serving};
use super::http::{Http, Kept};
use super::limits::MOST_NESTED_CALLS;
use super::reply::{Output, Served, reply_line};
use super::retention;

/// What every request that is in flight shares.
#[derive(Default)]
pub struct Driver {
    pub hooks: Arc<Hooks>,
    pub opened: Mutex<Option<Arc<Opened>>>,
    policies: Mutex<HashMap<PolicyFiles, Policy>>,
}

pub struct Opened {
    pub gate: Gate,
    pub has_identity: bool,
    pub kept: Kept,
    /// None on a store that a wrapper stands round.
    pub retention: Option<Retention>,
    /// The gate's, if it has a name.
    pub upstream: Option<(String, Upstream)>,
}

impl Driver {
    /// Serves a request on this thread. The replies to calls inside its executor go to `output`.
    pub fn reply(&self, request: Request, output: Output) -> String {
        self.reply_at(0, request, output)
    }

    fn reply_at(&self, depth: usize, Request { id, op, .. }: Request, output: Output) -> String {
        if depth > MOST_NESTED_CALLS {
            let why = format!("requests nest {MOST_NESTED_CALLS} deep at most");
            return reply_line(id, || Err(Problem::new(Kind::InvalidArgument, why).into()));
        }
        let nest = |inner: Request| {
            self.hooks.receive(&inner);
            output(&self.reply_at(depth + 1, inner, output))
        };
        serving(id, || reply_line(id, || self.serve(id, op, &nest)))
    }

    fn serve(&self, id: u64, op: Op, nest: Nest) -> Served {
        match op {
            Op::Ping {} => {
                self.hooks.ping(id, nest).map_err(|why| Problem::new(Kind::Fault, why))?;
                Ok(json!({}))
            }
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
                let opened = lock(&self.opened).clone();
                let opened = opened.ok_or_else(|| Problem::new(Kind::Fault, "nothing is open"))?;
                let mut http = Http::new(&opened.kept);
                let served = block_on(self.on_gate(&opened, id, op, &mut http, nest));
                match http.unsupported {
                    Some(why) => Err(Problem::new(Kind::Unsupported, why).into()),
                    None => served,
                }
            }
        }
    }

    pub fn policy(&self, files: &PolicyFiles) -> Served<Policy> {
        if let Some(policy) = lock(&self.policies).get(files) {
            return Ok(policy.clone());
        }
        let policy = Policy::from_path(&files.policy)
            .and_then(|policy| files.authority.iter().try_fold(policy, Policy::with_authority_path))
            .map_err(|why| Problem::new(Kind::PolicyError, why))?;
        lock(&self.policies).insert(files.clone(), policy.clone());
        Ok(policy)
    }

    async fn on_gate(
        &self,
        opened: &Opened,
        id: u64,
        op: Op,
        http: &mut Http<'_>,
        nest: Nest<'_>,
    ) -> Served {
        let gate = &opened.gate;
        let executor =
            |action: Arc<_>| async move { self.hooks.execute(id, &action, http, nest).await };
        match op {
            Op::Call(call) => drop(gate.call(self.call(opened, id, *call), executor).await?),
            Op::Resume { continuation } => drop(gate.resume(&continuation, executor).await?),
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
            Op::Resolve { effect_key, to, by, attempt } => {
                let to = match to {
                    Resolution::Committed => kernel::Resolution::Committed,
                    Resolution::Failed => kernel::Resolution::Failed,
                };
                match attempt.map(u32::try_from) {
                    None => gate.operator().resolve(&effect_key, to, &by).await?,
                    Some(Ok(n)) => gate.operator().resolve_attempt(&effect_key, n, to, &by).await?,
                    Some(Err(why)) => return Err(Problem::new(Kind::InvalidArgument, why).into()),
                };
            }
            Op::Delegate { parent, grant, by } => {
                let grant = read_grant(&grant)?;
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
            Op::Hop { parent, grant, by, action_id } => {
                let (grant, by) = (read_grant(&grant)?, principal(&by));
                let hop = gate.hop(&parent, &grant, &by, action_id.as_deref()).await?;
                return Ok(json!({"delegation": hop.id}));
            }
            Op::Observe(it) => {
                let own = opened.upstream.iter().filter(|(name, _)| *name == it.upstream);
                let unread = |why| Problem::new(Kind::InvalidArgument, why);
                own.into_iter().try_for_each(|(_, own)| observe(own, &it)).map_err(unread)?;
            }
            op => return retention::serve(opened.retention.as_ref(), &self.hooks, id, op),
        }
        Ok(json!({}))
    }

    fn call(&self, opened: &Opened, id: u64, wanted: Call) -> kernel::Call {
        let gate = &opened.gate;
        let (name, arguments) = (wanted.action, wanted.arguments.values);
        let caller = wanted.principal.as_ref().map(principal);
        let raw = wanted.entry == Entry::Execute;
        let templated = gate.policy().entry(&name).is_some_and(|entry| entry.resource.is_some());
        let mut call = match caller {
            // An action that is already built has a principal, and passes no identity provider.
            Some(caller) if raw && !opened.has_identity => {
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
        call = wanted.hop.into_iter().fold(call, kernel::Call::hop);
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
            call = call.wait_for_approval(move |it| {
                ready(hooks.provide(id, Hook::Wait, Some(it)).map(drop))
            });
        }
        wanted.providers.into_iter().fold(call, |call, hook| match hook {
            Hook::Scope => call.scope(provider(&self.hooks, id, hook)),
            Hook::Preconditions => call.precondition(provider(&self.hooks, id, hook)),
            Hook::Reconcile => {
                let hooks = Arc::clone(&self.hooks);
                call.reconcile(move |_| {
                    ready(hooks.provide(id, hook, None).map(|answer| finding(&answer)))
                })
            }
            _ => call,
        })
    }
}

fn read_grant(grant: &Value) -> Served<Grant> {
    Ok(Grant::from_json(grant).map_err(|why| Problem::new(Kind::PolicyError, why))?)
}

fn observe(upstream: &Upstream, it: &Observation) -> Result<(), BoxError> {
    match (&it.seen, &it.action) {
        (Seen::Certificate(der), _) => _ = upstream.observe_certificate(&hex::decode(der)?),
        (Seen::Digest(digest), None) => upstream.observe_certificate_digest(digest.parse()?),
        (Seen::Digest(digest), Some(action)) => {
            upstream.observe_tool_digest(action, digest.parse()?)
        }
        (Seen::Entry(entry), Some(action)) => _ = upstream.observe_tool(action, entry)?,
        (Seen::Entry(_), None) => return Err("an entry needs its action".into()),
    }
    Ok(())
}

fn finding(answer: &Value) -> Finding {
    match answer.as_str() {
        Some("committed") => Finding::Committed,
        Some("not_executed") => Finding::NotExecuted,
        _ => Finding::Unknown,
    }
}
