//! A run: the scratch space, the handshake, and the threads that play the scenarios.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use ctrlrun_harness::internal::{
    Backend, Postgres, SOME_DAY, Sandbox, ScratchFolder, Shared, Sqlite, Table,
};
use ctrlrun_kernel::Mode;
use ctrlrun_model::internal::protocol::{Hello, Kind};
use ctrlrun_model::internal::{Arrival, Worker};
use ctrlrun_reports::ScenarioResult;

use crate::inputs::{InputPicker, Inputs, require};
use crate::job::{Job, Played};
use crate::not_passed::{Checked, NotPassed};
use crate::options::{Options, RunError};
use crate::recording::{Recording, Rows, add_stray};
use crate::solved_policy::{Documents, SolvedPolicy};
use crate::trial::Trial;

/// After this many, the driver is taken to hang for good, and the rest is not waited for.
const MOST_TIMEOUTS: u64 = 3;
/// How often a scenario is played while the scratch store is in trouble.
const MOST_TRIES: usize = 3;

/// Everything that a run found: scenarios in catalogue order, then scripts.
pub struct Findings<'a> {
    pub hello: Option<Hello>,
    pub played: Vec<Played<'a>>,
    /// Kept to take passwords out of the report.
    pub backend: Box<dyn Backend>,
}

struct Run<'a> {
    options: &'a Options,
    shared: Arc<Shared>,
    backend: &'a dyn Backend,
    picker: InputPicker,
    /// Whether anything can be played, as the handshake showed.
    handshake: Checked,
    /// How often a store was found in trouble.
    store_troubles: AtomicU64,
}

/// One thread's sandbox, and what was played in it.
#[derive(Default)]
struct Player<'a> {
    sandbox: Option<Sandbox>,
    played: Vec<(usize, Played<'a>)>,
    strays: Vec<Arrival>,
}

pub fn run<'a>(
    documents: &Documents,
    options: &'a Options,
    progress: &(dyn Fn(&ScenarioResult) + Sync),
) -> Result<Findings<'a>, RunError> {
    if documents.policy.mode() == Mode::Observe {
        return Err(RunError::ObserveMode);
    }
    // Declared first, so that it is removed last: after every driver that might write to it.
    let folder = ScratchFolder::for_grading()?;
    let interrupted = &options.interrupted;
    let backend: Box<dyn Backend> = match &options.postgres {
        Some(url) => Box::new(Postgres::reach(url, interrupted).map_err(RunError::Store)?),
        None => Box::new(Sqlite(folder.path().into())),
    };
    let subject = options.deployment.subject(folder.path())?;
    let own = SolvedPolicy::new(documents.clone(), folder.path(), interrupted)?;
    let mut run = Run {
        options,
        shared: Arc::new(Shared::new(subject, options.patience, Arc::clone(interrupted))),
        backend: &*backend,
        picker: InputPicker::new(own, options.policy_only),
        handshake: Ok(()),
        store_troubles: AtomicU64::new(0),
    };
    let (mut first, mut hello) = (Player::default(), None);
    run.handshake = run.shake_hands(&mut first, &mut hello)?;
    let played = run.play_all(Job::all(options), first, progress);
    Ok(Findings { hello, played, backend })
}

