//! A run: the scratch space, the handshake, and the workers that play the scenarios.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Instant;

use ctrlrun_kernel::Mode;
use ctrlrun_reports::{ScenarioResult, Status};

use crate::casting::{Casting, Part, driver_lacks};
use crate::guarantees::SUITES;
use crate::halt::{Checked, Halt};
use crate::options::{Options, RunError};
use crate::protocol::{Capability, Hello};
use crate::remote::Remote;
use crate::scenario::{Play, Scenario, Staging, Suite};
use crate::scratch::{self, Server, Site};
use crate::script::Script;
use crate::solver::Case;
use crate::stage::{Documents, Stage};
use crate::world::{Lane, Shared, Workbench, World};

/// After this many, the driver is taken to hang for good, and the rest is not waited for.
const MOST_TIMEOUTS: u64 = 3;

/// Something to play.
#[derive(Clone, Copy)]
pub enum Job<'a> {
    Scenario(&'static Suite, &'static Scenario),
    Script(&'a Script),
}

/// What came of a job, and the user's action that it was played on.
pub struct Played {
    pub result: ScenarioResult,
    pub case: Option<Case>,
}

/// Everything that a run found: scenarios in catalogue order, then scripts.
pub struct Findings {
    pub hello: Option<Hello>,
    pub played: Vec<Played>,
}

struct Run<'a> {
    options: &'a Options,
    shared: Shared,
    site: Site,
    casting: Casting,
    /// Why nothing can be played, if the handshake showed that.
    obstacle: Option<(Status, String)>,
    /// For each guarantee, what the policy lacks for it to apply.
    lacks: [OnceLock<Option<String>>; 24],
}

pub fn run(
    documents: &Documents,
    options: &Options,
    progress: &(dyn Fn(&ScenarioResult) + Sync),
) -> Result<Findings, RunError> {
    if documents.policy.mode() == Mode::Observe {
        return Err(RunError::ObserveMode);
    }
    // Declared first, so that it is removed last: after every driver that might write to it.
    let folder = scratch::folder()?;
    let site = match &options.postgres {
        Some(url) => Site::Postgres(Arc::new(Server::reach(url).map_err(RunError::Store)?)),
        None => Site::Sqlite(folder.path().into()),
    };
    // Workers mostly wait. On Postgres each costs several connections, of which there are few.
    let most = if options.postgres.is_some() { 4 } else { 8 };
    let workers = thread::available_parallelism().map_or(4, |cores| 2 * cores.get()).min(most);
    let mut run = Run {
        options,
        shared: Shared {
            launcher: options.deployment.launcher(folder.path())?,
            capabilities: Vec::new(),
            folder: folder.path().into(),
            patience: options.patience,
            interrupted: Arc::clone(&options.interrupted),
            timeouts: AtomicU64::new(0),
            requests: AtomicU64::new(0),
        },
        site,
        casting: Casting::new(Stage::new(documents.clone(), folder.path())?, options.policy_only),
        obstacle: None,
        lacks: Default::default(),
    };
    let mut bench = run.workbench().map_err(|halt| RunError::Store(format!("{halt:?}")))?;
    let hello = run.meet(&mut bench)?;
    let played = run.play_all(bench, workers, progress);
    if options.interrupted.load(Ordering::SeqCst) {
        return Err(RunError::Interrupted);
    }
    Ok(Findings { hello, played })
}

