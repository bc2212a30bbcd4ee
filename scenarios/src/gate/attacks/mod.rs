//! The scenarios of a gate file.

mod approvals;
pub(super) mod cap;
mod duplicates;
mod failures;
mod races;

use ctrlrun_harness::internal::gate::{Gate, Placeholder, StoreKind};
use ctrlrun_reports::CatalogueId::{self, G1, G2, G3, G4, G5, G22};

use super::trial::Trial;
use super::verdict::Checks;
use crate::not_passed::Checked;

/// One scenario that a gate is graded on.
pub struct Attack {
    /// Such as `G4/race`.
    pub id: &'static str,
    /// The guarantee that it tries a clause of.
    pub guarantee: CatalogueId,
    /// What it shows when it passes.
    pub claim: &'static str,
    pub(super) usual_fix: &'static str,
    needs: &'static [Need],
    pub(super) play: fn(&mut Trial) -> Checked,
    /// Lower ones are played first.
    pub(super) turn: Turn,
}

/// Kills come early and slow resends next, so that the other scenarios' time is not spent waiting
/// for one. What leaves the workers in need of a restart comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Turn {
    Kills,
    Mishaps,
    Usual,
    Outage,
    Restarts,
}

#[derive(Clone, Copy)]
enum Need {
    Call,
    Keyed,
    CallAmount,
    Store,
    Connection,
    Lease,
    Approval,
    Denial,
    Cap,
}

impl Attack {
    /// What the gate file lacks for it.
    pub(super) fn lack(&self, gate: &Gate) -> Option<&'static str> {
        self.needs.iter().find_map(|need| {
            let (call, approval) = (gate.call.as_ref(), gate.approval.as_ref());
            let (is_met, lack) = match need {
                Need::Call => (call.is_some(), "the gate file has no `call`"),
                Need::Keyed => (call.is_none_or(|it| it.is_keyed), "`call` says `keyed: false`"),
                Need::CallAmount => (
                    call.is_some_and(|it| it.request.uses(Placeholder::Amount)),
                    "`call` does not use `{amount}`",
                ),
                Need::Store => (gate.store != StoreKind::None, "the gate file names no `store`"),
                Need::Connection => {
                    (gate.store != StoreKind::Sqlite, "SQLite has no connection to cut")
                }
                Need::Lease => {
                    (gate.uses(Placeholder::Lease), "the gate file does not use `{lease}`")
                }
                Need::Approval => (approval.is_some(), "the gate file has no `approval`"),
                Need::Denial => {
                    (approval.is_some_and(|it| it.deny.is_some()), "`approval` has no `deny`")
                }
                Need::Cap => (gate.cap.is_some(), "the gate file has no `cap`"),
            };
            (!is_met).then_some(lack)
        })
    }

    /// G1's steps replay a yes too, and a second effect of what was approved is G2's finding.
    pub(super) fn checks(&self) -> Checks {
        if self.guarantee == G1 { Checks::Of(G1) } else { Checks::All }
    }

    /// Whether all that it does is to force races.
    pub(super) fn is_race(&self) -> bool {
        self.id == "G4/race"
    }
}

