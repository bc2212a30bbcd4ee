//! The tests that every store must pass.
//!
//! ```no_run
//! # fn my_empty_store() -> std::sync::Arc<dyn ctrlrun_kernel::store::Store> { unreachable!() }
//! ctrlrun_kernel::store::suite::run(my_empty_store);
//! ```

mod gates;
mod rows;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::Store;

type Case = fn(&Arc<dyn Store>);

macro_rules! cases {
    ($($module:ident::$name:ident,)+) => {
        &[$((stringify!($name), $module::$name)),+]
    };
}

const CASES: &[(&str, Case)] = cases![
    rows::rows_come_back_as_written,
    rows::rows_written_together_keep_their_own_values,
    rows::scans_filter_and_stop,
    rows::ancestors_are_loaded,
    rows::no_delegation_that_could_serve_a_task_is_left_out,
    rows::tallies_add_the_right_rows,
    rows::a_write_between_load_and_commit_is_not_lost,
    gates::racers_run_each_key_once,
    gates::racers_spend_an_approval_once,
    gates::racing_voices_all_count,
    gates::racers_cannot_overspend,
    gates::a_suspended_action_resumes_once,
];

/// Runs every case, each on a new and empty store from `open`, which is used from several threads.
///
/// # Panics
///
/// If a case fails, after all have run, with the names of those that did.
pub fn run(mut open: impl FnMut() -> Arc<dyn Store>) {
    let mut failed = Vec::new();
    for (name, case) in CASES {
        let store = open();
        if catch_unwind(AssertUnwindSafe(|| case(&store))).is_err() {
            failed.push(*name);
        }
    }
    assert!(failed.is_empty(), "the store failed: {}", failed.join(", "));
}
