//! An effect key, and the attempt that has it or had it last.

use jiff::Timestamp;

use super::Obstacle::{self, Certain, Possible};
use super::{Barrier, State};
use crate::protocol::Resolution;
use crate::step::StepId;

#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    pub phase: Phase,
    /// How many attempts it has had.
    pub attempts: u64,
    /// The call that began the last of them.
    pub(super) holder: StepId,
    /// The lease ends at some instant from the first to the second, as gates differ in renewing it.
    pub(super) lease: (Timestamp, Timestamp),
    /// The grants that the attempt runs under, and when each expires.
    pub(super) grants: Vec<(String, Option<Timestamp>)>,
    /// The continuations that were left unused when their attempts were given up.
    pub(super) abandoned: Vec<String>,
    /// Why no attempt may follow, even if the gate has the key down as failed. Keeping this beside
    /// the phase blames such a gate for that one mistake, and not for all that follows from it.
    pub(super) closed_by: Option<Barrier>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Running {
        is_resumed: bool,
    },
    Suspended(String),
    Committed,
    Failed {
        is_resolved: bool,
    },
    /// With the barrier that names the cause.
    InDoubt(Barrier),
}

impl Key {
    pub fn is_leased(&self) -> bool {
        matches!(self.phase, Phase::Running { .. } | Phase::Suspended(_))
    }

    pub fn may_have_lapsed(&self, now: Timestamp) -> bool {
        self.is_leased() && now > self.lease.0
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        self.is_leased().then_some(self.lease.0)
    }

    pub(super) fn enter(&mut self, phase: Phase) {
        if let Phase::Suspended(unused) = std::mem::replace(&mut self.phase, phase) {
            self.abandoned.push(unused);
        }
    }

    /// What stands in the way of another attempt.
    pub(super) fn obstacles(&self, now: Timestamp, max_attempts: Option<u64>) -> Vec<Obstacle> {
        let held = match self.phase {
            Phase::Suspended(_) => Barrier::Suspended,
            _ => Barrier::Running,
        };
        let mut found = match self.phase {
            Phase::Failed { .. } => Vec::new(),
            Phase::Committed => vec![Certain(Barrier::Committed)],
            Phase::InDoubt(cause) => vec![Certain(cause)],
            _ if now > self.lease.1 => vec![Certain(Barrier::Lapsed)],
            _ if now > self.lease.0 => vec![Certain(held), Possible(Barrier::Lapsed)],
            _ => vec![Certain(held)],
        };
        if matches!(self.phase, Phase::Failed { .. }) {
            found.extend(self.closed_by.map(Certain));
        }
        if max_attempts.is_some_and(|most| self.attempts >= most) {
            let is_open = found.is_empty();
            found.push(if is_open { Certain } else { Possible }(Barrier::Ceiling));
        }
        found
    }
}

impl State {
    /// The same state, with this key in another phase.
    pub(super) fn moving(&self, key: &str, phase: Phase) -> Self {
        self.with(|next| next.keys.get_mut(key).into_iter().for_each(|it| it.enter(phase.clone())))
    }

    /// As [`State::moving`], once somebody has seen that the lease has lapsed.
    pub(super) fn giving_up(&self, key: &str) -> Self {
        self.moving(key, Phase::InDoubt(Barrier::InDoubt))
    }

    pub(super) fn closing(mut self, key: &str, by: Option<Barrier>) -> Self {
        self.keys.get_mut(key).into_iter().for_each(|it| it.closed_by = by);
        self
    }

    /// Whoever has found out is believed, whatever was reported before.
    pub(super) fn resolving(&self, key: &str, to: Resolution) -> Self {
        let phase = match to {
            Resolution::Committed => Phase::Committed,
            Resolution::Failed => Phase::Failed { is_resolved: true },
        };
        self.moving(key, phase).closing(key, None)
    }
}
