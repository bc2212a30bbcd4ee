//! Puts an audit's results into its report.

use std::collections::BTreeMap;

use ctrlrun_kernel::Policy;
use ctrlrun_reports::internal::{
    DatedReceipt, Examination, FurtherAudit, Input, Pin, PinResult, Reconciliation,
};
use ctrlrun_reports::{AuditReport, AuditedPolicy, ChainHead, Note, Problem, ProblemKind, Source};
use jiff::Timestamp;

use super::judging::Chain;
use super::output::Output;
use crate::facts::known::Known;
use crate::facts::survey::Dated;
use crate::limits;
use crate::settings::Settings;

/// What a report holds besides the findings.
pub struct Audited {
    pub started: Timestamp,
    pub location: String,
    pub has_log: bool,
    pub rows: BTreeMap<String, u64>,
    pub inputs: Vec<Input>,
    pub chain: Chain,
    pub reconciliation: Option<Reconciliation>,
}

pub fn write(settings: &Settings, known: &Known, audited: Audited, output: Output) -> Examination {
    let Audited { started, location, has_log, rows, inputs, chain, reconciliation } = audited;
    let policy = |(revision, policy): (usize, &Policy)| AuditedPolicy {
        path: policy.file().to_owned(),
        receipts: known.survey.bound.get(&revision).copied().unwrap_or(0),
    };
    let hash = chain.end.hash.filter(|_| chain.end.seq > 0);
    let mut report = AuditReport {
        started_at: started,
        finished_at: Timestamp::now(),
        source: Source { kind: known.medium.name().to_owned(), location, rows },
        policies: settings.policies.iter().enumerate().map(policy).collect(),
        head: hash.map(|hash| ChainHead { seq: chain.end.seq, hash: hash.to_string() }),
        limits: limits::general(
            known,
            has_log,
            reconciliation.is_some(),
            chain.shown == Some(Ok(())),
        ),
        ..AuditReport::default()
    };
    let ungraded = limits::ungraded(known);
    let mut further =
        FurtherAudit { catalogue: known.catalogue, ungraded, ..FurtherAudit::default() };
    output.tally.write((&mut report, &mut further), |guarantee| limits::lacks(guarantee, known));
    report.problems.extend(unchecked_pin(&chain).into_iter().chain(unchecked_anchors(&chain)));
    report.problems.extend(reconciliation.iter().flat_map(unreconciled));
    let is_unwanted = |note: &&Note| settings.fail_on.iter().any(|it| it.includes(&note.kind));
    report.problems.extend(report.notes.iter().filter(is_unwanted).map(|note| Problem {
        kind: ProblemKind::UnwantedNote,
        id: note.kind.clone(),
        message: format!("{} (--fail-on {})", note.sentence, note.kind),
    }));

    let dated =
        |Dated { seq, id, finished }| DatedReceipt { seq, id, finished_at: finished.timestamp() };
    Examination {
        report,
        further,
        inputs,
        flags: Vec::new(),
        first_receipt: known.survey.first.clone().map(dated),
        last_receipt: known.survey.last.clone().map(dated),
        pinned_head: chain.pin,
        period: settings.days,
        timeline: chain.timeline,
        activity: output.activity.report(settings.amount_argument()),
        reconciliation,
    }
}

fn unchecked_pin(chain: &Chain) -> Option<Problem> {
    let Some(Pin { head, result: PinResult::Unchecked }) = &chain.pin else { return None };
    let (seq, first) = (head.seq, chain.start.seq.saturating_add(1));
    let message = format!(
        "the pinned head {seq} cannot be checked, because the receipts now start at {first}"
    );
    Some(Problem { kind: ProblemKind::UncheckedHead, id: "G11".into(), message })
}

fn unchecked_anchors(chain: &Chain) -> Option<Problem> {
    let Some(Err(why)) = &chain.shown else { return None };
    let message =
        format!("the anchors were not checked, since their provider is unavailable: {why}");
    Some(Problem { kind: ProblemKind::UncheckedAnchors, id: "G28".into(), message })
}

fn unreconciled(compared: &Reconciliation) -> impl Iterator<Item = Problem> {
    compared.by_kind().filter(|(kind, _)| kind.fails()).map(|(kind, same)| Problem {
        kind: ProblemKind::Unreconciled,
        id: kind.name().to_owned(),
        message: format!("{} ({}): {}.", kind.meaning(), kind.name(), same.len()),
    })
}
