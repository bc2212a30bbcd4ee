//! The clock, executor and providers that the kernel is given. The grader runs them all.

use std::cell::Cell;
use std::future::{Ready, ready};
use std::io::{self, BufReader, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use ctrlrun_kernel::identity::{IdentityContext, IdentityError, IdentityProvider, Resolving};
use ctrlrun_kernel::{Action, BoxError, Clock, NotExecuted, Principal, Suspended};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::http::Http;
use super::limits;
use ctrlrun_harness::internal::lock;
use ctrlrun_model::internal::protocol::{
    AnchorQuestion, Failure, Hook, HookCall, Instruction, Open, Request, Who,
};

/// The payload of a panic that the remote asked for.
pub struct ScriptedPanic;

/// Serves a request from inside an executor, and writes its reply.
pub type Nest<'a> = &'a dyn Fn(Request) -> io::Result<()>;

thread_local! {
    /// The identity provider serves every call, and learns whose it is from the thread.
    static SERVING: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Marks this thread as that of a request while `serve` runs, which must not unwind.
pub fn serving<T>(id: u64, serve: impl FnOnce() -> T) -> T {
    let outer = SERVING.replace(Some(id));
    let served = serve();
    SERVING.set(outer);
    served
}

/// The kernel reads its clock on a thread that all calls share, so that follows the latest request.
#[derive(Clone, Copy, Default)]
struct Latest {
    id: u64,
    now: Option<Timestamp>,
    step: bool,
}

#[derive(Default)]
pub struct Hooks {
    latest: Mutex<Latest>,
    remote: Mutex<String>,
    clock_offset: Mutex<SignedDuration>,
}

#[derive(Debug, thiserror::Error)]
#[error("NotExecuted: not executed, said a library that cannot know")]
struct Wrapper(#[source] NotExecuted);

impl Hooks {
    pub fn open(&self, open: &Open) {
        lock(&self.remote).clone_from(&open.remote);
        *lock(&self.clock_offset) = SignedDuration::from_micros(open.clock_offset_us);
    }

    pub fn receive(&self, request: &Request) {
        *lock(&self.latest) = Latest { id: request.id, now: request.now, step: request.step };
    }

    /// Uses a plain socket: bytes sent through the kernel's transport would count as offered.
    fn call_remote(&self, call: &HookCall, nest: Option<Nest>) -> io::Result<Instruction> {
        let mut line = serde_json::to_vec(call)?;
        line.push(b'\n');
        let remote = lock(&self.remote).clone();
        let mut stream = TcpStream::connect(remote)?;
        stream.write_all(&line)?;
        let mut stream = BufReader::new(stream);
        loop {
            let hung_up = || io::Error::new(io::ErrorKind::ConnectionReset, "the remote hung up");
            let line = limits::read_line(&mut stream)?.ok_or_else(hung_up)?;
            match (serde_json::from_slice(&line)?, nest) {
                (Instruction::Call(request), Some(nest)) => nest(*request)?,
                (told, _) => return Ok(told),
            }
        }
    }

    pub fn provide(
        &self,
        id: u64,
        hook: Hook,
        approval: Option<String>,
    ) -> Result<Value, BoxError> {
        obey(self.call_remote(&HookCall { approval, ..hook_call(id, hook) }, None)?)
    }

    pub fn ask_provider(
        &self,
        id: u64,
        hook: Hook,
        asked: AnchorQuestion,
    ) -> Result<Value, BoxError> {
        obey(self.call_remote(&HookCall { anchor: Some(asked), ..hook_call(id, hook) }, None)?)
    }

    pub fn ping(&self, id: u64, nest: Nest) -> Result<Value, BoxError> {
        obey(self.call_remote(&hook_call(id, Hook::Ping), Some(nest))?)
    }

    pub async fn execute(
        &self,
        id: u64,
        action: &Action,
        http: &mut Http<'_>,
        nest: Nest<'_>,
    ) -> Result<Value, BoxError> {
        let call = HookCall {
            arguments: Some(action.arguments.clone().into()),
            tokens: [(); 2].map(|()| ctrlrun_kernel::idempotency_token().ok()).into(),
            ..hook_call(id, Hook::Execute)
        };
        match self.call_remote(&call, Some(nest))? {
            Instruction::Http(steps) => http.run(&steps).await.map(|()| Value::Null),
            other => obey(other),
        }
    }
}

fn hook_call(id: u64, hook: Hook) -> HookCall {
    HookCall { id, hook, arguments: None, tokens: Vec::new(), approval: None, anchor: None }
}

fn obey(instruction: Instruction) -> Result<Value, BoxError> {
    let of_kind = |kind| BoxError::from(io::Error::from(kind));
    Err(match instruction {
        Instruction::Return(value) => return Ok(value),
        Instruction::Suspend(continuation) => Suspended::new(continuation).into(),
        Instruction::Http(_) | Instruction::Call(_) => "only an executor does that".into(),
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
        let (Latest { id, now, step }, offset) = (*lock(&self.latest), *lock(&self.clock_offset));
        if step {
            // A grader that has gone is noticed at stdin.
            let _ = self.call_remote(&hook_call(id, Hook::Clock), None);
        }
        now.unwrap_or_else(|| Timestamp::now().checked_add(offset).unwrap_or_default())
    }
}

impl IdentityProvider for Hooks {
    fn resolve<'a>(&'a self, _: &'a IdentityContext) -> Resolving<'a> {
        let id = SERVING.get().unwrap_or_else(|| lock(&self.latest).id);
        let answer = self.provide(id, Hook::Identity, None).and_then(|answer| {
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
    id: u64,
    hook: Hook,
) -> impl Fn(I) -> Ready<Result<Value, BoxError>> + use<I> {
    let hooks = Arc::clone(hooks);
    move |_| ready(hooks.provide(id, hook, None))
}
