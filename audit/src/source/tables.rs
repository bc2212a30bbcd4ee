//! The tables and columns that are evidence.
//!
//! `continuations` is not among them: it holds secrets, and what is never read cannot be printed.

#[derive(Debug, PartialEq, Eq)]
pub struct Table {
    pub name: &'static str,
    /// The first one is the key.
    pub columns: &'static [&'static str],
}

impl Table {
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
    EVENTS events(event_id, ts, type, action_id, effect_key, data_json);
    EFFECTS effects(effect_key, state, action_id, attempt, lease_expires_at, error, resolved_by);
    APPROVALS approvals(
        approval_id, action_hash, status, action_json, expires_at, consumed_at,
        policy_hash_at_approval, precondition_fingerprint, approvers, required_roles,
        approvals_required
    );
    LEDGER budget_ledger(id, grant_id, metric, amount, effect_key, attempt, consumed_at, released_at);
    DELEGATIONS delegations(delegation_id, parent_id, grant_json, created_via, created_at, revoked_at);
    HEAD receipt_chain(id, seq, hash);
    ANCHORS anchors(token, seq, hash, kind);
    CHECKPOINT prune_checkpoint(id, seq, hash, at);
    HOLDS holds(hold_id, from_seq, placed_at, released_at);
    LINES lines(number, json);
}

/// The tables that every release has.
pub const BASELINE: [&Table; 4] = [RECEIPTS, EVENTS, EFFECTS, APPROVALS];

/// How many migrations this release knows. Their ids start with their number.
pub const KNOWN_MIGRATIONS: u32 = 8;
