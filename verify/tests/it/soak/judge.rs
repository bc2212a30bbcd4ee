//! Holds the store against the log of what really ran.

use std::collections::{HashMap, HashSet};

use ctrlrun_kernel::store::{self, Delegation, Effect, EffectState, Filter, LedgerRow, ReceiptRow};
use ctrlrun_kernel::*;
use ctrlrun_reports::{AuditReport, Note};
use jiff::Timestamp;

use super::fleet::Log;
use super::worker::HASTY;
use super::{AMOUNT, limit};
use crate::project::text;

/// By action, the result and the error of each receipt of an admitted call. None began after its
/// delegation was revoked.
fn outcomes(records: &Records) -> HashMap<String, (String, String)> {
    let delegations = records.all::<Delegation>(&Filter::default()).unwrap();
    let revoked: HashMap<_, _> =
        delegations.into_iter().flat_map(|it| Some((it.id, it.revoked_at?))).collect();
    let mut outcomes = HashMap::new();
    let note = |row: ReceiptRow| {
        if let Some(result @ ("committed" | "failed" | "ambiguous")) = row.result.as_deref() {
            let receipt = row.document().unwrap();
            let started: Timestamp = text(&receipt["started_at"]).parse().unwrap();
            let ended = revoked.get(text(&receipt["authority_grant_id"]));
            assert!(ended.is_none_or(|at| started <= *at), "it began after {ended:?}: {receipt}");
            let outcome =
                (result.to_owned(), receipt["error"].as_str().unwrap_or_default().to_owned());
            assert!(
                outcomes.insert(row.action_id.unwrap(), outcome).is_none(),
                "stored twice: {receipt}"
            );
        }
        Ok::<_, Error>(())
    };
    records.each(&Filter::default(), note).unwrap();
    outcomes
}

/// The actions of which the store says that someone took them for failed.
fn given_up(records: &Records) -> HashSet<String> {
    let mut actions = HashSet::new();
    let note = |event: Event| {
        let is_hasty = event.kind == EventKind::EffectResolved && event.data()["resolver"] == HASTY;
        actions.extend(event.action_id.filter(|_| is_hasty));
        Ok::<_, Error>(())
    };
    records.each(&Filter::default(), note).unwrap();
    actions
}

pub fn judge(url: &str, log: &Log, audit: &AuditReport) {
    let (records, all) = (Records::new(store::open(url).unwrap()), Filter::default());
    let effects = records.all::<Effect>(&all).unwrap();
    let effects: HashMap<_, _> = effects.iter().map(|effect| (&effect.key, effect)).collect();
    let (outcomes, given_up) = (outcomes(&records), given_up(&records));

    let (mut happened, mut attempts, mut approvals): (HashSet<_>, HashSet<_>, HashSet<_>) =
        Default::default();
    let (mut spent, mut deeds) = (0, HashMap::<_, u32>::new());
    for run in &log.runs {
        assert!(effects.contains_key(&run.key), "dispatched with no reservation: {run:?}");
        assert!(attempts.insert(&run.token), "one attempt ran twice: {run:?}");
        assert!(
            run.approval.iter().all(|id| approvals.insert(id)),
            "an approval was spent twice: {run:?}"
        );
        let was_given_up = given_up.contains(&run.action_id);
        if log.ended.contains(&run.action_id) {
            let (result, error) = outcomes
                .get(&run.action_id)
                .unwrap_or_else(|| panic!("its outcome was lost: {run:?}"));
            let is_late = error.contains("(reported too late");
            let says_so = match &*run.result {
                "committed" if is_late || was_given_up => error.starts_with("success (reported"),
                _ => is_late || *result == run.result,
            };
            assert!(says_so, "{run:?} has the receipt {result}: {error}");
        }
        if run.acted {
            *deeds.entry(&run.key).or_default() += 1;
            spent += AMOUNT * u64::from(run.is_charged);
        }
        if run.acted && !was_given_up {
            assert!(
                happened.insert(&run.key),
                "it happened twice, and no record says why: {run:?}"
            );
            let effect = effects[&run.key];
            assert_ne!(
                effect.state,
                EffectState::Failed,
                "it happened, and its key is open: {run:?}"
            );
        }
    }
    let ledger = records.all::<LedgerRow>(&all).unwrap();
    let held: i64 =
        ledger.iter().filter(|row| row.released_at.is_none()).map(|row| row.amount).sum();
    assert!(
        (spent..=limit()).contains(&(held as u64)),
        "spent {spent}, held {held}, of {}",
        limit()
    );

    for effect in effects.values().filter(|effect| effect.resolved_by.is_none()) {
        let is_reported = matches!(effect.state, EffectState::Committed | EffectState::Failed);
        let hit_ceiling = effect.attempt > 3;
        assert!(
            !is_reported || hit_ceiling || outcomes.contains_key(&effect.action_id),
            "no receipt: {effect:?}"
        );
    }
    let chain = records.check_chain().unwrap();
    assert!(chain.is_whole(), "{chain:?}");
    assert!(
        audit.findings.is_empty() && audit.problems.is_empty(),
        "{:#?} {:#?}",
        audit.findings,
        audit.problems
    );
    let notes: Vec<_> = audit.notes.iter().map(|note| (&*note.kind, note.count)).collect();

    let twice = deeds.values().filter(|count| **count > 1).count();
    eprintln!(
        "{} calls, {} runs, {} receipts, {twice} effects twice after a hasty resolution\n{:?}\nnotes: {notes:?}",
        log.calls,
        log.runs.len(),
        chain.verified,
        log.sights
    );
    let is_odd = |note: &&Note| ["raced_revocation", "records_differ"].contains(&&*note.kind);
    assert_eq!(audit.notes.iter().find(is_odd).map(|note| &note.rows), None);
}
