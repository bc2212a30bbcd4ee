//! Which of the model's transitions a history has reached, and which rules it has put to the test.

use std::ops::BitOr;

use ctrlrun_reports::{Catalogue, CatalogueId};

use super::{Barrier, Rule};

macro_rules! transitions {
    ($($variant:ident $name:literal $(of $guarantee:ident)?,)*) => {
        /// A way in which the model goes on, other than by refusing.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Transition { $($variant,)* }

        /// Each with the guarantees, beyond G24, without which it is never taken.
        const NAMES: &[(&str, &[CatalogueId])] = &[$(($name, &[$(CatalogueId::$guarantee)?]),)*];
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
    Hops "hop is made" of G25,
    UnderHop "call runs under a hop" of G25,
    Anchors "head is anchored" of G28,
    AnchorsHold "anchors pass the check" of G28,
    Prunes "receipts are pruned" of G29,
    PrunesCharges "receipts are pruned with their charges" of G29,
    PrunesAfterRelease "receipts are pruned that a hold once kept" of G30,
    PlacesHold "hold is placed" of G30,
    ReleasesHold "hold is released" of G30,
    AnchorsSuperseded "anchors pass the check after a prune" of G32,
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

    /// The name of every transition of a catalogue, and whether it was reached.
    pub fn transitions(self, catalogue: Catalogue) -> impl Iterator<Item = (String, bool)> {
        let ways = NAMES.iter().map(move |(name, of)| {
            of.iter().all(|id| catalogue.has(*id)).then(|| name.to_string())
        });
        let refusals = Barrier::ALL.iter().map(move |it| {
            catalogue.has(it.rules()[0].guarantee()).then(|| format!("refused: {}", it.why()))
        });
        let names = ways.chain(refusals).enumerate();
        names.filter_map(move |(bit, name)| Some((name?, self.transitions >> bit & 1 == 1)))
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
