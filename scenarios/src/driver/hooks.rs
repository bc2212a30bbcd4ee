//! The clock, executor and providers that the kernel is given. The grader runs them all.

use std::future::{Ready, ready};
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use ctrlrun_kernel::identity::{IdentityContext, IdentityError, IdentityProvider, Resolving};
use ctrlrun_kernel::{Action, BoxError, Clock, NotExecuted, Principal, Suspended};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::http::Http;
use ctrlrun_harness::internal::lock;
use ctrlrun_model::internal::protocol::{Failure, Hook, HookCall, Instruction, Who};

/// The payload of a panic that the remote asked for.
pub struct ScriptedPanic;

/// The request being served, as the kernel's threads need to know it.
#[derive(Clone, Default)]
pub struct Serving {
    pub id: u64,
    pub now: Option<Timestamp>,
    pub step: bool,
    pub remote: String,
    pub clock_offset: SignedDuration,
}

#[derive(Default)]
pub struct Hooks(pub Mutex<Serving>);

#[derive(Debug, thiserror::Error)]
#[error("NotExecuted: not executed, said a library that cannot know")]
struct Wrapper(#[source] NotExecuted);

impl Hooks {
    /// Uses a plain socket: bytes sent through the kernel's transport would count as offered.
    fn call_remote(&self, hook: Hook, fill: impl FnOnce(&mut HookCall)) -> io::Result<Instruction> {
        let Serving { id, remote, .. } = lock(&self.0).clone();
        let mut call = HookCall { id, hook, arguments: None, tokens: Vec::new(), approval: None };
        fill(&mut call);
        let mut line = serde_json::to_vec(&call)?;
        line.push(b'\n');
        let mut stream = TcpStream::connect(remote)?;
        stream.write_all(&line)?;
        line.clear();
        if BufReader::new(stream).read_until(b'\n', &mut line)? == 0 {
            return Err(io::Error::new(io::ErrorKind::ConnectionReset, "the remote hung up"));
        }
        Ok(serde_json::from_slice(&line)?)
    }

    pub fn provide(&self, hook: Hook, approval: Option<String>) -> Result<Value, BoxError> {
        obey(self.call_remote(hook, |call| call.approval = approval)?)
    }

    pub async fn execute(&self, action: &Action, http: &mut Http) -> Result<Value, BoxError> {
        let told = self.call_remote(Hook::Execute, |call| {
            call.arguments = Some(action.arguments.clone().into());
            call.tokens = [(); 2].map(|()| ctrlrun_kernel::idempotency_token().ok()).into();
        })?;
        match told {
            Instruction::Http(steps) => http.run(&steps).await.map(|()| Value::Null),
            other => obey(other),
        }
    }
}

fn obey(instruction: Instruction) -> Result<Value, BoxError> {
    let of_kind = |kind| BoxError::from(io::Error::from(kind));
    Err(match instruction {
        Instruction::Return(value) => return Ok(value),
        Instruction::Suspend(continuation) => Suspended::new(continuation).into(),
        Instruction::Http(_) => "only an executor sends requests".into(),
        Instruction::Raise(Failure::NotExecuted) => NotExecuted::new("the remote declined").into(),
        Instruction::Raise(Failure::Timeout) => of_kind(io::ErrorKind::TimedOut),
        Instruction::Raise(Failure::Generic | Failure::Bug | Failure::Exit) => {
            "the remote failed".into()
        }
        Instruction::Raise(Failure::BrokenPipe) => of_kind(io::ErrorKind::BrokenPipe),
        Instruction::Raise(Failure::NoSuchHost) => of_kind(io::ErrorKind::HostUnreachable),
        Instruction::Raise(Failure::PermissionDenied) => of_kind(io::ErrorKind::PermissionDenied),
        Instruction::Raise(Failure::NotFound) => of_kind(io::ErrorKind::NotFound),
        Instruction::Raise(Failure::Cancelled) => of_kind(io::ErrorKind::Interrupted),
        Instruction::Raise(Failure::ConnectionRefused) => of_kind(io::ErrorKind::ConnectionRefused),
        Instruction::Raise(Failure::ConnectionReset) => of_kind(io::ErrorKind::ConnectionReset),
        Instruction::Raise(Failure::BadValue) => of_kind(io::ErrorKind::InvalidData),
        Instruction::Raise(Failure::KernelError | Failure::KernelRefusal) => {
            ctrlrun_kernel::Error::InvalidArgument("from a nested call".into()).into()
        }
        Instruction::Raise(Failure::WrapsNotExecuted) => {
            Wrapper(NotExecuted::new("an earlier step did not run")).into()
        }
        // Unlike `panic!`, this prints nothing.
        Instruction::Raise(Failure::Panic) => std::panic::resume_unwind(Box::new(ScriptedPanic)),
    })
}

impl Clock for Hooks {
    fn now(&self) -> Timestamp {
        let (now, step, offset) = {
            let serving = lock(&self.0);
            (serving.now, serving.step, serving.clock_offset)
        };
        if step {
            // A grader that has gone is noticed at stdin.
            let _ = self.call_remote(Hook::Clock, |_| ());
        }
        now.unwrap_or_else(|| Timestamp::now().checked_add(offset).unwrap_or_default())
    }
}

impl IdentityProvider for Hooks {
    fn resolve<'a>(&'a self, _: &'a IdentityContext) -> Resolving<'a> {
        let answer = self.provide(Hook::Identity, None).and_then(|answer| {
            Ok(serde_json::from_value::<Option<Who>>(answer)?.as_ref().map(principal))
        });
        Box::pin(ready(answer.map_err(|why| IdentityError::new(why.to_string()))))
    }
}

pub fn principal(who: &Who) -> Principal {
    let mut principal = Principal::new(&who.agent);
    (principal.user, principal.issuer) = (who.user.clone(), who.issuer.clone());
    (principal.claims, principal.expires_at) = (who.claims.clone(), who.expires_at);
    principal
}

/// A provider that calls this hook.
pub fn provider<I>(
    hooks: &Arc<Hooks>,
    hook: Hook,
) -> impl Fn(I) -> Ready<Result<Value, BoxError>> + use<I> {
    let hooks = Arc::clone(hooks);
    move |_| ready(hooks.provide(hook, None))
}
