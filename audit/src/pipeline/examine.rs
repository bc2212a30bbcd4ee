//! One audit, from its evidence to its report.

use ctrlrun_reports::internal::Examination;
use jiff::Timestamp;

use super::anchoring::Listing;
use super::intake::Taken;
use super::judging::Judge;
use super::reading::{self, Held, Reader, SmallTables};
use super::reconciling::Reconciling;
use super::report::{self, Audited};
use crate::error::AuditError;
use crate::facts::known::Known;
use crate::facts::revisions::Revisions;
use crate::rules::{delegations, erasure, hops, numbering, schema};
use crate::settings::Settings;
use crate::source::evidence::{Evidence, Records};
use crate::source::store::Store;
use crate::source::tables::{EVENTS, LEDGER};
use crate::workpapers::papers::Papers;

/// Audits the evidence. It also gives the lines of the workpapers, if those were to be kept.
pub fn examine(
    settings: &Settings,
    evidence: Evidence,
) -> Result<(Examination, Option<Papers>), AuditError> {
    let (started, medium) = (Timestamp::now(), evidence.medium());
    // First, since a misspelt column should not wait for a large store.
    let reconciling = settings.provider.as_ref().map(Reconciling::begin).transpose()?;

    let listing = settings.anchors.as_deref().map(Listing::take);

    let revisions = Revisions::new(&settings.policies);
    let reader = Reader { settings, revisions: &revisions, medium };
    let (held, mut store) = match evidence.records {
        Records::Export(input, digests) => {
            (reader.export(input, &evidence.location, digests)?, None)
        }
        Records::Store(mut store) => (reader.store(&mut store)?, Some(store)),
    };
    let Held { files, papers, taken, small, rows, mut inputs } = held;
    let Taken { mut output, survey, event_numbers, ledger_numbers, .. } = taken;
    let SmallTables {
        delegations,
        retention,
        migrations,
        absent,
        migrated_to,
        counters,
        has_continuations,
    } = small;
    let period = settings.period();
    let known = &Known {
        medium,
        period,
        catalogue: settings.catalogue,
        revisions: &revisions,
        delegations,
        retention,
        survey,
        has_continuations,
    };

    let listing = listing.map(|it| it?.catch_up(&known.retention));
    let judge = Judge { known, files: &files, papers: papers.as_ref() };
    let mut judge_groups = || {
        let chain = judge.chain(&mut output, settings.expected_head.as_ref(), listing.as_ref())?;
        let outcomes = judge.actions(&mut output)?;
        judge.approvals(&mut output)?;
        judge.scopes(&mut output)?;
        judge.keys(&mut output, &outcomes, |key| reconciling.iter().for_each(|it| it.add(key)))?;
        Ok((chain, outcomes))
    };
    let (chain, mut outcomes) = judge_groups().map_err(AuditError::Scratch)?;
    if let Some(store) = store.as_mut().filter(|store| !settings.is_at_rest && store.may_be_live())
    {
        let is_alarming = |outcomes: &_| !erasure::judge(known, outcomes).violations.is_empty();
        reading::look_again(store, &mut outcomes, chain.end.seq, is_alarming);
    }
    let issued = |table: &str| counters.get(table).copied();
    for found in [
        erasure::judge(known, &outcomes),
        delegations::judge(known),
        hops::judge_rows(known),
        numbering::judge_events(known, &event_numbers.sorted(), issued(EVENTS.name)),
        numbering::judge_ledger(known, &ledger_numbers.sorted(), issued(LEDGER.name)),
        schema::judge_tables(known, &migrations, &absent),
        schema::judge_migrations(known, &migrations, migrated_to),
    ] {
        output.keep(papers.as_ref(), found);
    }

    let store_url = store.as_ref().and_then(Store::url);
    let reconciled = reconciling.map(|it| it.finish(settings, store_url.as_deref())).transpose()?;
    let (reconciliation, provider_file) = reconciled.unzip();
    inputs.extend(provider_file);
    let audited = Audited {
        started,
        location: evidence.location,
        has_log: store.as_ref().is_some_and(Store::has_log),
        rows,
        inputs,
        chain,
        reconciliation,
    };
    Ok((report::write(settings, known, audited, output), papers))
}
