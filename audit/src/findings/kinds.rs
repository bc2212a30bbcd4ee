//! The names of the rules and of the notes.

use ctrlrun_reports::CatalogueId;
use ctrlrun_reports::internal::Proved;

macro_rules! rules {
    ($($guarantee:ident: $($rule:ident $name:literal),+;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Rule { $($($rule),+),+ }

        impl Rule {
            pub fn guarantee(self) -> CatalogueId {
                match self { $($(Rule::$rule)|+ => CatalogueId::$guarantee),+ }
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
        AnchorMissing "anchor_missing", AnchorRepudiated "anchor_repudiated",
        TableMissing "table_missing", Malformed "malformed_row", RepeatedKey "repeated_key",
        ColumnDisagrees "column_disagrees", ActionHash "action_hash",
        EventMissing "event_missing", OutcomeDisagrees "outcome_disagrees",
        EffectMissing "effect_missing", Erased "receipts_erased", EventsErased "events_erased",
        RowMissing "row_missing", RecordsDisagree "records_disagree",
        TimesDisagree "times_disagree";
    G14: AttemptReused "attempt_reused";
    G15: PastCeiling "past_ceiling";
    G16: PreconditionMoved "precondition_moved";
    G17: Unentitled "approver_unentitled";
    G18: SelfApproved "self_approved";
    G19: QuorumShort "quorum_short";
    G21: PolicyMarker "policy_marker", PolicySelfApproved "policy_self_approved";
    G22: Overspent "overspent", AgedOut "unresolved_charge_ignored",
        Uncharged "uncharged", ReleasedEarly "released_early";
    G23: OutOfScope "out_of_scope";
    G24: OffTask "off_task";
    G25: HopWidened "hop_widened", OutsideHop "outside_hop";
    G26: HopMisnamed "hop_misnamed";
    G28: NotAsAnchored "not_as_anchored";
    G29: PruneBrokeChain "prune_broke_chain", ChargePruned "charge_pruned";
    G30: HeldPruned "held_pruned";
    G31: OldReceiptAltered "old_receipt_altered";
    G32: PruneUnanchored "prune_unanchored";
}

impl Rule {
    /// Chain breaks are reported as the walk meets them, ahead of the other rules of G11.
    pub fn rank(self) -> Rule {
        if (Rule::Missing..=Rule::LinkBroken).contains(&self) { Rule::Missing } else { self }
    }
}

/// Whether it holds one record against another, and says nothing of whether a receipt was altered.
pub fn is_cross_check(finding: &Proved) -> bool {
    let rules = [Rule::EventsErased, Rule::RowMissing, Rule::RecordsDisagree, Rule::TimesDisagree];
    rules.iter().any(|rule| rule.name() == finding.rule)
}

macro_rules! remarks {
    ($($remark:ident $name:literal $sentence:literal;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Remark { $($remark),+ }

        impl Remark {
            pub const ALL: &[Remark] = &[$(Remark::$remark),+];

            /// Its kind, and what it covers.
            pub fn wording(self) -> (&'static str, &'static str) {
                match self { $(Remark::$remark => ($name, $sentence)),+ }
            }
        }
    };
}

remarks! {
    RanTwice "ran_twice" "Effects that happened twice: an attempt that was written off reported \
         success too late, and another succeeded too";
    Ambiguous "ambiguous_effect" "Effects whose outcome is unknown, for a person to resolve";
    LapsedLease "lapsed_lease" "Effects still held after their lease; the holder may have crashed";
    InFlight "in_flight" "Effects that were running or suspended at the last record";
    StaleApproval "stale_approval" "Approvals that expired while pending or granted";
    NoReceipt "outcome_without_receipt"
        "Outcomes with no receipt; a crash, a write in progress and an erasure look alike";
    RefusalUnreceipted "refusal_without_receipt" "Refusals with no receipt; a crash and an erasure look alike";
    SpentUnused "approval_without_receipt" "Approvals that were spent, with no receipt of a run";
    Unrecorded "effect_without_outcome" "Effects that finished, with no event or receipt of it";
    ChargeUnrecorded "charge_without_event" "Budget charges with no event or receipt";
    EventAbsent "event_absent" "Events that a kernel writes with another record, and that are absent";
    RowUnannounced "row_without_event"
        "Rows that no event announces; a crash and an inserted row look alike";
    SilentAnswer "answer_without_event"
        "Approvals answered with no event of it, as by a library call or a webhook";
    SilentResolution "resolution_without_event"
        "Effects resolved with no event of it, as by a library call";
    RecordsDiffer "records_differ" "Records that differ where a kernel seldom lets them";
    TimesApart "times_apart" "Times that fit only if a clock was wrong or a writer stalled";
    IdsSkipped "ids_skipped" "Row numbers that were given out, and that no row has";
    OffTemplate "key_off_template"
        "Actions whose effect key is not the one in their policy; the caller may have given its own";
    OtherPolicy "asked_under_other_policy"
        "Approvals that were requested under another policy than the receipts show";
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
    HopDropped "hop_dropped" "Actions that were proposed under a hop, and then ran under none";
    Pruned "pruned" "Prunes, whose receipts can no longer be checked";
    LateStart "late_start" "Exports that start after receipt 1";
    OutsidePeriod "outside_period" "Violations outside the period, which are not counted";
    NewerFormat "newer_format" "Migrations or receipts of a newer format, judged by today's rules";
}
