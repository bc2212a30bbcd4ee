//! What is known about one run of an executor.
//!
//! A key reopens only on proof that nothing happened, so each run remembers whether the transport
//! has offered a byte on its behalf. The state is task-local: concurrent and nested calls each see
//! their own.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

tokio::task_local! {
    static CURRENT: Run;
}

/// Counts the sends made outside any run. One may come from a task or thread that an executor
/// started, and nobody can tell whose, so it counts against every run that is open.
static STRAY_SENDS: AtomicU64 = AtomicU64::new(0);

/// An executor's word that its action had no effect, so that the effect key may be tried again.
///
/// Return it only on proof, such as a remote that answered "declined". Every other error leaves
/// the effect ambiguous.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct NotExecuted {
    message: String,
    #[source]
    cause: Option<Box<dyn Error + Send + Sync>>,
}

impl NotExecuted {
    /// Says why it is certain that nothing happened.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), cause: None }
    }

    /// Keeps the error that proves it.
    pub fn caused_by(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        let cause = cause.into();
        Self { message: cause.to_string(), cause: Some(cause) }
    }
}

/// [`idempotency_token`] was called where there is no token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "invalid argument: an idempotency token exists only inside an executor that holds an effect key"
)]
#[non_exhaustive]
pub struct NoToken;

/// The token of the attempt being executed, to pass to a remote that deduplicates.
///
/// It depends on the effect key and the attempt alone. A task or thread that the executor starts
/// does not inherit it: read it first and move it there.
pub fn idempotency_token() -> Result<String, NoToken> {
    Run::current().and_then(|run| run.0.token.clone()).ok_or(NoToken)
}

/// One run of an executor.
#[derive(Debug, Clone)]
pub struct Run(Arc<State>);

#[derive(Debug)]
struct State {
    token: Option<String>,
    offered: AtomicBool,
    stray_sends_at_start: u64,
    enclosing: Option<Run>,
}

impl Run {
    /// A first run. If the calling task is inside another run, that one encloses it.
    pub fn new(token: Option<String>) -> Self {
        Self(Arc::new(State {
            token,
            offered: AtomicBool::new(false),
            stray_sends_at_start: STRAY_SENDS.load(SeqCst),
            enclosing: Self::current(),
        }))
    }

    /// A run that continues a suspended one, which may have sent anything.
    pub fn resumed(token: Option<String>) -> Self {
        let run = Self::new(token);
        run.0.offered.store(true, SeqCst);
        run
    }

    /// Drives an executor inside this run. Call the executor within `executor`, not before it.
    pub fn scope<F: Future>(&self, executor: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), executor)
    }

    /// Calls a blocking executor inside this run.
    pub fn sync_scope<T>(&self, executor: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self.clone(), executor)
    }

    /// The run that the calling task is in.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// Whether a request byte may have left on behalf of this run.
    pub fn has_offered(&self) -> bool {
        self.0.offered.load(SeqCst) || STRAY_SENDS.load(SeqCst) != self.0.stray_sends_at_start
    }

    /// Records that the calling task is about to write a request.
    pub fn mark_offered() {
        let Some(innermost) = Self::current() else {
            STRAY_SENDS.fetch_add(1, SeqCst);
            return;
        };
        for run in std::iter::successors(Some(&innermost), |run| run.0.enclosing.as_ref()) {
            run.0.offered.store(true, SeqCst);
        }
    }
}
