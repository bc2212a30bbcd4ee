//! `hello` and `open`: what the driver declares, and how it builds a gate from its parts.

use std::sync::Arc;
use std::time::Duration;

use ctrlrun_harness::internal::lock;
use ctrlrun_kernel::identity::{IdentityProvider, JwtIdentity, Keys, Revocations};
use ctrlrun_kernel::retention::Retention;
use ctrlrun_kernel::store::{self, Store};
use ctrlrun_kernel::{Clock, Error, Gate, Upstream};
use ctrlrun_model::internal::protocol::{Capability, Hello, Identity, Open, VERSION};
use serde_json::{Value, json};

use super::Parts;
use super::operations::{Driver, Opened};
use super::reply::Served;

pub struct Setup<'a> {
    parts: &'a dyn Parts,
    pub driver: &'a Driver,
    /// The capabilities that depend on how requests are served.
    serving: &'a [Capability],
    /// Kept for its pool of connections.
    stores: store::Options,
    /// The last store and its URL. A store holds only connections, so it can serve the next gate.
    store: Option<(String, Arc<dyn Store>)>,
}

impl<'a> Setup<'a> {
    pub fn new(parts: &'a dyn Parts, driver: &'a Driver, serving: &'a [Capability]) -> Self {
        Self { parts, driver, serving, stores: Default::default(), store: None }
    }

    pub fn hello(&self) -> Value {
        let has = |it: &Capability| !self.parts.lacks().contains(&it.to_string().as_str());
        // The console calls the kernel as the library does, once it has verified a token.
        let declared = [&Capability::FEATURES, &[Capability::OneAnswerPath][..], self.serving];
        json!(Hello {
            protocol: VERSION,
            name: "ctrlrun-kernel".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            capabilities: declared.concat().into_iter().filter(has).collect(),
        })
    }

    pub fn open(&mut self, open: &Open) -> Served {
        *lock(&self.driver.opened) = None;
        self.driver.hooks.open(open);
        let policy = self.driver.policy(&open.files)?;
        let store = match self.store.take() {
            Some((url, store)) if url == open.store => store,
            _ => self.stores.open(&open.store).map_err(Error::from)?,
        };
        self.store = Some((open.store.clone(), Arc::clone(&store)));
        let store = self.parts.store(store);
        let clock = self.parts.clock(self.driver.hooks.clone());
        let lease = Duration::from_secs(open.lease_seconds.into());
        let retention = Retention::new(Arc::clone(&store), Arc::clone(&clock)).ok();
        let upstream = Upstream::new();
        let mut gate = Gate::builder(policy, store)
            .upstream(upstream.clone())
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
        let (gate, has_identity) = (gate.build()?, open.identity.is_some());
        let (kept, upstream) = (Default::default(), open.upstream.clone().zip(Some(upstream)));
        *lock(&self.driver.opened) =
            Some(Arc::new(Opened { gate, has_identity, kept, retention, upstream }));
        Ok(json!({}))
    }

    fn identity(
        &self,
        identity: &Identity,
        clock: Arc<dyn Clock>,
    ) -> Result<Arc<dyn IdentityProvider>, Error> {
        let Identity::Jwt(jwt) = identity else { return Ok(self.driver.hooks.clone()) };
        let tokens =
            JwtIdentity::new(Keys::secret(&jwt.secret)?, &["HS256"], &jwt.issuer, &jwt.audience)?
                .with_agent_claim(&jwt.agent_claim)
                .with_revocations(Revocations::file(&jwt.feed, &jwt.feed_issuers))
                .with_clock(clock);
        Ok(Arc::new(jwt.user_claim.iter().fold(tokens, JwtIdentity::with_user_claim)))
    }
}
