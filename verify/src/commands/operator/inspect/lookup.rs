//! Which action an id or a key stands for.

use ctrlrun_kernel::store::{Filter, ReceiptRow, StoreError};
use ctrlrun_kernel::{Event, EventKind, Listed, Records};

use crate::failure::Failure;

/// A key stands for its latest attempt, and an approval for the call that spent it, or else for the
/// one that asked. What is none of these is taken for an action's id.
pub fn action_id(records: &Records, given: &str) -> Result<String, Failure> {
    // An agent chooses its keys, so one must not be able to hide the action, receipt or approval
    // whose id it copies.
    let of_action = Filter { action_id: Some(given.to_owned()), ..Filter::default() };
    if first(records, &of_action, |_: Event| Some(()))?.is_some() {
        return Ok(given.to_owned());
    }
    if let Some(approval) = records.approval(given)? {
        let spender = |event: Event| {
            let is_it = event.kind == EventKind::ApprovalConsumed
                && event.approval_id.as_deref() == Some(given);
            event.action_id.filter(|_| is_it)
        };
        let spent = approval.consumed_at.map(|_| first(records, &Filter::default(), spender));
        let asker = approval.action().map(|action| action.id);
        return Ok(spent.transpose()?.flatten().or(asker).unwrap_or(given.to_owned()));
    }
    if given.starts_with("ctr_") {
        let of_receipt = |row: ReceiptRow| row.action_id.filter(|_| row.id == given);
        if let Some(id) = first(records, &Filter::default(), of_receipt)? {
            return Ok(id);
        }
    }
    Ok(records.effect(given)?.map_or(given.to_owned(), |effect| effect.action_id))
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
