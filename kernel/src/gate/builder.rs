//! Setting up a gate.

use std::sync::Arc;
use std::time::Duration;

use super::{Config, Gate};
use crate::identity::IdentityProvider;
use crate::store::Store;
use crate::writer::{SKEW_THRESHOLD, Writer};
use crate::{Clock, Error, Operator, Policy, SystemClock, Upstream};

const MINUTE: Duration = Duration::from_secs(60);

/// The settings of a [`Gate`]. None of them weakens a guarantee.
#[must_use]
pub struct GateBuilder {
    policy: Policy,
    store: Arc<dyn Store>,
    clock: Arc<dyn Clock>,
    environment: Option<String>,
    identity: Option<Arc<dyn IdentityProvider>>,
    roles_claim: Option<String>,
    require_approved_policy: bool,
    lease: Duration,
    approval_ttl: Duration,
    suspend_timeout: Duration,
    skew_threshold: Duration,
    upstream: Upstream,
}

impl GateBuilder {
    pub(super) fn new(policy: Policy, store: Arc<dyn Store>) -> Self {
        Self {
            policy,
            store,
            clock: Arc::new(SystemClock),
            environment: None,
            identity: None,
            roles_claim: None,
            require_approved_policy: false,
            lease: 5 * MINUTE,
            approval_ttl: 15 * MINUTE,
            suspend_timeout: 5 * MINUTE,
            skew_threshold: SKEW_THRESHOLD,
            upstream: Upstream::new(),
        }
    }

    /// The clock of every decision. By default, the host's.
    pub fn clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
    }

    /// Where the gate runs. By default `CTRLRUN_ENVIRONMENT`, else the policy's, else `production`.
    pub fn environment(self, name: impl Into<String>) -> Self {
        Self { environment: Some(name.into()), ..self }
    }

    /// Who says who is calling.
    pub fn identity(self, provider: Arc<dyn IdentityProvider>) -> Self {
        Self { identity: Some(provider), ..self }
    }

    /// Accepts an approval only from verified principals other than the requester, who hold the
    /// roles that it demands. `roles_claim` names the claim that lists a principal's roles.
    pub fn approver_identity(self, roles_claim: impl Into<String>) -> Self {
        Self { roles_claim: Some(roles_claim.into()), ..self }
    }

    /// Whether to refuse every action until the policy has been approved through
    /// [`Gate::propose_policy`]. By default, not.
    pub fn require_approved_policy(self, required: bool) -> Self {
        Self { require_approved_policy: required, ..self }
    }

    /// How long an attempt holds its key before it counts as lost. By default 5 minutes.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How long a request can be answered and used. By default 15 minutes.
    pub fn approval_ttl(self, approval_ttl: Duration) -> Self {
        Self { approval_ttl, ..self }
    }

    /// How long a suspended action can be resumed. By default 5 minutes.
    pub fn suspend_timeout(self, suspend_timeout: Duration) -> Self {
        Self { suspend_timeout, ..self }
    }

    /// How far the clock may be from the store's before an event says so. By default 1 second,
    /// and at most 5 minutes.
    pub fn skew_threshold(self, skew_threshold: Duration) -> Self {
        Self { skew_threshold, ..self }
    }

    /// The server that carries out the actions with an `upstream` pin. Without one they are refused.
    pub fn upstream(self, upstream: Upstream) -> Self {
        Self { upstream, ..self }
    }

    /// Checks the settings and starts the gate's thread.
    pub fn build(self) -> Result<Gate, Error> {
        let Self { policy, lease, approval_ttl, suspend_timeout, skew_threshold, .. } = self;
        super::limits::positive("lease", lease)?;
        super::limits::positive("approval TTL", approval_ttl)?;
        super::limits::positive("suspend timeout", suspend_timeout)?;
        super::limits::positive("skew threshold", skew_threshold)?;
        if skew_threshold > 5 * MINUTE {
            return Err(Error::invalid("the skew threshold is more than 5 minutes"));
        }
        let environment = policy.resolve_environment(self.environment.as_deref());
        let environment = environment.map_err(Error::invalid)?;
        let policy_hash = policy.hash(&environment);
        let config = Config {
            approval_key: self.require_approved_policy.then(|| super::policy_key(policy_hash)),
            verifies_approvers: self.roles_claim.is_some(),
            policy,
            environment,
            policy_hash,
            lease,
            approval_ttl,
            suspend_timeout,
            upstream: self.upstream,
            expected_charges: Default::default(),
        };
        let writer = Writer::start(self.store.clone(), self.clock.clone(), skew_threshold)?;
        let mut operator = Operator::with_writer(self.store, writer);
        if let Some(claim) = self.roles_claim {
            operator = operator.roles_claim(claim);
        }
        Ok(Gate { config: Arc::new(config), clock: self.clock, identity: self.identity, operator })
    }
}

impl std::fmt::Debug for GateBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("GateBuilder").field("policy", &self.policy).finish_non_exhaustive()
    }
}
