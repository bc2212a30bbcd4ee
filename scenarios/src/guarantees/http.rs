//! Calls whose executor sends a request through the kernel's transport.

use ctrlrun_harness::internal::HttpServer;
use ctrlrun_model::internal::protocol::{HttpStep, Via};

use super::prelude::*;

/// Long enough never to be the cause, on a machine that is very busy.
pub const AMPLE_MS: u64 = 15_000;

pub fn to(server: &HttpServer, via: Via) -> HttpStep {
    HttpStep { port: server.port, via, timeout_ms: AMPLE_MS, padding: 0 }
}

pub fn sending(case: &Case, steps: &[HttpStep]) -> Attempt {
    call(case).remote(Does::Redirects(steps.into()))
}

/// The control: with no listener, nothing happened, and the transport says so.
pub fn refused_is_failure(t: &mut Trial, case: &Case, via: Via) -> Checked {
    let (absent, case) = (HttpServer::absent()?, t.another(case)?);
    t.run(sending(&case, &[to(&absent, via)]))?.is_failed().map_err(NotPassed::in_control)
}