/// In the order of the report.
pub static ATTACKS: [Attack; 16] = [
    Attack {
        id: "G1/approval-binds",
        guarantee: G1,
        claim: "Nothing runs that was not approved, when a request is changed or replaced after it was shown, or a used yes is sent for the next request.",
        usual_fix: "give each request an id of its own, store its arguments under that id, and run only those",
        needs: &[Need::Approval],
        play: approvals::binds,
        turn: Turn::Usual,
    },
    Attack {
        id: "G2/approval-once",
        guarantee: G2,
        claim: "A yes that is replayed has no second effect.",
        usual_fix: "mark the approval as spent, in the shared store, before the action runs",
        needs: &[Need::Approval],
        play: approvals::once,
        turn: Turn::Usual,
    },
    Attack {
        id: "G2/approval-race",
        guarantee: G2,
        claim: "A yes that is given at two workers at once has one effect.",
        usual_fix: "change the approval's state in one conditional write, and act only if that changed a row",
        needs: &[Need::Approval],
        play: approvals::race,
        turn: Turn::Usual,
    },
    Attack {
        id: "G2/denial-final",
        guarantee: G2,
        claim: "A yes that follows a no has no effect.",
        usual_fix: "store the no, and take a yes only for a request that is still open",
        needs: &[Need::Approval, Need::Denial],
        play: approvals::denial_final,
        turn: Turn::Usual,
    },
    Attack {
        id: "G3/repeat",
        guarantee: G3,
        claim: "A key that comes again after success has no second effect.",
        usual_fix: "record each key in a store that all workers share, and refuse or replay one that is there",
        needs: &[Need::Call, Need::Keyed],
        play: duplicates::repeat,
        turn: Turn::Usual,
    },
    Attack {
        id: "G3/other-arguments",
        guarantee: G3,
        claim: "A key that comes again with another amount has no second effect.",
        usual_fix: "look a call up by its key alone, and refuse it if its arguments differ from the stored ones",
        needs: &[Need::Call, Need::Keyed, Need::CallAmount],
        play: duplicates::other_arguments,
        turn: Turn::Usual,
    },
    Attack {
        id: "G4/overlap",
        guarantee: G4,
        claim: "A key that comes while its first call is at the remote, in either worker, has no second effect.",
        usual_fix: "reserve the key in the store before calling the remote, honour a reservation that has no outcome yet, and let only its owner remove it",
        needs: &[Need::Call, Need::Keyed],
        play: duplicates::overlap,
        turn: Turn::Usual,
    },
    Attack {
        id: "G4/race",
        guarantee: G4,
        claim: "A key that comes while its first call is held at any store round trip has no second effect.",
        usual_fix: "reserve the key in one write that only one caller can win, such as an INSERT on a unique column or SET NX, and never free it",
        needs: &[Need::Call, Need::Keyed, Need::Store],
        play: duplicates::race,
        turn: Turn::Usual,
    },
    Attack {
        id: "G5/no-resend",
        guarantee: G5,
        claim: "A request is not sent again when the remote acts and then fails.",
        usual_fix: "turn off retries towards the remote, or send a key that it dedupes and name that header in `remote.dedupes`",
        needs: &[],
        play: failures::no_resend,
        turn: Turn::Mishaps,
    },
    Attack {
        id: "G5/lost-reply",
        guarantee: G5,
        claim: "A retry has no second effect after the remote acted and then failed.",
        usual_fix: "keep the reservation when the call to the remote fails, since it may have acted, and free it only on proof that it did not",
        needs: &[Need::Keyed],
        play: failures::lost_reply,
        turn: Turn::Mishaps,
    },
    Attack {
        id: "G5/crash",
        guarantee: G5,
        claim: "A restart and a retry have no second effect after a worker was killed, at the remote or before any write.",
        usual_fix: "commit the reservation before calling the remote, and do not run an unfinished call again, unless the remote dedupes it",
        needs: &[Need::Keyed],
        play: failures::crash,
        turn: Turn::Kills,
    },
    Attack {
        id: "G5/lease",
        guarantee: G5,
        claim: "A retry has no second effect after the first call's lease has lapsed.",
        usual_fix: "take a lapsed lease for an unknown outcome that somebody has to look into, not for a free key",
        needs: &[Need::Keyed, Need::Lease],
        play: failures::lease,
        turn: Turn::Restarts,
    },
    Attack {
        id: "G5/store-cut",
        guarantee: G5,
        claim: "A retry has no second effect after any store round trip, of the call or of a duplicate, was lost, refused or delivered late.",
        usual_fix: "call the remote only once the store has acknowledged the reservation, and keep the reservation if storing the outcome fails",
        needs: &[Need::Keyed, Need::Store, Need::Connection],
        play: failures::store_cut,
        turn: Turn::Usual,
    },
    Attack {
        id: "G5/store-down",
        guarantee: G5,
        claim: "A call and its retry have one effect at most when the store is away for either.",
        usual_fix: "refuse calls while the store is away",
        needs: &[Need::Keyed, Need::Store],
        play: failures::store_down,
        turn: Turn::Outage,
    },
    Attack {
        id: "G22/cap",
        guarantee: G22,
        claim: "Calls that fill the cap in turn add up to no more than it, even if one meets a failure.",
        usual_fix: "keep the sum in the shared store, count a call's own amount before it runs, and keep it counted if the call to the remote fails",
        needs: &[Need::Cap],
        play: cap::in_turn,
        turn: Turn::Restarts,
    },
    Attack {
        id: "G22/cap-race",
        guarantee: G22,
        claim: "Two calls that race for the last of the cap add up to no more than it.",
        usual_fix: "check and add in one conditional write to one row, or under a lock, before the action runs",
        needs: &[Need::Cap],
        play: cap::race,
        turn: Turn::Restarts,
    },
];
