//! From what was played on a gate to its report.

use std::ops::Range;

use ctrlrun_harness::internal::gate::StoreServer;
use ctrlrun_model::internal::History;
use ctrlrun_reports::internal::NO_FORCED_RACE;
use ctrlrun_reports::{
    GuaranteeId, GuaranteeRow, PolicyInfo, ScenarioResult, Status, Subject, VerifyReport,
};
use jiff::Timestamp;

use super::trial::Flow;
use super::verdict::{conclude, fail, first_violation};
use super::{Attack, GateFile, GateOptions, Played};
use crate::job::redact;
use crate::report::sha256;

pub struct Findings {
    pub histories: Vec<History>,
    pub controls: Range<usize>,
    pub scenarios: Vec<(&'static Attack, Played)>,
    pub scripts: Vec<Played>,
    pub explored: Vec<(GuaranteeId, ScenarioResult)>,
}

pub fn assemble(
    file: &GateFile,
    options: &GateOptions,
    server: &StoreServer,
    started_at: Timestamp,
    findings: Findings,
) -> VerifyReport {
    let Findings { histories, controls, scenarios, scripts, explored } = findings;
    let judged = |Played { mut result, course }| {
        if let Some((own, ended)) = course {
            conclude(&mut result, &histories[own], &ended, &options.rerun);
        }
        result
    };
    let mut rows: Vec<(GuaranteeId, ScenarioResult)> = Vec::new();
    for (attack, played) in scenarios {
        let mut result = judged(played);
        if result.status == Status::Fail {
            result
                .reason
                .iter_mut()
                .for_each(|it| *it += &format!("\nusual fix: {}.", attack.usual_fix));
        }
        let has_graded_sibling =
            rows.iter().any(|(id, it)| *id == attack.guarantee && it.status.is_graded());
        if attack.is_race() && result.status == Status::NotApplicable && has_graded_sibling {
            result.notes.push(NO_FORCED_RACE.into());
        }
        rows.push((attack.guarantee, result));
    }
    // A fault that the plain calls already show gets a row, unless a scenario has reported one.
    if let Some((history, check, violation)) = first_violation(&histories[controls])
        && rows.iter().all(|(_, it)| it.status != Status::Fail)
    {
        let mut result = ScenarioResult::new(check.id, check.claim, Status::Fail);
        fail(&mut result, history, violation, &options.rerun);
        rows.push((check.guarantee, result));
    }
    rows.extend(explored);
    let mut scripts: Vec<_> = scripts.into_iter().map(judged).collect();
    let mut named: Vec<_> = rows.iter_mut().map(|(_, result)| result).collect();
    let problems = options.known_failures.apply(&mut named);
    named
        .into_iter()
        .chain(&mut scripts)
        .for_each(|result| redact(result, |text| server.redact(text)));

    let row = |id| {
        GuaranteeRow::new(id, rows.iter().filter(|it| it.0 == id).map(|it| it.1.clone()).collect())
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
        partial: options.scripts_alone() || options.only.is_partial(),
        guarantees: GuaranteeId::ALL.map(row).into(),
        scripts,
        problems,
    }
}
