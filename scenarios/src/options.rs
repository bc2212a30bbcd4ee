//! What a run is asked to do, and why one may not start.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{fs, io};

use ctrlrun_harness::internal::{DriverCommand, Subject};
use ctrlrun_model::internal::Check;
use ctrlrun_reports::{Catalogue, Selection};

use crate::known::KnownFailures;
use crate::not_passed::Level;
use crate::script::Script;

const PYTHON_DRIVER: &str = include_str!("python_driver.py");

/// Whose kernel to grade.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Deployment {
    /// Ours, through this `ctrlrun` binary's `driver` command.
    Reference(PathBuf),
    /// The one behind this shell command.
    Driver(OsString),
    /// The `ctrlrun` package of this Python interpreter.
    Python(PathBuf),
}

impl Deployment {
    pub(crate) fn subject(&self, folder: &Path) -> io::Result<Box<dyn Subject>> {
        let (program, arguments) = match self {
            Self::Reference(binary) => (binary.into(), vec!["driver".into()]),
            Self::Driver(command) => ("/bin/sh".into(), vec!["-c".into(), command.clone()]),
            Self::Python(interpreter) => {
                let script = folder.join("ctrlrun_driver.py");
                fs::write(&script, PYTHON_DRIVER)?;
                (interpreter.into(), vec![script.into()])
            }
        };
        Ok(Box::new(DriverCommand { program, arguments }))
    }
}

/// How to grade.
#[non_exhaustive]
pub struct Options {
    /// Whose kernel.
    pub deployment: Deployment,
    /// The server to make scratch schemas on. Without one, scratch stores are SQLite files.
    pub postgres: Option<String>,
    /// The scenarios to play. With none named, all are played, unless there are scripts.
    pub only: Selection,
    /// The guarantees to grade. It is the newest if `only` or a script needs that.
    pub catalogue: Catalogue,
    /// The user's own scenarios.
    pub scripts: Vec<Script>,
    /// Failures that do not fail the run.
    pub known_failures: KnownFailures,
    /// Never let the built-in example stand in for the user's policy.
    pub policy_only: bool,
    /// Judge only what reaches the remote. Differences in replies and records become notes.
    pub safety_only: bool,
    /// How many histories to generate. With any number, the scenarios that take long are played too.
    pub explore: Option<NonZero<u64>>,
    /// The same seed gives the same histories, for one policy, selection, store and set of capabilities.
    pub seed: u64,
    /// The folder in which to save each shrunk history as a script. It has to exist.
    pub counterexamples: Option<PathBuf>,
    /// The most scenarios to play at once. Without it, that follows from the machine and the server.
    pub jobs: Option<NonZero<usize>>,
    /// How long the drivers are left running after their last reply, for an execution that comes late.
    pub drain: Duration,
    /// How long a driver may take over one reply.
    pub patience: Duration,
    /// The command that starts this run, to which `--only` can be added.
    pub rerun: Vec<String>,
    /// Set it to end the run early. Scratch stores are still removed.
    pub interrupted: Arc<AtomicBool>,
}

impl Options {
    /// Every scenario, on SQLite.
    pub fn new(deployment: Deployment) -> Self {
        // Our kernel sets no timer, so all that it does is done when it exits.
        let has_timers = !matches!(deployment, Deployment::Reference(_));
        Self {
            deployment,
            postgres: None,
            only: Selection::default(),
            catalogue: Catalogue::default(),
            scripts: Vec::new(),
            known_failures: KnownFailures::default(),
            policy_only: false,
            safety_only: false,
            explore: None,
            seed: 1,
            counterexamples: None,
            jobs: None,
            drain: Duration::from_secs(has_timers.into()),
            patience: Duration::from_secs(20),
            rerun: vec!["ctrlrun".into(), "verify".into()],
            interrupted: Arc::default(),
        }
    }

    /// The catalogue whose guarantees get a row.
    #[doc(hidden)]
    pub fn rows(&self) -> Catalogue {
        match self.scripts.iter().all(|script| script.plan.fits(self.catalogue)) {
            true => self.only.catalogue(self.catalogue),
            false => Catalogue::NEWEST,
        }
    }

    pub(crate) fn level(&self) -> Level {
        if self.safety_only { Level::Safety } else { Level::Conformance }
    }

    /// The safety checks that `only` names.
    pub(crate) fn named_checks(&self) -> impl Iterator<Item = &'static Check> {
        self.only.spelt_out().filter_map(Check::named)
    }

    /// Whether `only` spells this id out, alone or as one of a group such as `G5/explored/*`.
    pub(crate) fn names(&self, id: &str) -> bool {
        self.only.spells_out(id)
    }

    fn scripts_alone(&self) -> bool {
        !self.scripts.is_empty() && self.only.is_empty()
    }

    pub(crate) fn selects(&self, scenario: &str) -> bool {
        !self.scripts_alone() && self.only.includes(scenario)
    }

    pub(crate) fn is_partial(&self) -> bool {
        self.scripts_alone() || self.only.is_partial()
    }
}

/// Why there is no report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The policy enforces nothing.
    #[error(
        "the policy is in observe mode, which refuses nothing, so no guarantee can hold\n  \
         help: grade a copy that says `mode: enforce`"
    )]
    ObserveMode,
    /// The server of the scratch stores cannot be used.
    #[error("{0}")]
    Store(String),
    /// The deployment cannot load the policy, or a gate does not run its plain call.
    #[error("{0}")]
    Deployment(String),
    /// The scratch folder cannot be used.
    #[error("cannot write scratch files: {0}")]
    Scratch(#[from] io::Error),
    /// A script cannot be written to [`Options::counterexamples`].
    #[error("cannot write {}: {}", .0.display(), .1)]
    Unsaved(PathBuf, io::Error),
    /// [`Options::interrupted`] was set.
    #[error("interrupted; the scratch stores were removed")]
    Interrupted,
    /// [`verify`](crate::verify) was asked for more than its report holds.
    #[error("this report holds G1 to G24 alone; `verify_catalogue` grades the others too")]
    BeyondG24,
}
