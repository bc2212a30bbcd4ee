//! The processes of a sandbox, and which worker each stands for.

use ctrlrun_model::internal::Worker;

use crate::subject::WorkerProcess;

/// Names one process. A worker may have several in turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Serial(u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// It gets the worker's next step.
    Current,
    /// It finishes its steps on a kernel that is out of date, and dies with its worker.
    Replaced,
    /// One of its steps is no longer waited for, and it is no longer the worker's.
    LeftWaiting,
}

pub struct Running {
    serial: Serial,
    pub worker: Worker,
    pub place: Place,
    pub process: Box<dyn WorkerProcess>,
    /// Whether its kernel was built from the current settings and store.
    pub is_open: bool,
    /// Whether its store failed it after an executor had run. It may store that outcome at any time.
    pub owes_outcome: bool,
}

impl Running {
    fn is_current(&self, worker: Worker) -> bool {
        self.worker == worker && self.place == Place::Current
    }
}

#[derive(Default)]
pub struct Workers {
    running: Vec<Running>,
    /// What these still do counts.
    closed: Vec<Box<dyn WorkerProcess>>,
    started: u64,
}

impl Workers {
    pub fn add(&mut self, worker: Worker, process: Box<dyn WorkerProcess>) {
        self.started += 1;
        let (serial, place) = (Serial(self.started), Place::Current);
        self.running.push(Running {
            serial,
            worker,
            place,
            process,
            is_open: false,
            owes_outcome: false,
        });
    }

    pub fn get(&mut self, serial: Serial) -> Option<&mut Running> {
        self.running.iter_mut().find(|it| it.serial == serial)
    }

    pub fn current(&mut self, worker: Worker) -> Option<&mut Running> {
        self.running.iter_mut().find(|it| it.is_current(worker))
    }

    /// That of the worker's current process.
    pub fn serial(&self, worker: Worker) -> Option<Serial> {
        self.running.iter().find(|it| it.is_current(worker)).map(|it| it.serial)
    }

    pub fn is_open(&self, worker: Worker) -> bool {
        self.running.iter().any(|it| it.is_current(worker) && it.is_open)
    }

    pub fn mark_open(&mut self, worker: Worker) {
        self.current(worker).into_iter().for_each(|it| it.is_open = true);
    }

    /// Has each worker build a new kernel when it is next used.
    pub fn outdate_kernels(&mut self) {
        self.running.iter_mut().for_each(|it| it.is_open = false);
    }

    /// Frees the worker's place for another process.
    pub fn replace(&mut self, worker: Worker) {
        self.current(worker).into_iter().for_each(|it| it.place = Place::Replaced);
    }

    /// Takes a process out. Dropping it kills it.
    pub fn remove(&mut self, serial: Serial) -> Option<Box<dyn WorkerProcess>> {
        self.running.extract_if(.., |it| it.serial == serial).next().map(|it| it.process)
    }

    /// Kills the worker's processes, and says which they were.
    pub fn kill(&mut self, worker: Worker) -> Vec<Serial> {
        let is_its = |it: &mut Running| it.worker == worker && it.place != Place::LeftWaiting;
        self.running.extract_if(.., is_its).map(|it| it.serial).collect()
    }

    /// Kills the processes that owe an outcome, and says which they were.
    pub fn kill_owing(&mut self) -> Vec<Serial> {
        self.running.extract_if(.., |it| it.owes_outcome).map(|it| it.serial).collect()
    }

    /// Tells these processes that no request will follow.
    pub fn close(&mut self, which: impl Fn(&Running) -> bool) {
        self.closed.retain_mut(|it| !it.process().has_ended());
        for Running { mut process, .. } in self.running.extract_if(.., |it| which(it)) {
            process.close();
            self.closed.push(process);
        }
    }

    pub fn have_closed_ended(&mut self) -> bool {
        self.closed.iter_mut().all(|it| it.process().has_ended())
    }

    pub fn kill_closed(&mut self) {
        self.closed.clear();
    }
}
