//! Idle drivers, kept between scenarios because starting one can be slow.

use std::sync::Mutex;

use super::{Launcher, Process, lock};

pub struct Pool {
    launcher: Launcher,
    idle: Mutex<Vec<Process>>,
    /// Each idle driver may hold database connections, of which a server has few.
    most: usize,
}

impl Pool {
    pub fn new(launcher: Launcher, most: usize) -> Self {
        Self { launcher, idle: Mutex::default(), most }
    }

    /// A driver that has shaken hands, if one is idle.
    pub fn take(&self) -> Option<Process> {
        lock(&self.idle).pop()
    }

    pub fn launcher(&self) -> &Launcher {
        &self.launcher
    }

    pub fn put_back(&self, process: Process) {
        let mut idle = lock(&self.idle);
        if idle.len() < self.most {
            idle.push(process);
        }
    }

    /// Ends every idle driver.
    pub fn clear(&self) {
        lock(&self.idle).clear();
    }
}
