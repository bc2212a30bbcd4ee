//! Getting workers ready: the handshake, and the kernel that each builds.

use ctrlrun_model::internal::protocol::{
    Capability, Hello, Identity, Kind, Op, Open, PolicyFiles, VERSION,
};
use ctrlrun_model::internal::{Step, StepId, Worker};

use super::{APPROVAL_TTL, Sandbox};
use crate::clock::Clock;
use crate::dispatcher::Hold;
use crate::error::{Error, Result};
use crate::probe;

/// How kernels are built.
#[derive(Clone)]
pub struct Settings {
    pub files: PolicyFiles,
    pub environment: String,
    pub identity: Option<Identity>,
    pub verifies_approvers: bool,
    pub(super) requires_approved_policy: bool,
    pub(super) is_wired: bool,
    pub(super) upstream: Option<String>,
}

impl Settings {
    pub fn new(files: PolicyFiles, environment: &str) -> Self {
        Self {
            files,
            environment: environment.into(),
            identity: None,
            verifies_approvers: false,
            requires_approved_policy: false,
            is_wired: false,
            upstream: None,
        }
    }
}

impl Sandbox {
    /// Starts the first worker, and keeps what it declares for the whole run.
    pub fn shake_hands(&mut self) -> Result<Hello> {
        self.dispatcher.start_worker(Worker::FIRST)?;
        let id = self.send_hello(Worker::FIRST)?;
        let hello = self.read_hello(id)?;
        self.shared().declared.get_or_init(|| hello.capabilities.clone());
        Ok(hello)
    }

    fn send_hello(&mut self, worker: Worker) -> Result<StepId> {
        self.dispatcher.send(Step::new(Op::Hello { protocol: VERSION }).on(worker), Hold::Nothing)
    }

    fn read_hello(&mut self, id: StepId) -> Result<Hello> {
        let refused = |why| Error::failed(format!("the driver's handshake failed: {why}"));
        let reply = self.finish(id)?.map_err(|problem| refused(problem.message))?;
        let hello: Hello =
            serde_json::from_value(reply.into()).map_err(|why| refused(why.to_string()))?;
        if hello.protocol != VERSION {
            return Err(refused(format!("it speaks protocol {}, not {VERSION}", hello.protocol)));
        }
        Ok(hello)
    }

    /// Has each of these workers build its kernel, if it has none. They start side by side.
    pub fn ready(&mut self, workers: &[Worker]) -> Result {
        self.open_kernels(workers)?;
        match workers.first() {
            Some(&worker) if self.shared().working.get().is_none() => self.probe(worker),
            _ => Ok(()),
        }
    }

    /// Learns which of the capabilities that a relay can break do work, for the whole run.
    fn probe(&mut self, worker: Worker) -> Result {
        let mut working = Vec::new();
        for capability in Capability::PROBED {
            if self.shared().declares(capability) {
                let works = probe::works(&mut self.dispatcher, worker, capability)?;
                working.extend(works.then_some(capability));
                self.open_kernels(&[worker])?;
            }
        }
        self.shared().working.get_or_init(|| working);
        Ok(())
    }

    fn open_kernels(&mut self, workers: &[Worker]) -> Result {
        let mut greetings = Vec::new();
        for &worker in workers {
            // Steps in flight keep their kernel, so the new one needs another process.
            if !self.dispatcher.workers.is_open(worker) && self.dispatcher.has_in_flight(worker) {
                self.dispatcher.workers.replace(worker);
            }
            if self.dispatcher.start_worker(worker)? {
                greetings.push(self.send_hello(worker)?);
            }
        }
        greetings.into_iter().try_for_each(|id| self.read_hello(id).map(drop))?;
        for &worker in workers {
            if !self.dispatcher.workers.is_open(worker) {
                self.open(worker)?;
            }
        }
        Ok(())
    }

    fn open(&mut self, worker: Worker) -> Result {
        let settings = self.settings.clone();
        let open = Open {
            store: self.store_url(worker)?,
            files: settings.files,
            environment: settings.environment,
            remote: self.dispatcher.remote_address(),
            lease_seconds: self.lease().as_secs() as u32,
            approval_ttl_seconds: APPROVAL_TTL.as_secs() as u32,
            clock_offset_us: match self.dispatcher.clock {
                Clock::Injected(_) => 0,
                Clock::Real(shift) => shift.as_micros() as i64,
            },
            identity: settings.identity,
            approver_identity: settings.verifies_approvers,
            require_approved_policy: settings.requires_approved_policy,
            upstream: settings.upstream,
        };
        self.is_used = true;
        let id =
            self.dispatcher.send(Step::new(Op::Open(Box::new(open))).on(worker), Hold::Nothing)?;
        self.finish(id)?.map_err(|problem| match problem.kind {
            Kind::PolicyError => {
                Error::Unsupported(format!("the gate cannot load the policy: {}", problem.message))
            }
            _ => Error::failed(format!("the driver could not open the store: {}", problem.message)),
        })?;
        self.dispatcher.workers.mark_open(worker);
        Ok(())
    }
}