impl Run<'_> {
    fn sandbox<'p>(&self, kept: &'p mut Option<Sandbox>) -> Checked<&'p mut Sandbox> {
        let new =
            || Sandbox::new(Arc::clone(&self.shared), self.backend, self.picker.own.settings());
        let sandbox = kept.take().map_or_else(new, Ok)?;
        Ok(kept.insert(sandbox))
    }

    /// Learns what the subject can do, and that it loads the policy and opens a store.
    fn shake_hands(
        &self,
        player: &mut Player,
        hello: &mut Option<Hello>,
    ) -> Result<Checked, RunError> {
        let mut tries = 1..MOST_TRIES;
        loop {
            let mut can_open = Ok(());
            let opened = self.sandbox(&mut player.sandbox).and_then(|sandbox| {
                *hello = Some(sandbox.shake_hands()?);
                can_open = require(&self.shared, [self.backend.capability()]);
                sandbox.begin(None, self.picker.own.settings(), SOME_DAY)?;
                if can_open.is_ok() {
                    sandbox.ready(&[Worker::FIRST])?;
                }
                Ok(())
            });
            match opened {
                Ok(()) => return Ok(can_open),
                Err(NotPassed::NotApplicable(why)) => {
                    return Err(RunError::Deployment(self.backend.redact(&why)));
                }
                Err(failure) => {
                    let health =
                        player.sandbox.take().map_or(Ok(()), |mut it| self.check_store(&mut it));
                    if health.is_ok() || tries.next().is_none() {
                        return Ok(health.and(Err(failure)));
                    }
                }
            }
        }
    }

    fn threads(&self, jobs: usize) -> usize {
        // They mostly wait.
        let usual = thread::available_parallelism().map_or(4, |cores| 2 * cores.get());
        let most = self.options.jobs.map_or(usual.min(self.backend.usual_sandboxes()), usize::from);
        (1..=most.min(jobs)).rfind(|threads| self.backend.has_room_for(*threads, 0)).unwrap_or(1)
    }

    fn play_all<'j>(
        &self,
        jobs: Vec<Job<'j>>,
        mut first: Player<'j>,
        progress: &(dyn Fn(&ScenarioResult) + Sync),
    ) -> Vec<Played<'j>> {
        let play = |player: &mut Player<'j>, at: usize| {
            let played = self.play(jobs[at], player);
            progress(&played.result(self.options, self.backend));
            player.played.push((at, played));
        };
        let threads = self.threads(jobs.len());
        let (mut order, alone): (Vec<_>, Vec<_>) = (0..jobs.len()).partition(|at| {
            threads == 1 || self.backend.has_room_for(threads, jobs[*at].extra_workers())
        });
        alone.into_iter().for_each(|at| play(&mut first, at));
        // The long ones go first, so that no thread is left alone with one at the end.
        order.sort_by_key(|at| !jobs[*at].is_long());
        let next = AtomicUsize::new(0);
        let work = |mut player: Player<'j>| {
            while let Some(&at) = order.get(next.fetch_add(1, Ordering::Relaxed)) {
                play(&mut player, at);
            }
            self.finish(player)
        };
        let mut played = thread::scope(|scope| {
            let others: Vec<_> =
                (1..threads).map(|_| scope.spawn(|| work(Player::default()))).collect();
            let mut played = work(first);
            for other in others {
                played
                    .extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            played
        });
        played.sort_by_key(|(at, _)| *at);
        played.into_iter().map(|(_, played)| played).collect()
    }

    /// Drains the remote, so that what came late is judged with the rest.
    fn finish<'j>(&self, mut player: Player<'j>) -> Vec<(usize, Played<'j>)> {
        let mut recordings: Vec<_> =
            player.played.iter_mut().flat_map(|it| &mut it.1.recordings).collect();
        if let (Some(mut sandbox), Some(last)) = (player.sandbox, recordings.last_mut()) {
            let drained = sandbox.drain(self.options.drain).map_err(NotPassed::from);
            last.ended = last.ended.clone().and(drained);
            player.strays.extend(sandbox.take_strays());
        }
        player.strays.into_iter().for_each(|arrival| add_stray(&mut recordings, arrival));
        player.played
    }

    fn inputs(&self, job: Job) -> Checked<Inputs> {
        if self.options.interrupted.load(Ordering::SeqCst) {
            return Err(NotPassed::Interrupted);
        }
        job.applies(&self.picker, self.options)?;
        self.handshake.clone()?;
        let inputs = job.inputs(&self.picker, &self.shared, self.backend)?;
        if self.shared.timeouts() >= MOST_TIMEOUTS {
            return Err(NotPassed::error(format!(
                "not run: the driver had hung {MOST_TIMEOUTS} times"
            )));
        }
        Ok(inputs)
    }

    fn play<'j>(&self, job: Job<'j>, player: &mut Player) -> Played<'j> {
        let mut played = Played::new(job);
        if !job.is_played(self.options) {
            return played;
        }
        let inputs = match self.inputs(job) {
            Ok(inputs) => inputs,
            Err(why) => return Played { unplayed: Some(why), ..played },
        };
        let began = Instant::now();
        for _ in 0..MOST_TRIES {
            let troubles = self.store_troubles.load(Ordering::SeqCst);
            let sandbox = match self.sandbox(&mut player.sandbox) {
                Ok(sandbox) => sandbox,
                Err(why) => return Played { unplayed: Some(why), ..played },
            };
            let mut recording = self.record(job, &inputs, sandbox);
            let is_suspect =
                matches!(recording.ended, Err(NotPassed::Broken(_) | NotPassed::Error(_)))
                    || recording
                        .history
                        .replies()
                        .any(|(_, it)| it.as_ref().is_err_and(|it| it.kind == Kind::Fault));
            let mut health = if is_suspect { self.check_store(sandbox) } else { Ok(()) };
            if is_suspect && self.store_troubles.load(Ordering::SeqCst) != troubles {
                health = health
                    .and(Err(NotPassed::error("the scratch stores were in trouble meanwhile")));
            }
            if let Err(trouble) = health.clone() {
                recording.discard_verdict(trouble);
            }
            if matches!(recording.ended, Err(NotPassed::Error(_) | NotPassed::Interrupted)) {
                // Its store and its connections are in an unknown state.
                player
                    .strays
                    .extend(player.sandbox.take().into_iter().flat_map(|mut it| it.take_strays()));
            }
            played.recordings.push(recording);
            if health.is_ok() || self.options.interrupted.load(Ordering::SeqCst) {
                break;
            }
        }
        Played { seconds: began.elapsed().as_secs_f64(), inputs: Some(inputs), ..played }
    }

    fn check_store(&self, sandbox: &mut Sandbox) -> Checked {
        let health = sandbox.store().check_health();
        self.store_troubles.fetch_add(health.is_err().into(), Ordering::SeqCst);
        Ok(health?)
    }

    fn record(&self, job: Job, inputs: &Inputs, sandbox: &mut Sandbox) -> Recording {
        let Inputs { policy, case, .. } = inputs;
        let now = case.as_ref().or(policy.solver.cases().first()).map_or(SOME_DAY, |case| case.now);
        let begun =
            sandbox.begin(Some(job.origin()), policy.settings(), now).map_err(NotPassed::from);
        let mut trial = Trial::new(sandbox, Arc::clone(policy), self.options.level());
        let play = AssertUnwindSafe(|| begun.and_then(|()| job.play(&mut trial, case.as_ref())));
        let ended = catch_unwind(play).unwrap_or_else(|_| {
            Err(NotPassed::error("the grader panicked, which is a bug in ctrlrun"))
        });
        let settled = trial.sandbox.settle().map_err(NotPassed::from);
        let mut recording = Recording {
            history: trial.sandbox.end(),
            expectations: trial.take_expectations(),
            ended: ended.and(settled),
            concerns: job.concerns(),
            rows: Rows::default(),
        };
        let is_broken = matches!(recording.verdict().0, Err(NotPassed::Broken(_)));
        if is_broken || (recording.ended.is_ok() && recording.breaks_a_check()) {
            // The finding stands without them.
            let mut rows = |table| trial.records().all(table).ok().flatten().unwrap_or_default();
            let (receipts, events, effects) =
                (rows(Table::Receipts), rows(Table::Events), rows(Table::Effects));
            recording.rows = Rows { receipts, events, effects };
        }
        recording
    }
}
