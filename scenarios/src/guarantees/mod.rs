//! The scenarios, one module a guarantee.
//!
//! A scenario reads like its claim. It has a positive control, so that a kernel which refuses
//! everything fails. It expects what the guarantee states, and never what our kernel happens to do.

mod chain;
mod children;
mod confusable;
mod g01_approved_action;
mod g02_one_execution;
mod g03_duplicates;
mod g04_one_winner;
mod g05_ambiguity;
mod g06_unknown_actions;
mod g07_principals;
mod g08_expiry;
mod g09_delegation;
mod g10_exceptions;
mod g11_chain;
mod g12_transport;
mod g13_clock_skew;
mod g14_tokens;
mod g15_ceiling;
mod g16_preconditions;
mod g17_roles;
mod g18_self_approval;
mod g19_quorum;
mod g20_revocation;
mod g21_approved_policy;
mod g22_budgets;
mod g23_scope;
mod g24_tasks;
mod g25_hops;
mod g26_hop_names;
mod g27_upstreams;
mod g28_anchors;
mod g29_prunes;
mod g30_holds;
mod g31_old_receipts;
mod g32_checkpoints;
mod hashing;
mod http;
mod needs;
mod one_process;
mod outages;
mod pending;
mod pruned_charges;
mod replies;
mod retention;
mod series;
mod spending;
mod storage;
mod sums;
mod tasks;
mod thresholds;
mod tokens;
mod unlisted;
mod values;
mod volume;
mod widening;

use std::sync::LazyLock;

use ctrlrun_reports::{Catalogue, CatalogueId};

use crate::scenario::Suite;

/// What nearly every scenario uses.
mod prelude {
    pub use ctrlrun_harness::internal::{APPROVAL_TTL, LEASE, Pick, Span, StoreFeature, Table};
    pub use ctrlrun_model::internal::protocol::{
        Capability as Can, Entry, Failure, Hook, Instruction, Kind, Resolution, Who,
    };
    pub use ctrlrun_model::internal::{Change, Does, Event, Step, Worker};
    pub use ctrlrun_reports::CatalogueId::*;
    pub use serde_json::{Value, json};

    pub use super::needs::*;
    pub use crate::names::STRANGER;
    pub use crate::not_passed::{Checked, NotPassed};
    pub use crate::scenario::{Applies, Need, Suite, policy_scenario, scenario};
    pub use crate::solved_policy::SolvedPolicy;
    pub use crate::solver::{Case, Proposal, Stop};
    pub use crate::trial::Refusal::*;
    pub use crate::trial::*;
}

pub fn suites(catalogue: Catalogue) -> &'static [Suite] {
    &SUITES[..catalogue.ids().len()]
}

pub static SUITES: LazyLock<[Suite; CatalogueId::ALL.len()]> = LazyLock::new(|| {
    [
        g01_approved_action::suite(),
        g02_one_execution::suite(),
        g03_duplicates::suite(),
        g04_one_winner::suite(),
        g05_ambiguity::suite(),
        g06_unknown_actions::suite(),
        g07_principals::suite(),
        g08_expiry::suite(),
        g09_delegation::suite(),
        g10_exceptions::suite(),
        g11_chain::suite(),
        g12_transport::suite(),
        g13_clock_skew::suite(),
        g14_tokens::suite(),
        g15_ceiling::suite(),
        g16_preconditions::suite(),
        g17_roles::suite(),
        g18_self_approval::suite(),
        g19_quorum::suite(),
        g20_revocation::suite(),
        g21_approved_policy::suite(),
        g22_budgets::suite(),
        g23_scope::suite(),
        g24_tasks::suite(),
        g25_hops::suite(),
        g26_hop_names::suite(),
        g27_upstreams::suite(),
        g28_anchors::suite(),
        g29_prunes::suite(),
        g30_holds::suite(),
        g31_old_receipts::suite(),
        g32_checkpoints::suite(),
    ]
});
