//! Which of the model's transitions a history has reached, and which rules it has put to the test.

use std::ops::BitOr;

use super::{Barrier, Rule};

macro_rules! transitions {
    ($($variant:ident $name:literal,)*) => {
        /// A way in which the model goes on, other than by refusing.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Transition { $($variant,)* }

        const NAMES: &[&str] = &[$($name,)*];
    };
}

transitions! {
    Keyless "call runs with no key",
    FirstAttempt "call runs as a first attempt",
    SecondAttempt "call runs as a second attempt",
    LaterAttempt "call runs as a third or later attempt",
    AfterResolution "call runs after a resolution",
    Approved "call spends an approval",
    ApprovedByMany "call spends the approval of a quorum",
    ApprovedAtExpiry "call spends an approval at its last instant",
    Waited "call runs after waiting for approval",
    Delegated "call runs under a delegation",
    Charged "call is charged",
    ChargedToLimit "call fills a budget exactly",
    AfterRelease "call fits because a charge was released",
    AfterWindow "call fits because a charge left the window",
    Commits "attempt commits",
    Fails "attempt fails",
    IsLost "attempt ends in doubt",
    Suspends "attempt suspends",
    SuspensionRefused "attempt may not suspend",
    EndsAfterLease "attempt ends after its lease, unnoticed",
    EndsInDoubt "attempt ends after it was given up",
    EndsAfterResolution "attempt ends after it was resolved",
    EndsAfterRenewal "attempt ends after its key was renewed",
    Resumes "suspension is resumed",
    ResumptionRefused "suspension may not resume",
    ResolvedFailed "person finds that nothing happened",
    ResolvedCommitted "person finds that it happened",
    ReconciledFailed "hook finds that nothing happened",
    ReconciledCommitted "hook finds that it happened",
    ReconciledUnknown "hook cannot tell",
    ReconciledLate "hook answers after the key has moved on",
    Voiced "yes is counted towards a quorum",
    VoicedAgain "yes is repeated",
    VoicedWithoutRight "yes comes from the wrong person",
    Granted "yes grants a request",
    Denied "no ends a request",
    AnsweredLate "answer comes after a request has ended",
    Delegates "delegation is made",
    Revokes "delegation is revoked",
    ChainIntact "chain verifies",
    ChainBroken "chain shows an edit",
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Coverage {
    /// A bit for each [`Transition`], and then for each [`Barrier`].
    transitions: u128,
    rules: u128,
}

const _: () = assert!(NAMES.len() + Barrier::ALL.len() <= 128 && Rule::ALL.len() <= 128);

impl Coverage {
    pub fn exercises(self, rule: Rule) -> bool {
        self.rules & Self::from(rule).rules != 0
    }

    /// Tells sets of transitions apart, nearly always.
    pub fn fingerprint(self) -> u64 {
        (self.transitions as u64) ^ ((self.transitions >> 64) as u64).rotate_left(37)
    }

    /// The name of every transition, and whether it was reached.
    pub fn transitions(self) -> impl Iterator<Item = (String, bool)> {
        let refusals = Barrier::ALL.iter().map(|it| format!("refused: {}", it.why()));
        let names = NAMES.iter().map(|name| name.to_string()).chain(refusals);
        names.enumerate().map(move |(bit, name)| (name, self.transitions >> bit & 1 == 1))
    }

    pub(super) fn when(self, holds: bool, more: impl Into<Self>) -> Self {
        if holds { self | more } else { self }
    }
}

impl<T: Into<Coverage>> BitOr<T> for Coverage {
    type Output = Self;

    fn bitor(self, other: T) -> Self {
        let other = other.into();
        Self { transitions: self.transitions | other.transitions, rules: self.rules | other.rules }
    }
}

impl From<Transition> for Coverage {
    fn from(transition: Transition) -> Self {
        Self { transitions: 1 << transition as usize, rules: 0 }
    }
}

impl From<Rule> for Coverage {
    fn from(rule: Rule) -> Self {
        Self { transitions: 0, rules: 1 << rule as usize }
    }
}

impl From<Barrier> for Coverage {
    fn from(barrier: Barrier) -> Self {
        let own = Self { transitions: 1 << (NAMES.len() + barrier as usize), rules: 0 };
        barrier.rules().iter().fold(own, |all, rule| all | *rule | rule.refusals())
    }
}
