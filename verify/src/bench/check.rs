//! A figure counts only if the store holds exactly what the clients were told it does.

use std::sync::atomic::{AtomicBool, Ordering};

use ctrlrun_kernel::store::{
    Access, Approval, ApprovalStatus, Effect, EffectState, Filter, LedgerRow, Options, StoreError,
};
use ctrlrun_kernel::{Listed, Records};

use super::fault;
use super::workload::Written;
use crate::failure::Failure;

/// Reads the store back through a connection of its own.
pub fn store(url: &str, acknowledged: Written, stop: &AtomicBool) -> Result<(), Failure> {
    if stop.load(Ordering::Relaxed) {
        return Err(fault("it was interrupted"));
    }
    let wrong =
        |what| Err(Failure::refused(format!("the store is wrong, so there is no figure: {what}")));
    let records = Records::new(Options::new().access(Access::Existing).open(url).map_err(fault)?);
    let chain = records.check_chain().map_err(fault)?;
    if !chain.breaks.is_empty() {
        return wrong(format!("the receipt chain has {} breaks", chain.breaks.len()));
    }

    let mut stored = Written { receipts: chain.chained, ..Written::default() };
    each(&records, |effect: Effect| {
        stored += Written::key(&effect.key);
        stored.reserved += u64::from(effect.attempt == 1 && effect.state == EffectState::Reserved);
        stored.committed +=
            u64::from(effect.attempt == 1 && effect.state == EffectState::Committed);
    })?;
    each(&records, |approval: Approval| {
        stored.approvals += u64::from(approval.status == ApprovalStatus::Consumed);
    })?;
    each(&records, |charge: LedgerRow| stored.charges += u64::from(charge.released_at.is_none()))?;

    let counts = |written: Written| {
        [
            ("reserved effects", written.reserved),
            ("committed effects", written.committed),
            ("receipts", written.receipts),
            ("spent approvals", written.approvals),
            ("charges", written.charges),
        ]
    };
    match counts(stored).into_iter().zip(counts(acknowledged)).find(|(a, b)| a != b) {
        Some(((what, held), (_, told))) => wrong(format!("it has {held} {what}, not {told}")),
        None if stored != acknowledged => wrong("its keys are not those that were won".to_owned()),
        None => Ok(()),
    }
}

fn each<T: Listed>(records: &Records, mut visit: impl FnMut(T)) -> Result<(), Failure> {
    let visit = |row| {
        visit(row);
        Ok::<_, StoreError>(())
    };
    records.each(&Filter::default(), visit).map_err(fault)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::{Clients, Job, Until, Workload};
    use super::*;

    #[test]
    fn a_lost_row_a_second_winner_and_a_broken_chain_each_fail() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.db");
        let (url, stop) = (format!("sqlite://{}", path.display()), Arc::default());
        let (workload, until) = (Workload::Action, Until::Done(5));
        let job = Job { url: url.clone(), workload, durable: false, clients: 2, until, process: 0 };
        let written = Clients::open(&job).unwrap().run(&stop).unwrap().written;
        store(&url, written, &stop).unwrap();

        let complaint = |written| format!("{:?}", store(&url, written, &stop).unwrap_err());
        assert!(
            complaint(Written { committed: 6, ..written }).contains("5 committed effects, not 6")
        );
        assert!(complaint(Written { receipts: 4, ..written }).contains("5 receipts, not 4"));
        assert!(complaint(Written { keys: 0, ..written }).contains("keys"));
        let edit = "UPDATE receipts SET hash = NULL WHERE seq = 2";
        rusqlite::Connection::open(path).unwrap().execute_batch(edit).unwrap();
        assert!(complaint(written).contains("chain"));
    }
}
