//! What a caller asks of the gate.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::{Action, BoxError, Principal, Receipt};

type Pending<T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send>>;

/// An async function that the caller supplies.
pub(super) type Hook<I, O> = Arc<dyn Fn(I) -> Pending<O> + Send + Sync>;

fn hook<I, O, F>(function: impl Fn(I) -> F + Send + Sync + 'static) -> Option<Hook<I, O>>
where
    F: Future<Output = Result<O, BoxError>> + Send + 'static,
{
    Some(Arc::new(move |input| Box::pin(function(input))))
}

/// What a reconcile hook found out about an ambiguous effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// It happened.
    Committed,
    /// It certainly did not.
    NotExecuted,
    /// There is no telling.
    Unknown,
}

/// A call that committed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Executed<T> {
    /// What the executor returned.
    pub value: T,
    /// The stored receipt.
    pub receipt: Receipt,
}

#[derive(Clone)]
pub(super) enum Subject {
    Named { name: String, arguments: Value },
    Built(Action),
}

/// One proposed action, and everything that comes with it.
#[derive(Clone)]
#[must_use]
pub struct Call {
    pub(super) subject: Subject,
    pub(super) principal: Option<Principal>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) resource: Option<String>,
    pub(super) effect_key: Option<String>,
    pub(super) terms: Terms,
}

/// The parts of a call that outlast the building of its action.
#[derive(Clone, Default)]
pub(super) struct Terms {
    pub approval: Option<String>,
    pub task: Option<String>,
    pub hop: Option<String>,
    pub lease: Option<Duration>,
    pub scope: Option<Hook<Arc<Action>, Value>>,
    pub precondition: Option<Hook<Arc<Action>, Value>>,
    pub reconcile: Option<Hook<String, Finding>>,
    pub eager: bool,
    pub notify: Option<Hook<String, ()>>,
}

impl Call {
    /// A call of the action that the policy lists under `name`. The arguments are a JSON object
    /// with no floats. The policy's templates give its resource and effect key.
    pub fn new(name: impl Into<String>, arguments: Value) -> Self {
        Self::about(Subject::Named { name: name.into(), arguments })
    }

    /// A call of an action that is already built. No template and no identity provider applies,
    /// so it has an effect key only if [`Call::effect_key`] gives one.
    pub fn of(action: Action) -> Self {
        Self::about(Subject::Built(action))
    }

    fn about(subject: Subject) -> Self {
        let (principal, headers, resource, effect_key, terms) = Default::default();
        Self { subject, principal, headers, resource, effect_key, terms }
    }

    /// Who calls. The identity provider's answer wins over this.
    pub fn principal(mut self, principal: Principal) -> Self {
        self.principal = Some(principal);
        self
    }

    /// A header for the identity provider.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The resource, as it stands, in place of the policy's template.
    pub fn resource(mut self, resource: impl Into<String>) -> Self {
        self.resource = Some(resource.into());
        self
    }

    /// The effect key, as it stands, in place of the policy's template. At most 2,048 bytes.
    pub fn effect_key(mut self, key: impl Into<String>) -> Self {
        self.effect_key = Some(key.into());
        self
    }

    /// The approval to spend. The gate never searches for one.
    pub fn approval(mut self, id: impl Into<String>) -> Self {
        self.terms.approval = Some(id.into());
        self
    }

    /// The task that the call serves, for grants that name `tasks`.
    pub fn task(mut self, task: impl Into<String>) -> Self {
        self.terms.task = Some(task.into());
        self
    }

    /// The one delegation that may authorise the call. No other grant of the caller stands in for it.
    pub fn hop(mut self, delegation_id: impl Into<String>) -> Self {
        self.terms.hop = Some(delegation_id.into());
        self
    }

    /// How long this attempt holds its key, in place of the gate's lease.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.terms.lease = Some(lease);
        self
    }

    /// Asks which resources are in scope. The answer is `{"resources": [patterns]}`, and only its
    /// hash is stored. An error refuses the call.
    pub fn scope<F>(mut self, provider: impl Fn(Arc<Action>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Value, BoxError>> + Send + 'static,
    {
        self.terms.scope = hook(provider);
        self
    }

    /// Ties an approval to outside state. The answer is a JSON object, which must be the same
    /// when the approval is used as when it was requested. Only its hash is stored.
    pub fn precondition<F>(
        mut self,
        provider: impl Fn(Arc<Action>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Value, BoxError>> + Send + 'static,
    {
        self.terms.precondition = hook(provider);
        self
    }

    /// Asks what became of the effect key when it is found ambiguous. It is asked at most once,
    /// and an error counts as [`Finding::Unknown`].
    pub fn reconcile<F>(mut self, ask: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Finding, BoxError>> + Send + 'static,
    {
        self.terms.reconcile = hook(ask);
        self
    }

    /// Also asks the reconcile hook at once if this call itself ends ambiguous. The call still
    /// returns its error.
    pub fn reconcile_eagerly(mut self) -> Self {
        self.terms.eager = true;
        self
    }

    /// If approval is required, passes the request's id to `notify`, waits until it is answered
    /// or expires, and carries on with it. If `notify` fails, the call ends as if it had not
    /// been told to wait. Waiting needs a tokio timer, which [`block_on`](crate::block_on) has.
    pub fn wait_for_approval<F>(
        mut self,
        notify: impl Fn(String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.terms.notify = hook(notify);
        self
    }
}

impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Subject::Named { name, .. } | Subject::Built(Action { name, .. })) = &self.subject;
        f.debug_struct("Call").field("action", name).finish_non_exhaustive()
    }
}
