//! Whether races are worth generating for a subject.

use std::sync::Arc;

use ctrlrun_harness::internal::{Counting, SOME_DAY, Span, Window};
use ctrlrun_model::internal::protocol::Capability;

use super::policies::Policies;
use crate::not_passed::NotPassed;
use crate::sandboxes::{Sandboxes, Slot, Start};
use crate::trial::{Trial, call};

/// Tries to hold one call. Behind a relay that cannot be done, and each history with a race in it
/// would be cut short.
pub fn can_hold(sandboxes: &Sandboxes, policies: &Policies) -> bool {
    if [Capability::StoreFormat, Capability::Step].iter().all(|it| sandboxes.shared.can(*it)) {
        return true;
    }
    let mut play = |t: &mut Trial| {
        let policy = t.policy();
        let Some(case) = policy.solver.cases().iter().find(|it| t.can_play(it)) else {
            return Ok(());
        };
        t.adopt(case)?;
        t.sandbox.prepare_races()?;
        let (span, counting) = (Span::Admission, Counting::Rounds);
        let window = Window { span, tables: &[], index: 0, counting };
        let held = t.cleared(call(case)).and_then(|racer| match t.hold(window, racer)? {
            Some(racer) => t.release(racer).map(drop),
            None => Ok(()),
        });
        t.unless_out_of_reach(held)
    };
    let start =
        Start { origin: None, policy: Arc::clone(&policies.own), now: SOME_DAY, concerns: None };
    let tries = sandboxes.play(&mut Slot::default(), &start, &mut play);
    !tries.recordings.iter().any(|it| matches!(it.ended, Err(NotPassed::NotApplicable(_))))
}
