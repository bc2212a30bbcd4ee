//! Grading a gate that a gate file describes. It needs no policy and no driver, and is judged on
//! what reaches the remote alone.

#![allow(missing_docs, reason = "every item is internal")]

mod attacks;
mod control;
mod explore;
mod file;
mod report;
mod trial;
mod verdict;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use ctrlrun_harness::internal::gate::{GateSandbox, StoreServer};
use ctrlrun_model::internal::Origin;
use ctrlrun_reports::{Exploration, ScenarioResult, Status, VerifyReport};

pub use attacks::ATTACKS;
use attacks::Attack;
pub use explore::{GateScript, RULES};
pub use file::GateFile;

use crate::not_passed::{Checked, NotPassed};
use crate::{Options, Progress, RunError};
use trial::Trial;

/// How to grade a gate.
pub struct GateOptions {
    /// Without it, a throwaway server is started.
    pub store_url: Option<String>,
    pub scripts: Vec<GateScript>,
    /// What every run has. The fields about a policy, a driver and its stores are not read.
    pub common: Options,
}

impl GateOptions {
    fn scripts_alone(&self) -> bool {
        !self.scripts.is_empty() && self.common.only.is_empty()
    }
}

/// A scenario or a script whose verdict waits until the remote is drained.
struct Played {
    result: ScenarioResult,
    /// The places of its histories and how it ended, unless it was not played.
    course: Option<(Range<usize>, Checked)>,
}

pub fn grade(
    file: &GateFile,
    options: &GateOptions,
    progress: &dyn Fn(Progress),
) -> Result<(VerifyReport, Option<Exploration>), RunError> {
    let graded = run(file, options, progress);
    // Whatever else went wrong may have been the interrupt's doing.
    if options.common.interrupted.load(Ordering::SeqCst) {
        Err(RunError::Interrupted)
    } else {
        graded
    }
}

fn run(
    file: &GateFile,
    options: &GateOptions,
    progress: &dyn Fn(Progress),
) -> Result<(VerifyReport, Option<Exploration>), RunError> {
    let (started_at, gate, interrupted) =
        (jiff::Timestamp::now(), &file.gate, &options.common.interrupted);
    let server = StoreServer::reach(gate.store, options.store_url.as_deref(), interrupted)
        .map_err(|why| RunError::Store(why.to_string()))?;
    let unusable = |why: NotPassed| RunError::Deployment(server.redact(&why.to_string()));
    let limits = (options.common.patience, options.common.drain);
    let sandbox = GateSandbox::new(gate.clone().into(), &server, limits, Arc::clone(interrupted));
    let mut t = Trial::new(sandbox.map_err(|why| unusable(why.into()))?);
    let (controls, ended) = t.play(None, control::play);
    ended.map_err(unusable)?;
    let mut control_notes = std::mem::take(&mut t.notes);

    let mut play = |result: &mut ScenarioResult, origin, steps: &dyn Fn(&mut Trial) -> Checked| {
        let began = Instant::now();
        let course = t.play(Some(origin), steps);
        result.seconds = began.elapsed().as_secs_f64();
        result.notes =
            std::mem::take(&mut control_notes).into_iter().chain(t.notes.drain(..)).collect();
        progress(Progress::Played(result));
        Some(course)
    };
    let mut scenarios: Vec<_> =
        ATTACKS.iter().map(|it| (it, unplayed(it, file, options))).collect();
    let mut due: Vec<_> =
        scenarios.iter_mut().filter(|(_, it)| it.result.reason.is_none()).collect();
    due.sort_by_key(|(attack, _)| attack.turn);
    for (attack, played) in due {
        played.course = play(&mut played.result, Origin::Scenario(attack.id.into()), &|t| {
            t.checks = attack.checks();
            (attack.play)(t)
        });
    }
    let scripts = options.scripts.iter().map(|script| {
        let mut result = ScenarioResult::new(&script.name, &script.claim, Status::Error);
        let course = play(&mut result, Origin::Script(script.path.clone()), &|t| script.play(t));
        Played { result, course }
    });
    let scripts = scripts.collect();
    let explored = explore::explore(&mut t, options, progress)?;
    t.sandbox.drain().map_err(|_| RunError::Interrupted)?;

    let histories = std::mem::take(&mut t.sandbox.recorder.histories);
    let reruns = std::mem::take(&mut t.sandbox.recorder.reruns);
    let findings = report::Findings {
        controls,
        scenarios,
        scripts,
        explored: explored.rows,
        histories,
        reruns,
        runs_when_asked: t.habits.runs_when_asked,
    };
    Ok((report::assemble(file, options, &server, started_at, findings), explored.exploration))
}

/// Its result has a reason if it is not to be played.
fn unplayed(attack: &Attack, file: &GateFile, options: &GateOptions) -> Played {
    let mut result = ScenarioResult::new(attack.id, attack.claim, Status::Skipped);
    if options.scripts_alone() || !options.common.only.includes(attack.id) {
        result.reason = Some("not selected".into());
    } else if let Some(lack) = attack.lack(&file.gate) {
        (result.status, result.reason) = (Status::NotApplicable, Some(lack.into()));
    }
    Played { result, course: None }
}
