//! The store format, which is the Python package's.

use super::Dialect;

/// The ids of the migrations that this release knows, in order.
pub const MIGRATIONS: [&str; 8] = [
    "0001_baseline",
    "0002_receipt_chain",
    "0003_resolved_by",
    "0004_policy_provenance",
    "0005_precondition_fingerprint",
    "0006_verified_approver",
    "0007_budget_ledger",
    "0008_anchor_checkpoint_hold",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Text,
    /// Text that is compared byte by byte.
    Key,
    Int,
    Big,
    Instant,
    /// A primary key that the database assigns.
    Serial,
}

impl Type {
    pub fn name(self, dialect: Dialect) -> &'static str {
        match (self, dialect) {
            (Key, Dialect::Postgres) => "TEXT COLLATE \"C\"",
            (Big, Dialect::Postgres) => "BIGINT",
            (Instant, Dialect::Postgres) => "TIMESTAMPTZ",
            (Serial, Dialect::Postgres) => "BIGSERIAL PRIMARY KEY",
            (Serial, Dialect::Sqlite) => "INTEGER PRIMARY KEY AUTOINCREMENT",
            (Text | Key | Instant, _) => "TEXT",
            (Int | Big, _) => "INTEGER",
        }
    }
}

use Type::{Big, Instant, Int, Key, Serial, Text};

/// A name, a type, constraints, and the number of the migration that adds the column.
pub type Column = (&'static str, Type, &'static str, usize);

/// A table. Its first column is its primary key.
pub struct Layout {
    pub name: &'static str,
    pub columns: &'static [Column],
}

const PRIMARY: &str = "PRIMARY KEY";
const REQUIRED: &str = "NOT NULL";
const SINGLE: &str = "PRIMARY KEY CHECK (id = 1)";

pub const VERSIONS: Layout = Layout {
    name: "schema_version",
    columns: &[
        ("migration_id", Text, PRIMARY, 1),
        ("applied_at", Text, REQUIRED, 1),
        ("ctrlrun_version", Text, REQUIRED, 1),
    ],
};

pub const EFFECTS: Layout = Layout {
    name: "effects",
    columns: &[
        ("effect_key", Key, PRIMARY, 1),
        ("state", Text, REQUIRED, 1),
        ("action_id", Key, REQUIRED, 1),
        ("attempt", Int, "NOT NULL DEFAULT 1", 1),
        ("lease_expires_at", Text, "", 1),
        ("result_json", Text, "", 1),
        ("error", Text, "", 1),
        ("created_at", Text, "", 1),
        ("updated_at", Text, "", 1),
        ("resolved_by", Key, "", 3),
    ],
};

pub const CONTINUATIONS: Layout = Layout {
    name: "continuations",
    columns: &[
        ("effect_key", Key, PRIMARY, 1),
        ("action_id", Key, REQUIRED, 1),
        ("action_json", Text, REQUIRED, 1),
        ("continuation", Key, REQUIRED, 1),
        ("rounds", Int, "NOT NULL DEFAULT 0", 1),
        ("updated_at", Text, "", 1),
    ],
};

pub const APPROVALS: Layout = Layout {
    name: "approvals",
    columns: &[
        ("approval_id", Key, PRIMARY, 1),
        ("action_hash", Key, REQUIRED, 1),
        ("status", Text, REQUIRED, 1),
        ("action_json", Text, REQUIRED, 1),
        ("approver", Text, "", 1),
        ("created_at", Text, "", 1),
        ("granted_at", Text, "", 1),
        ("expires_at", Text, "", 1),
        ("consumed_at", Text, "", 1),
        ("policy_hash_at_approval", Key, "", 4),
        ("precondition_fingerprint", Key, "", 5),
        ("approvers", Key, "", 6),
        ("required_roles", Key, "", 6),
        ("approvals_required", Int, "", 6),
    ],
};

pub const RECEIPTS: Layout = Layout {
    name: "receipts",
    columns: &[
        ("receipt_id", Key, PRIMARY, 1),
        ("action_id", Key, "", 1),
        ("effect_key", Key, "", 1),
        ("result", Text, "", 1),
        ("json", Text, "", 1),
        ("ts", Text, "", 1),
        ("seq", Big, "", 2),
        ("prev_hash", Key, "", 2),
        ("hash", Key, "", 2),
    ],
};

pub const EVENTS: Layout = Layout {
    name: "events",
    columns: &[
        ("event_id", Serial, "", 1),
        ("ts", Text, "", 1),
        ("type", Text, "", 1),
        ("action_id", Key, "", 1),
        ("effect_key", Key, "", 1),
        ("approval_id", Key, "", 1),
        ("data_json", Text, "", 1),
    ],
};

