//! What an action costs each budget above it.

use jiff::SignedDuration;
use serde_json::{Map, Value};

use super::{Authority, Budget, Delegations, Grant};
use crate::{json, yaml::quote};

/// The metric that charges 1 for each action.
pub const COUNT: &str = "count";

/// An amount to set against one budget. Budgets that share a grant and metric share a ledger row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Charge {
    /// The grant or delegation whose budget it is.
    pub grant_id: String,
    /// The budget's metric.
    pub metric: String,
    /// What this action adds. Never negative.
    pub amount: i64,
    /// The largest sum, cut to the largest that a ledger can add up.
    pub limit: i64,
    /// How long a charge counts. Whole seconds.
    pub window: SignedDuration,
}

/// An action lacks a usable amount for a budget's metric.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "grant {} has a budget on {}, so that argument must be an integer from 0 to 2^63-1",
    quote(.grant_id), quote(.metric)
)]
pub struct Unmeasurable {
    /// The grant whose budget it is.
    pub grant_id: String,
    /// The budget's metric.
    pub metric: String,
}

impl Budget {
    /// What these arguments add to the sum. An absent amount is never taken for zero.
    pub fn amount(&self, arguments: &Map<String, Value>) -> Option<i64> {
        if self.metric == COUNT {
            return Some(1);
        }
        let digits = json::digits(arguments.get(&self.metric)?.as_number()?)?;
        digits.parse().ok().filter(|amount| *amount >= 0)
    }

    /// The limit, cut to the largest sum that a ledger can add up.
    pub fn ledger_limit(&self) -> i64 {
        (&self.limit).try_into().unwrap_or(i64::MAX)
    }
}

impl Authority {
    /// The charges of an action that passed under this grant or delegation: its own budgets', then
    /// its ancestors' from the root down. `delegations` must be those that it passed with.
    pub fn charges(
        &self,
        grant_id: &str,
        arguments: &Map<String, Value>,
        delegations: &Delegations,
    ) -> Result<Vec<Charge>, Unmeasurable> {
        let mut charges = Vec::new();
        let mut charge = |grant_id: &str, grant: &Grant| {
            for budget in &grant.budgets {
                let (grant_id, metric) = (grant_id.to_string(), budget.metric.clone());
                let Some(amount) = budget.amount(arguments) else {
                    return Err(Unmeasurable { grant_id, metric });
                };
                let (limit, window) = (budget.ledger_limit(), budget.window);
                charges.push(Charge { grant_id, metric, amount, limit, window });
            }
            Ok(())
        };
        if let Some(root) = self.root(grant_id) {
            charge(grant_id, &root.grant)?;
        } else if let Some(Ok(chain)) = self.chain(grant_id, delegations) {
            charge(grant_id, chain.nodes[0].1)?;
            chain.ancestors().try_for_each(|(id, grant)| charge(id, grant))?;
        }
        Ok(charges)
    }
}
