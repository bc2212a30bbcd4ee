//! Our kernel behind the driver protocol. It is graded from outside like any other.

mod error_reply;
mod hooks;
mod http;
mod operations;
mod records;

use std::io::{self, BufRead, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ctrlrun_kernel::Clock;
use ctrlrun_kernel::store::Store;
use serde_json::json;

use ctrlrun_model::internal::protocol::{Kind, Problem, Request};
pub(crate) use hooks::principal;
use operations::Driver;

/// What stands between the kernel and its store and clock. By default, nothing does.
///
/// Put a backend or a wrapper of your own here, and grade it with `ctrlrun verify --driver`.
pub trait Parts {
    /// The store to use, given the one that the grader's URL names.
    fn store(&self, opened: Arc<dyn Store>) -> Arc<dyn Store> {
        opened
    }

    /// The clock to use, given the one that the grader sets.
    fn clock(&self, injected: Arc<dyn Clock>) -> Arc<dyn Clock> {
        injected
    }

    /// Capabilities not to declare, such as `store_format` for a backend with tables of its own.
    fn lacks(&self) -> &[&str] {
        &[]
    }
}

impl Parts for () {}

/// Serves requests until `input` ends.
pub fn serve(parts: &dyn Parts, input: impl BufRead, mut output: impl Write) -> io::Result<()> {
    let mut driver = Driver::new(parts);
    for line in input.lines() {
        let line = line?;
        if line.trim().is_empty() {
            continue;
        }
        let request: Request = serde_json::from_str(&line).map_err(|why| {
            io::Error::new(io::ErrorKind::InvalidData, format!("not a request: {why}"))
        })?;
        let id = request.id;
        let result =
            catch_unwind(AssertUnwindSafe(|| driver.serve(request))).unwrap_or_else(|panic| {
                let kind = if panic.is::<hooks::ScriptedPanic>() {
                    Kind::ExecutorError
                } else {
                    Kind::Fault
                };
                Err(Problem::new(kind, "a panic").into())
            });
        let reply = match result {
            Ok(ok) => json!({"id": id, "ok": ok}),
            Err(error) => json!({"id": id, "error": error.0}),
        };
        output.write_all(format!("{reply}\n").as_bytes())?;
        output.flush()?;
    }
    Ok(())
}
