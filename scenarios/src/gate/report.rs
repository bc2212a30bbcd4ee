//! From what was played on a gate to its report.

use std::collections::BTreeMap;
use std::ops::Range;

use ctrlrun_harness::internal::gate::{Rerun, StoreServer};
use ctrlrun_model::internal::{History, NOBODY_SAID_YES};
use ctrlrun_reports::internal::{NO_FORCED_RACE, USUAL_FIX};
use ctrlrun_reports::{
    CatalogueId, GuaranteeId, GuaranteeRow, PolicyInfo, ScenarioResult, Status, Subject,
    VerifyReport,
};
use jiff::Timestamp;

use super::trial::Flow;
use super::verdict::{Checks, conclude, fail, first_violation, violations};
use super::{Attack, GateFile, GateOptions, Played};
use crate::job::redact;
use crate::report::sha256;

pub struct Findings {
    pub histories: Vec<History>,
    pub reruns: BTreeMap<usize, Rerun>,
    pub controls: Range<usize>,
    pub scenarios: Vec<(&'static Attack, Played)>,
    pub scripts: Vec<Played>,
    pub explored: Vec<(CatalogueId, ScenarioResult)>,
    pub runs_when_asked: bool,
}

/// Amounts below the gate's threshold fail every scenario that asks, whatever else that is about.
const RAISE_AMOUNTS: &str = "raise `amounts` under `approval` in the gate file, if these are too \
                             small to need a yes: a plain `ask` ran its action";

pub fn assemble(
    file: &GateFile,
    options: &GateOptions,
    server: &StoreServer,
    started_at: Timestamp,
    findings: Findings,
) -> VerifyReport {
    let Findings { mut histories, reruns, controls, scenarios, scripts, explored, runs_when_asked } =
        findings;
    let of_others = scenarios.iter().filter(|(attack, _)| !matches!(attack.checks(), Checks::All));
    let of_others: Vec<_> =
        of_others.filter_map(|(_, it)| Some(it.course.as_ref()?.0.clone())).collect();
    let moved = move_reruns(&mut histories, &reruns, &scenarios);
    let judged = |Played { mut result, course }, checks| {
        if let Some((own, ended)) = course {
            conclude(&mut result, (&histories[own], checks), &ended, &options.common.rerun);
        }
        result
    };
    let mut rows: Vec<(CatalogueId, ScenarioResult)> = Vec::new();
    for (attack, played) in scenarios {
        let mut result = judged(played, attack.checks());
        let own = moved.get(attack.id).and_then(|it| first_violation(it, Checks::All));
        if let Some((history, _, violation)) = own.filter(|_| result.status != Status::Fail) {
            fail(&mut result, history, violation, &options.common.rerun);
        }
        if result.status == Status::Fail {
            let is_unapproved =
                result.counterexample.as_ref().is_some_and(|it| it.observed == NOBODY_SAID_YES);
            let fix =
                if runs_when_asked && is_unapproved { RAISE_AMOUNTS } else { attack.usual_fix };
            result.reason.iter_mut().for_each(|it| *it += &format!("\n{USUAL_FIX}{fix}."));
        }
        let has_graded_sibling =
            rows.iter().any(|(id, it)| *id == attack.guarantee && it.status.is_graded());
        if attack.is_race() && result.status == Status::NotApplicable && has_graded_sibling {
            result.notes.push(NO_FORCED_RACE.into());
        }
        rows.push((attack.guarantee, result));
    }
    // What no scenario has reported gets a row of its check: a fault that the plain calls show, or
    // one of another guarantee than its scenario's.
    let has_failed = rows.iter().any(|(_, it)| it.status == Status::Fail);
    let unreported = of_others.into_iter().chain((!has_failed).then_some(controls));
    for history in unreported.flat_map(|places| &histories[places]) {
        for (check, violation) in violations(history) {
            if rows.iter().all(|(id, it)| *id != check.guarantee || it.status != Status::Fail) {
                let mut result = ScenarioResult::new(check.id, check.claim, Status::Fail);
                fail(&mut result, history, violation, &options.common.rerun);
                rows.push((check.guarantee, result));
            }
        }
    }
    rows.extend(explored);
    let mut scripts: Vec<_> = scripts.into_iter().map(|it| judged(it, Checks::All)).collect();
    let mut named: Vec<_> = rows.iter_mut().map(|(_, result)| result).collect();
    let problems = options.common.known_failures.apply(&mut named);
    named
        .into_iter()
        .chain(&mut scripts)
        .for_each(|result| redact(result, |text| server.redact(text)));

    let row = |id: GuaranteeId| {
        let own = rows.iter().filter(|it| it.0 == id.into());
        GuaranteeRow::new(id, own.map(|it| it.1.clone()).collect())
    };
    let GateFile { gate, source } = file;
    VerifyReport {
        started_at,
        finished_at: Timestamp::now(),
        subject: Subject::Deployment { name: gate.name.clone(), version: String::new() },
        policy: PolicyInfo {
            path: source.name().into(),
            sha256: sha256(source),
            schema: "ctrlrun.gate/v1".into(),
            mode: "enforce".into(),
            actions: Flow::all(gate).len(),
        },
        authority: None,
        store: gate.store.name().into(),
        partial: options.scripts_alone() || options.common.only.is_partial(),
        guarantees: GuaranteeId::ALL.map(row).into(),
        scripts,
        problems,
    }
}

/// A gate that runs unfinished calls again when it starts does so to those of every earlier scenario.
/// That is a finding about crashes or leases, so it goes to their scenario, if that was played.
fn move_reruns(
    histories: &mut [History],
    reruns: &BTreeMap<usize, Rerun>,
    scenarios: &[(&'static Attack, Played)],
) -> BTreeMap<&'static str, Vec<History>> {
    const LEASE: &str = "G5/lease";
    let mut moved: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (&at, rerun) in reruns {
        let to = if rerun.has_short_lease { LEASE } else { "G5/crash" };
        let mut played =
            scenarios.iter().filter_map(|(attack, it)| Some((attack.id, &it.course.as_ref()?.0)));
        let from = played.clone().find(|(_, own)| own.contains(&at)).map(|(id, _)| id);
        if from.is_some_and(|from| from != to && from != LEASE) && played.any(|(id, _)| id == to) {
            let whole = histories[at].clone();
            histories[at].events.truncate(rerun.events);
            if violations(&histories[at]).is_empty() {
                moved.entry(to).or_default().push(whole);
            }
        }
    }
    moved
}
