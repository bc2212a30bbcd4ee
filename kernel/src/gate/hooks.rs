//! Calling the user's code, which may panic.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;

use super::call::Hook;
use super::limits;

/// Asks a hook. A panic in it is one more way to fail.
pub async fn ask<I, O>(hook: &Hook<I, O>, input: I) -> Result<O, String> {
    match caught(async { hook(input).await }).await {
        Ok(answer) => answer.map_err(limits::error_text),
        Err(_) => Err("it panicked".to_owned()),
    }
}

pub async fn caught<T>(future: impl Future<Output = T>) -> std::thread::Result<T> {
    let mut future = pin!(future);
    std::future::poll_fn(|context| {
        match catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(context))) {
            Ok(poll) => poll.map(Ok),
            Err(panic) => Poll::Ready(Err(panic)),
        }
    })
    .await
}
