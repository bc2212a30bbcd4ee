//! Which action an id or a key stands for.

use ctrlrun_kernel::store::{Effect, Filter, ReceiptRow, StoreError};
use ctrlrun_kernel::{Event, EventKind, Listed, Records};

use crate::failure::Failure;

/// A key stands for its latest attempt, and an approval for the call that spent it, or else for the
/// one that asked. The effect comes with it if a key was given.
pub fn action(records: &Records, given: &str) -> Result<(String, Option<Effect>), Failure> {
    // An agent chooses its keys, so one must not be able to hide the action, receipt or approval
    // whose id it copies.
    if let Some(id) = by_id(records, given)? {
        return Ok((id, None));
    }
    let unknown =
        || format!("there is no action {given}, nor a receipt, approval or effect of that name");
    let effect = records.effect(given)?.ok_or_else(|| Failure::refused(unknown()))?;
    Ok((effect.action_id.clone(), Some(effect)))
}

fn by_id(records: &Records, given: &str) -> Result<Option<String>, StoreError> {
    let of_action = Filter { action_id: Some(given.to_owned()), ..Filter::default() };
    if first(records, &of_action, |_: Event| Some(()))?.is_some()
        || first(records, &of_action, |_: ReceiptRow| Some(()))?.is_some()
    {
        return Ok(Some(given.to_owned()));
    }
    if let Some(approval) = records.approval(given)? {
        let spender = |event: Event| {
            let is_it = event.kind == EventKind::ApprovalConsumed
                && event.approval_id.as_deref() == Some(given);
            event.action_id.filter(|_| is_it)
        };
        let spent = approval.consumed_at.map(|_| first(records, &Filter::default(), spender));
        let asker = approval.action().map(|action| action.id);
        return Ok(spent.transpose()?.flatten().or(asker));
    }
    let of_receipt = |row: ReceiptRow| row.action_id.filter(|_| row.id == given);
    if given.starts_with("ctr_") {
        first(records, &Filter::default(), of_receipt)
    } else {
        Ok(None)
    }
}

/// What `pick` makes of the first row that it takes.
fn first<R: Listed, T>(
    records: &Records,
    filter: &Filter,
    pick: impl Fn(R) -> Option<T>,
) -> Result<Option<T>, StoreError> {
    enum Stop<T> {
        Found(T),
        Failed(StoreError),
    }
    impl<T> From<StoreError> for Stop<T> {
        fn from(error: StoreError) -> Self {
            Self::Failed(error)
        }
    }
    match records.each(filter, |row| pick(row).map(Stop::Found).map_or(Ok(()), Err)) {
        Ok(()) => Ok(None),
        Err(Stop::Found(found)) => Ok(Some(found)),
        Err(Stop::Failed(error)) => Err(error),
    }
}
