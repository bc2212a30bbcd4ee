//! The tables and columns that are evidence.
//!
//! A resume secret and an executor's result are not among them: nothing could be compared with
//! either, and what is never read cannot be printed.

#[derive(Debug, PartialEq, Eq)]
pub struct Table {
    pub name: &'static str,
    /// The first one is the key.
    pub columns: &'static [&'static str],
}

impl Table {
    /// The number of the migration that makes it, unless releases before migrations had it.
    pub fn migration(&self) -> Option<usize> {
        match self {
            HEAD => Some(2),
            LEDGER => Some(7),
            ANCHORS | CHECKPOINT | HOLDS => Some(8),
            _ => None,
        }
    }

    /// A select list with `expression` for each column in `present`, and NULL for the others.
    pub fn select_list(&self, present: &[String], expression: impl Fn(&str) -> String) -> String {
        let item = |column: &&str| match present.iter().any(|name| name == column) {
            true => expression(column),
            false => "NULL".to_owned(),
        };
        self.columns.iter().map(item).collect::<Vec<_>>().join(", ")
    }
}

macro_rules! tables {
    ($($constant:ident $name:ident($($column:ident),+);)+) => {
        $(pub const $constant: &Table =
            &Table { name: stringify!($name), columns: &[$(stringify!($column)),+] };)+
    };
}

tables! {
    MIGRATIONS schema_version(migration_id);
    RECEIPTS receipts(receipt_id, action_id, effect_key, result, json, ts, seq, prev_hash, hash);
    RECEIPT_ACTIONS receipts(action_id, seq);
    EVENTS events(event_id, ts, type, action_id, effect_key, approval_id, data_json);
    EFFECTS effects(
        effect_key, state, action_id, attempt, lease_expires_at, error, created_at, updated_at,
        resolved_by
    );
    APPROVALS approvals(
        approval_id, action_hash, status, action_json, approver, created_at, granted_at, expires_at,
        consumed_at, policy_hash_at_approval, precondition_fingerprint, approvers, required_roles,
        approvals_required
    );
    LEDGER budget_ledger(id, grant_id, metric, amount, effect_key, attempt, consumed_at, released_at);
    DELEGATIONS delegations(
        delegation_id, parent_id, depth, grant_json, created_by_agent, created_by_user, created_via,
        created_at, revoked_at, revoked_by
    );
    CONTINUATIONS continuations(effect_key, action_id, action_json, rounds, updated_at);
    COUNTERS sqlite_sequence(name, seq);
    HEAD receipt_chain(id, seq, hash);
    ANCHORS anchors(token, seq, hash, kind);
    CHECKPOINT prune_checkpoint(id, seq, hash, at);
    HOLDS holds(hold_id, from_seq, placed_at, released_at);
    LINES lines(number, json);
}

/// The tables that every release has.
pub const BASELINE: [&Table; 4] = [RECEIPTS, EVENTS, EFFECTS, APPROVALS];

/// The tables that are held in memory, and those of them that record no work.
pub const SMALL: [&Table; 7] =
    [MIGRATIONS, DELEGATIONS, CHECKPOINT, ANCHORS, HOLDS, HEAD, COUNTERS];
pub const BOOKKEEPING: [&Table; 4] = [MIGRATIONS, HEAD, CHECKPOINT, COUNTERS];
