//! A request's result, or its panic, as a line of the protocol.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ctrlrun_model::internal::protocol::{Kind, Problem};
use serde_json::{Value, json};

use super::error_reply::ErrorReply;
use super::hooks::ScriptedPanic;

pub type Served<T = Value> = Result<T, ErrorReply>;

/// Writes one whole line to the grader.
pub type Output<'a> = &'a dyn Fn(&str) -> io::Result<()>;

pub fn reply_line(id: u64, serve: impl FnOnce() -> Served) -> String {
    let result = catch_unwind(AssertUnwindSafe(serve)).unwrap_or_else(|panic| {
        let kind = if panic.is::<ScriptedPanic>() { Kind::ExecutorError } else { Kind::Fault };
        Err(Problem::new(kind, "a panic").into())
    });
    let reply = match result {
        Ok(ok) => json!({"id": id, "ok": ok}),
        Err(error) => json!({"id": id, "error": error.0}),
    };
    format!("{reply}\n")
}
