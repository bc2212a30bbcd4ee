//! What a grant's budgets have spent, counted as the gate counts it.

use std::collections::HashMap;

use ctrlrun_kernel::internal::json::integer;
use ctrlrun_kernel::internal::time::millis;
use ctrlrun_kernel::store::{Effect, EffectState, Filter, LedgerRow};
use ctrlrun_kernel::{Grant, Policy, Records};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::View;
use crate::failure::Failure;

pub fn view(records: &Records, policy: &Policy, id: &str) -> Result<View, Failure> {
    let (grant, now) = (find(records, policy, id)?, Timestamp::now());
    let mut unsettled = HashMap::new();
    records.each(&Filter::default(), |effect: Effect| {
        if !matches!(effect.state, EffectState::Committed | EffectState::Failed) {
            unsettled.insert(effect.key, effect.state);
        }
        Ok::<_, Failure>(())
    })?;
    let of_grant = Filter { grant_id: Some(id.to_owned()), ..Filter::default() };

    let (mut budgets, mut text) = (Vec::new(), vec![format!("grant {id}")]);
    for budget in &grant.budgets {
        let since = now.checked_sub(budget.window).unwrap_or(Timestamp::MIN);
        let (mut consumed, mut holding) = (0, Vec::<(LedgerRow, &str)>::new());
        records.each(&of_grant, |row: LedgerRow| {
            if row.metric == budget.metric && row.released_at.is_none() {
                // An unsettled charge counts however old it is.
                let state = unsettled.get(&row.effect_key);
                if state.is_some() || row.consumed_at >= since {
                    consumed += i128::from(row.amount);
                }
                holding.extend(state.map(|state| (row, state.as_str())));
            }
            Ok::<_, Failure>(())
        })?;
        let held: i128 = holding.iter().map(|(row, _)| i128::from(row.amount)).sum();

        let (metric, limit, window) = (&budget.metric, &budget.limit, budget.window);
        text.push(format!("  {metric}: {consumed} of {limit} in {window:#}, {held} held"));
        text.extend(holding.iter().map(|(row, state)| {
            format!("    {} held by {} ({state})", row.amount, row.effect_key)
        }));
        let holder = |(row, state): &(LedgerRow, &str)| {
            json!({
                "effect_key": row.effect_key,
                "state": state,
                "amount": row.amount,
                "attempt": row.attempt,
                "consumed_at": millis(row.consumed_at),
            })
        };
        budgets.push(json!({
            "metric": metric,
            "limit": integer(limit),
            "window_seconds": window.as_secs(),
            "consumed": consumed,
            "held": held,
            "holding": holding.iter().map(holder).collect::<Value>(),
        }));
    }
    text.extend(budgets.is_empty().then(|| "  no budgets".to_owned()));
    Ok((
        json!({"schema": "ctrlrun.budget/v1", "grant_id": id, "at": millis(now), "budgets": budgets}),
        text,
    ))
}

fn find(records: &Records, policy: &Policy, id: &str) -> Result<Grant, Failure> {
    let root = policy.authority().and_then(|authority| authority.root(id));
    if let Some(root) = root.filter(|root| root.envelope.is_none()) {
        return Ok(root.grant.clone());
    }
    let rows = records.lineage(id)?;
    let row = rows.iter().find(|row| row.id == id);
    row.ok_or_else(|| format!("there is no grant {id}"))
        .and_then(|row| row.grant())
        .map_err(Failure::refused)
}
