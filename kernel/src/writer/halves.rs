//! Serving a large batch as two transactions side by side.
//!
//! One transaction keeps this process and the database busy in turns. Two keep both busy at once.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::thread;

use super::Request;
use super::batch::{BatchWriter, Failure};

/// Under this, a second transaction costs more than it saves.
const LARGE: usize = 32;

pub fn serve(
    first: &mut BatchWriter,
    second: &mut BatchWriter,
    requests: Vec<Request>,
) -> Vec<Failure> {
    if requests.len() < LARGE || !requests.iter().all(writes_one_key) {
        return first.serve(requests);
    }
    // Requests for one key stay together, and so in their order of arrival.
    let (near, mut far): (Vec<_>, Vec<_>) = requests.into_iter().partition(|request| {
        let mut hasher = DefaultHasher::new();
        request.needs.rows.effects.hash(&mut hasher);
        hasher.finish().is_multiple_of(2)
    });
    let mut far_failures = Vec::new();
    let mut failures = thread::scope(|scope| {
        let serve_far =
            || super::as_writer(|| far_failures = second.serve(std::mem::take(&mut far)));
        let _ = super::new_thread().spawn_scoped(scope, serve_far);
        first.serve(near)
    });
    failures.append(&mut far_failures);
    // Empty, unless no thread could be started.
    failures.extend(first.serve(far));
    failures
}

/// Halves that shared an approval or a budget would only wait for each other.
fn writes_one_key(Request { needs, .. }: &Request) -> bool {
    needs.rows.effects.len() == 1 && needs.rows.approvals.is_empty() && needs.charges.is_empty()
}