pub const DELEGATIONS: Layout = Layout {
    name: "delegations",
    columns: &[
        ("delegation_id", Key, PRIMARY, 1),
        ("parent_id", Key, REQUIRED, 1),
        ("depth", Int, REQUIRED, 1),
        ("grant_json", Text, REQUIRED, 1),
        ("created_by_agent", Text, REQUIRED, 1),
        ("created_by_user", Text, "", 1),
        ("created_via", Text, REQUIRED, 1),
        ("created_at", Text, REQUIRED, 1),
        ("revoked_at", Text, "", 1),
        ("revoked_by", Text, "", 1),
    ],
};

pub const CHAIN: Layout = Layout {
    name: "receipt_chain",
    columns: &[("id", Int, SINGLE, 2), ("seq", Big, REQUIRED, 2), ("hash", Key, REQUIRED, 2)],
};

pub const LEDGER: Layout = Layout {
    name: "budget_ledger",
    columns: &[
        ("id", Serial, "", 7),
        ("grant_id", Key, REQUIRED, 7),
        ("metric", Key, REQUIRED, 7),
        ("amount", Big, REQUIRED, 7),
        ("effect_key", Key, REQUIRED, 7),
        ("attempt", Int, REQUIRED, 7),
        ("consumed_at", Instant, REQUIRED, 7),
        ("released_at", Instant, ", UNIQUE (effect_key, attempt, grant_id, metric)", 7),
    ],
};

/// Rows to lock. SQLite has one lock for the whole file, and so no such table.
const BUDGET_ANCHORS: Layout =
    Layout { name: "budget_anchor", columns: &[("grant_id", Key, PRIMARY, 7)] };

pub const ANCHORS: Layout = Layout {
    name: "anchors",
    columns: &[
        ("token", Key, PRIMARY, 8),
        ("seq", Big, REQUIRED, 8),
        ("hash", Key, REQUIRED, 8),
        ("kind", Key, REQUIRED, 8),
        ("at", Instant, REQUIRED, 8),
    ],
};

pub const CHECKPOINT: Layout = Layout {
    name: "prune_checkpoint",
    columns: &[
        ("id", Int, SINGLE, 8),
        ("seq", Big, REQUIRED, 8),
        ("hash", Key, REQUIRED, 8),
        ("schema", Key, REQUIRED, 8),
        ("at", Instant, REQUIRED, 8),
    ],
};

pub const HOLDS: Layout = Layout {
    name: "holds",
    columns: &[
        ("hold_id", Key, PRIMARY, 8),
        ("from_seq", Big, REQUIRED, 8),
        ("to_seq", Big, "", 8),
        ("reason", Key, REQUIRED, 8),
        ("placed_by", Key, REQUIRED, 8),
        ("placed_at", Instant, REQUIRED, 8),
        ("released_at", Instant, "", 8),
        ("released_by", Key, "", 8),
    ],
};

pub const INDEXES: [&str; 6] = [
    "UNIQUE INDEX IF NOT EXISTS continuations_by_value ON @continuations (continuation) \
     WHERE continuation <> ''",
    "INDEX IF NOT EXISTS delegations_by_parent ON @delegations (parent_id)",
    "UNIQUE INDEX IF NOT EXISTS receipts_by_seq ON @receipts (seq) WHERE seq IS NOT NULL",
    "INDEX IF NOT EXISTS ix_budget_ledger_window ON @budget_ledger (grant_id, metric, consumed_at)",
    "INDEX IF NOT EXISTS ix_anchors_seq ON @anchors (kind, seq)",
    "INDEX IF NOT EXISTS ix_holds_range ON @holds (from_seq, to_seq)",
];

pub fn tables(dialect: Dialect) -> impl Iterator<Item = Layout> {
    let shared = [VERSIONS, EFFECTS, CONTINUATIONS, APPROVALS, RECEIPTS, EVENTS, DELEGATIONS];
    let later = [CHAIN, LEDGER, ANCHORS, CHECKPOINT, HOLDS];
    shared.into_iter().chain(later).chain((dialect == Dialect::Postgres).then_some(BUDGET_ANCHORS))
}

impl Layout {
    /// The names of all the columns, for a `SELECT`.
    pub fn names(&self) -> String {
        self.columns.iter().map(|column| column.0).collect::<Vec<_>>().join(", ")
    }

    /// The columns that an `INSERT` gives.
    pub fn written(&self) -> impl Iterator<Item = &'static Column> + use<> {
        self.columns.iter().filter(|column| column.1 != Serial)
    }

    /// `INSERT INTO` and the columns. The table is also known as `old`.
    pub fn insert(&self) -> String {
        let names: Vec<_> = self.written().map(|column| column.0).collect();
        format!("INSERT INTO @{} AS old ({})", self.name, names.join(", "))
    }

    /// The clause that makes an `INSERT` replace the row that it meets.
    pub fn or_replace(&self) -> String {
        let set = self.columns[1..].iter().map(|(name, ..)| format!("{name} = excluded.{name}"));
        let set = set.collect::<Vec<_>>().join(", ");
        format!("ON CONFLICT ({}) DO UPDATE SET {set}", self.columns[0].0)
    }
}
