//! The names of the rules and notes, and the running count of what they found.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use ctrlrun_reports::{AuditReport, AuditRow, Finding, GuaranteeId, Note};

use crate::groups::lock;

/// Findings shown for each rule, and rows for each note. All are counted.
const FINDINGS_SHOWN: usize = 20;
const NOTE_ROWS_SHOWN: usize = 10;

macro_rules! rules {
    ($($guarantee:ident: $($rule:ident $name:literal),+;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Rule { $($($rule),+),+ }

        impl Rule {
            fn guarantee(self) -> GuaranteeId {
                match self { $($(Rule::$rule)|+ => GuaranteeId::$guarantee),+ }
            }

            pub fn name(self) -> &'static str {
                match self { $($(Rule::$rule => $name),+),+ }
            }
        }
    };
}

rules! {
    G1: ApprovalAbsent "approval_absent", ApprovalMismatch "approval_mismatch",
        Unapproved "unapproved";
    G2: ApprovalReused "approval_reused", ApprovalUnspent "approval_unspent",
        ApprovalExpired "approval_expired";
    G3: RanAfterCommit "ran_after_commit";
    G4: TwoWinners "two_winners";
    G5: BlindRetry "blind_retry";
    G6: DeniedButRan "denied_but_ran";
    G7: NoPrincipal "no_principal";
    G8: PrincipalExpired "principal_expired", GrantExpired "grant_expired";
    G9: Widened "delegation_widened", BrokenDelegation "delegation_broken",
        Revoked "grant_revoked", OutsideGrant "outside_grant";
    G10: AmbiguousAsFailed "ambiguous_as_failed";
    G11: Unchained "unchained", Missing "missing", HashMissing "hash_missing",
        ContentAltered "content_altered", LinkBroken "link_broken", HeadMismatch "head_mismatch",
        PinnedHead "pinned_head", AnchorBroken "anchor_broken", FalseCheckpoint "false_checkpoint",
        TableMissing "table_missing", Malformed "malformed_row", RepeatedKey "repeated_key",
        ColumnDisagrees "column_disagrees", ActionHash "action_hash",
        EventMissing "event_missing", OutcomeDisagrees "outcome_disagrees",
        EffectMissing "effect_missing", Erased "receipts_erased";
    G14: AttemptReused "attempt_reused";
    G15: PastCeiling "past_ceiling";
    G16: PreconditionMoved "precondition_moved";
    G17: Unentitled "approver_unentitled";
    G18: SelfApproved "self_approved";
    G19: QuorumShort "quorum_short";
    G21: PolicyMarker "policy_marker", PolicySelfApproved "policy_self_approved";
    G22: Overspent "overspent", Uncharged "uncharged", ReleasedEarly "released_early";
    G23: OutOfScope "out_of_scope";
    G24: OffTask "off_task";
}

impl Rule {
    /// Chain breaks are reported as the walk meets them, ahead of the other rules of G11.
    fn rank(self) -> Rule {
        if (Rule::Missing..=Rule::LinkBroken).contains(&self) { Rule::Missing } else { self }
    }
}