impl Run<'_> {
    fn workbench(&self) -> Checked<Workbench> {
        Ok(Workbench {
            idle: Default::default(),
            remote: Remote::start()?,
            scratch: self.site.scratch()?,
            proxy: None,
        })
    }

    /// Learns what the deployment can do, and that it loads the policy and opens a store.
    fn meet(&mut self, bench: &mut Workbench) -> Result<Option<Hello>, RunError> {
        let mut hello = None;
        match self.handshake(bench, &mut hello) {
            Ok(()) => {}
            Err(Halt::Interrupted) => return Err(RunError::Interrupted),
            Err(Halt::NotApplicable(why)) => return Err(RunError::Deployment(self.redacted(&why))),
            Err(Halt::Error(why)) => self.obstacle = Some((Status::Error, self.redacted(&why))),
            Err(other) => self.obstacle = Some((Status::Error, format!("{other:?}"))),
        }
        Ok(hello)
    }

    fn handshake(&mut self, bench: &mut Workbench, hello: &mut Option<Hello>) -> Checked {
        let own = Arc::clone(&self.casting.own);
        *hello = World::new(&self.shared, bench, Arc::clone(&own))?.greet(Lane::FIRST)?;
        self.shared.capabilities = hello.iter().flat_map(|it| it.capabilities.clone()).collect();
        let backend = match self.site {
            Site::Sqlite(_) => Capability::Sqlite,
            Site::Postgres(_) => Capability::Postgres,
        };
        if !self.shared.can(backend) {
            self.obstacle = Some((Status::NotApplicable, driver_lacks(backend)));
            return Ok(());
        }
        World::new(&self.shared, bench, own)?.ready(&[Lane::FIRST])
    }

    fn play_all(
        &self,
        bench: Workbench,
        workers: usize,
        progress: &(dyn Fn(&ScenarioResult) + Sync),
    ) -> Vec<Played> {
        let of_suite =
            |suite: &'static Suite| suite.scenarios.iter().map(move |it| Job::Scenario(suite, it));
        let jobs: Vec<_> = SUITES
            .iter()
            .flat_map(of_suite)
            .chain(self.options.scripts.iter().map(Job::Script))
            .collect();
        // The long ones go first, so that no worker is left alone with one at the end.
        let mut order: Vec<_> = (0..jobs.len()).collect();
        order.sort_by_key(
            |at| matches!(jobs[*at], Job::Scenario(_, it) if it.staging == Staging::Nothing),
        );
        let (next, done) =
            (AtomicUsize::new(0), jobs.iter().map(|_| OnceLock::new()).collect::<Vec<_>>());
        let work = |mut bench: Option<Workbench>| {
            while let Some(&at) = order.get(next.fetch_add(1, Ordering::Relaxed)) {
                let played = self.play(jobs[at], &mut bench);
                progress(&played.result);
                let _ = done[at].set(played);
            }
        };
        thread::scope(|scope| {
            for _ in 1..workers {
                scope.spawn(|| work(None));
            }
            work(Some(bench));
        });
        done.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    /// Where to play a job, or the verdict that it gets unplayed.
    fn cast(&self, job: Job) -> Result<Part, (Status, String)> {
        if let Job::Scenario(suite, scenario) = job {
            if !self.options.selects(&scenario.id) {
                return Err((Status::Skipped, "not selected".into()));
            }
            let lacks = self.lacks[suite.guarantee.index()]
                .get_or_init(|| self.casting.policy_lacks(suite));
            lacks.clone().map_or(Ok(()), |why| Err((Status::NotApplicable, why)))?;
        }
        self.obstacle.clone().map_or(Ok(()), Err)?;
        let part = match job {
            Job::Scenario(_, scenario) => self.casting.part(scenario, &self.shared, &self.site),
            Job::Script(script) => script.part(&self.casting, &self.shared),
        };
        let part = part.map_err(|why| (Status::NotApplicable, why))?;
        if self.shared.interrupted.load(Ordering::SeqCst) {
            return Err((Status::Error, "interrupted".into()));
        }
        if self.shared.timeouts.load(Ordering::Relaxed) >= MOST_TIMEOUTS {
            return Err((
                Status::Error,
                format!("not run: the driver had hung {MOST_TIMEOUTS} times"),
            ));
        }
        Ok(part)
    }

    fn play(&self, job: Job, bench: &mut Option<Workbench>) -> Played {
        let began = Instant::now();
        let mut result = match job {
            Job::Scenario(_, it) => ScenarioResult::new(&it.id, it.claim, Status::Pass),
            Job::Script(it) => ScenarioResult::new(&it.name, &it.claim, Status::Pass),
        };
        let part = match self.cast(job) {
            Ok(part) => part,
            Err((status, why)) => {
                (result.status, result.reason) = (status, Some(why));
                return Played { result, case: None };
            }
        };
        let attempt =
            catch_unwind(AssertUnwindSafe(|| self.perform(job, &part, bench, &mut result)));
        match attempt
            .unwrap_or_else(|_| Err(Halt::error("the grader panicked, which is a bug in ctrlrun")))
        {
            Ok(()) => {
                let played_on = |why| format!("played on the built-in example, because {why}");
                result.notes.extend(part.stands_in.iter().map(played_on));
            }
            Err(Halt::NotApplicable(why)) => {
                // If the example does not load, what counts is what the user's policy lacks.
                (result.status, result.reason) =
                    (Status::NotApplicable, part.stands_in.clone().or(Some(why)));
            }
            Err(halt) => {
                let why = if let Halt::Error(why) = halt { why } else { "interrupted".into() };
                (result.status, result.reason) = (Status::Error, Some(self.redacted(&why)));
                // Its store and its connections are in an unknown state.
                *bench = None;
            }
        }
        result.seconds = began.elapsed().as_secs_f64();
        Played { result, case: part.case.filter(|_| part.stands_in.is_none()) }
    }

    /// Plays a job, and writes a failure into its result.
    fn perform(
        &self,
        job: Job,
        part: &Part,
        bench: &mut Option<Workbench>,
        result: &mut ScenarioResult,
    ) -> Checked {
        let ready = bench.take().map_or_else(|| self.workbench(), Ok)?;
        let mut world = World::new(&self.shared, bench.insert(ready), Arc::clone(&part.stage))?;
        part.case.iter().for_each(|case| world.adopt(case));
        let (verdict, rerun) = match job {
            Job::Script(script) => (script.play(&mut world), ["--script", &script.path]),
            Job::Scenario(_, scenario) => {
                let verdict = match (scenario.play, &part.case) {
                    (Play::OnAction(play), Some(case)) => play(&mut world, case),
                    (Play::OnAction(_), None) => Err(Halt::error("no action was cast")),
                    (Play::OnPolicy(play), _) => play(&mut world),
                };
                (verdict, ["--only", &scenario.id])
            }
        };
        result.notes = std::mem::take(&mut world.notes);
        let (reason, expected, observed) = match verdict {
            Err(Halt::Broken { expected, observed }) => {
                (format!("expected: {expected}"), expected, observed)
            }
            Err(Halt::ControlFailed { expected, observed }) => {
                ("control failed".into(), expected, observed)
            }
            other => return other,
        };
        let mut evidence = world.counterexample(expected, self.redacted(&observed))?;
        evidence.steps.iter_mut().for_each(|step| step.outcome = self.redacted(&step.outcome));
        let words = self.options.rerun.iter().map(String::as_str).chain(rerun);
        evidence.rerun = self.redacted(&shlex::try_join(words).unwrap_or_default());
        (result.status, result.reason, result.counterexample) =
            (Status::Fail, Some(reason), Some(evidence));
        Ok(())
    }

    fn redacted(&self, text: &str) -> String {
        match &self.site {
            Site::Postgres(server) => server.redact(text),
            Site::Sqlite(_) => text.into(),
        }
    }
}
