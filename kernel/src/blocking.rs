//! Using the gate from code that is not async.

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use tokio::runtime::{Builder, Handle, Runtime};

/// Drives the timers and sockets of callers that have no runtime of their own.
static FALLBACK: LazyLock<Option<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().ok());

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs any of the gate's futures to its end on the calling thread.
///
/// It needs no runtime, and may be nested, as when an executor makes a protected call of its own.
/// In async code, use `.await`.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = if Handle::try_current().is_ok() { None } else { FALLBACK.as_ref() };
    let _entered = runtime.map(Runtime::enter);
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    // Inside a task, tokio would ask for a yield that never comes.
    let mut future = pin!(tokio::task::unconstrained(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
