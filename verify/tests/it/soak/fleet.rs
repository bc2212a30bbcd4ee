//! The soak's processes, and when what happens to them.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rand::{RngExt, rngs::StdRng};
use serde_json::json;

use super::worker::{Entry, Order, Run, Sight};
use super::{actions, pause, seeded};

const PROCESSES: usize = 8;
const STUCK: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub enum Mishap {
    /// Someone holds a lock for longer than a gate waits.
    Lock,
    FullDisk,
    Restart,
    Failover,
}

/// What the processes have said.
#[derive(Default)]
pub struct Log {
    pub calls: u64,
    pub runs: Vec<Run>,
    pub ended: HashSet<String>,
    pub sights: BTreeMap<Sight, u64>,
}

pub struct Fleet {
    test: &'static str,
    url: String,
    folder: PathBuf,
    random: StdRng,
    workers: Vec<Child>,
    listeners: Vec<JoinHandle<()>>,
    log: Arc<Mutex<Log>>,
}

impl Fleet {
    pub fn start(test: &'static str, url: &str, folder: &Path) -> Self {
        let (workers, listeners, log) = Default::default();
        let mut fleet = Self {
            test,
            url: url.into(),
            folder: folder.into(),
            random: seeded(),
            workers,
            listeners,
            log,
        };
        fleet.workers = (0..PROCESSES).map(|_| fleet.spawn()).collect();
        fleet
    }

    fn spawn(&mut self) -> Child {
        let mut worker = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", self.test, "--nocapture"])
            .env(
                "CTRLRUN_SOAK_WORKER",
                json!([self.url, self.folder, self.random.random::<u32>()]).to_string(),
            )
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (lines, log) =
            (BufReader::new(worker.stdout.take().unwrap()).lines(), self.log.clone());
        // The workers learn how far the soak has come from this file's length.
        let mut calls =
            File::options().append(true).create(true).open(self.folder.join("calls")).unwrap();
        self.listeners.retain(|listener| !listener.is_finished());
        self.listeners.push(std::thread::spawn(move || {
            for entry in lines.flat_map(|line| serde_json::from_str(&line.unwrap())) {
                let mut log = log.lock().unwrap();
                match entry {
                    Entry::Call => log.calls += calls.write(b".").unwrap() as u64,
                    Entry::Ran(run) => log.runs.push(run),
                    Entry::Ended(action_id) => drop(log.ended.insert(action_id)),
                    Entry::Saw(sight) => *log.sights.entry(sight).or_default() += 1,
                }
            }
        }));
        worker
    }

    #[track_caller]
    fn until(&mut self, holds: impl Fn(&Log) -> bool) {
        let began = Instant::now();
        while !holds(&self.log.lock().unwrap()) {
            assert!(
                began.elapsed() < STUCK,
                "stuck, having seen {:?}",
                self.log.lock().unwrap().sights
            );
            assert!(self.workers.iter_mut().all(|worker| worker.try_wait().unwrap().is_none()));
            pause();
        }
    }

    /// Does something, and waits until a worker has seen this because of it.
    fn provoke(&mut self, sight: Sight, cause: impl FnOnce(&mut Self)) {
        let before = self.log.lock().unwrap().sights.get(&sight).copied();
        cause(self);
        self.until(|log| log.sights.get(&sight).copied() > before);
    }

    fn tell(&mut self, worker: usize, order: Order) {
        writeln!(self.workers[worker].stdin.as_ref().unwrap(), "{}", json!(order)).unwrap();
    }

    pub fn tell_all(&mut self, order: Order) {
        (0..PROCESSES).for_each(|worker| self.tell(worker, order));
    }

    /// Breaks the store while an executor runs, and waits until that has been noticed.
    pub fn strike(&mut self, sight: Sight, break_store: impl FnOnce(&mut Self)) {
        let worker = self.random.random_range(0..PROCESSES);
        self.provoke(Sight::Held, |fleet| fleet.tell(worker, Order::Hold));
        self.provoke(sight, |fleet| {
            break_store(fleet);
            fleet.tell(worker, Order::LetGo);
        });
    }

    /// Keeps the processes going until they have made enough calls, and come across everything.
    pub fn torment(mut self, mut befall: impl FnMut(&mut Self, Mishap)) -> Log {
        let kills = 20.max(actions() / 500);
        for kill in 1..=kills {
            self.until(|log| log.calls >= actions() * kill / (kills + 1));
            let (place, successor) = (self.random.random_range(0..PROCESSES), self.spawn());
            let mut victim = std::mem::replace(&mut self.workers[place], successor);
            victim.kill().and_then(|()| victim.wait()).unwrap();
            let mishaps = [
                (kill % 40 == 3, Mishap::FullDisk),
                (kill % 700 == 5, Mishap::Lock),
                (kill == kills / 2, Mishap::Restart),
                (kill == kills * 3 / 4, Mishap::Failover),
            ];
            mishaps
                .into_iter()
                .filter(|(is_due, _)| *is_due)
                .for_each(|(_, it)| befall(&mut self, it));
        }
        use Sight::{BudgetExhausted, LateSuccess, Revoked, SpentApproval, StaleResolution};
        let sights = [BudgetExhausted, LateSuccess, Revoked, SpentApproval, StaleResolution];
        let least = actions().max(self.log.lock().unwrap().calls + 100);
        self.until(|log| log.calls >= least && sights.iter().all(|it| log.sights.contains_key(it)));
        self.tell_all(Order::Stop);
        for mut worker in self.workers {
            // `wait` would close its stdin, and so end it early.
            let _lifeline = worker.stdin.take();
            assert!(worker.wait().unwrap().success());
        }
        self.listeners.into_iter().for_each(|listener| listener.join().unwrap());
        eprintln!("{kills} kills");
        std::mem::take(&mut self.log.lock().unwrap())
    }
}