macro_rules! remarks {
    ($($remark:ident $name:literal $sentence:literal;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Remark { $($remark),+ }

        impl Remark {
            fn wording(self) -> (&'static str, &'static str) {
                match self { $(Remark::$remark => ($name, $sentence)),+ }
            }
        }
    };
}

remarks! {
    Ambiguous "ambiguous_effect" "Effects whose outcome is unknown, for a person to resolve";
    LapsedLease "lapsed_lease" "Effects still held after their lease; the holder may have crashed";
    InFlight "in_flight" "Effects that are running or suspended";
    StaleApproval "stale_approval" "Approvals that expired while pending or granted";
    NoReceipt "outcome_without_receipt"
        "Outcomes with no receipt; a crash, a write in progress and an erasure look alike";
    SpentUnused "approval_without_receipt" "Approvals that were spent, with no receipt of a run";
    Unrecorded "effect_without_outcome" "Effects that finished, with no event or receipt of it";
    ChargeUnrecorded "charge_without_event" "Budget charges with no event or receipt";
    SilentRenewal "renewal_without_outcome" "Keys renewed with no outcome recorded before";
    Restored "charge_restored"
        "Charges restored by a late success, which may leave a budget above its limit";
    RacedRevocation "raced_revocation" "Actions that began while their revocation was being written";
    ResumedDenied "resumed_after_denial" "Suspended actions that resumed though by then denied";
    ResumedFromObserve "resumed_near_observe"
        "Resumed actions that may have begun in observe mode, and were not held to an approval or \
         a grant";
    Undecidable "needs_the_store"
        "Receipts that are violations unless the action was resumed or was approved under another \
         policy, which an export does not show";
    Observed "observed" "Receipts of observe mode, which enforces nothing";
    Unverified "approver_unverified" "Approvals that pin roles but name no verified approver";
    PolicyUnapproved "policy_change_unapproved" "Policy changes that ran with no approval";
    ClockSkew "clock_skew" "Events that report a host's clock apart from the database's";
    PreChain "pre_chain" "Receipts from before the chain, which no hash protects";
    Unbound "unbound" "Receipts of no supplied policy, which the rules that need one skipped";
    Pruned "pruned" "Prunes, whose receipts can no longer be checked";
    LateStart "late_start" "Exports that start after receipt 1";
    NewerFormat "newer_format" "Migrations or receipts of a newer format, judged by today's rules";
}

/// Its place in the order, its sentence and its rows.
type Violation = (i64, String, Vec<String>);

#[derive(Default)]
pub struct Findings {
    checked: [AtomicU64; GuaranteeId::ALL.len()],
    findings: Mutex<BTreeMap<Rule, Capped<Violation>>>,
    notes: Mutex<BTreeMap<Remark, Capped<(i64, String)>>>,
}

/// A count, and the items that sort first, so that a report does not depend on thread timing.
#[derive(Default)]
struct Capped<T> {
    count: u64,
    first: BTreeSet<T>,
}

impl<T: Ord> Capped<T> {
    fn add(&mut self, item: T, cap: usize) {
        self.count += 1;
        self.first.insert(item);
        if self.first.len() > cap {
            self.first.pop_last();
        }
    }
}

impl Findings {
    /// Counts one piece of evidence that the guarantee's rules were tried on.
    pub fn checked(&self, guarantee: GuaranteeId) {
        self.checked[guarantee.index()].fetch_add(1, Ordering::Relaxed);
    }

    /// Records a violation. `order` places it among those of its rule.
    pub fn violation(&self, rule: Rule, order: i64, rows: &[&dyn Display], mut sentence: String) {
        if let Some(first) = sentence.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        sentence.push('.');
        let rows = rows.iter().map(ToString::to_string).collect();
        lock(&self.findings).entry(rule).or_default().add((order, sentence, rows), FINDINGS_SHOWN);
    }

    pub fn note(&self, remark: Remark, order: i64, row: &dyn Display) {
        let mut notes = lock(&self.notes);
        let note = notes.entry(remark).or_default();
        // Some notes cover every receipt; do not spell out rows that cannot be shown.
        match note.first.last() {
            Some((last, _)) if order > *last && note.first.len() == NOTE_ROWS_SHOWN => {
                note.count += 1;
            }
            _ => note.add((order, row.to_string()), NOTE_ROWS_SHOWN),
        }
    }

    /// Fills in the guarantees, findings and notes.
    pub fn write(&self, report: &mut AuditReport, lacks: impl Fn(GuaranteeId) -> &'static str) {
        let row = |id: GuaranteeId| {
            let checked = self.checked[id.index()].load(Ordering::Relaxed);
            AuditRow { id, checked, violations: 0, lacks: lacks(id).to_owned() }
        };
        report.guarantees = GuaranteeId::ALL.map(row).into();

        let mut shown = Vec::new();
        for (rule, found) in std::mem::take(&mut *lock(&self.findings)) {
            report.guarantees[rule.guarantee().index()].violations += found.count;
            shown.extend(found.first.into_iter().map(|finding| (rule, finding)));
        }
        shown.sort_by_key(|(rule, (order, ..))| (rule.rank(), *order));
        let finding = |(rule, (_, sentence, rows)): (Rule, _)| Finding {
            guarantee: rule.guarantee(),
            rule: rule.name().to_owned(),
            sentence,
            rows,
        };
        report.findings = shown.into_iter().map(finding).collect();

        for (remark, Capped { count, first }) in std::mem::take(&mut *lock(&self.notes)) {
            let (kind, what) = remark.wording();
            let rows = first.into_iter().map(|(_, row)| row).collect();
            let sentence = format!("{what}: {count}.");
            report.notes.push(Note { kind: kind.to_owned(), sentence, count, rows });
        }
    }
}
