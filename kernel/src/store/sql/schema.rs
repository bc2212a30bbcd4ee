//! The store format, which is the Python package's, and the migrations that reach it.

use super::Dialect;
use crate::store::{Access, Head, StoreError};
use crate::time;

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

const VERSIONS: Layout = Layout {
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

const CHAIN: Layout = Layout {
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

const ANCHORS: Layout = Layout {
    name: "anchors",
    columns: &[
        ("token", Key, PRIMARY, 8),
        ("seq", Big, REQUIRED, 8),
        ("hash", Key, REQUIRED, 8),
        ("kind", Key, REQUIRED, 8),
        ("at", Instant, REQUIRED, 8),
    ],
};

const CHECKPOINT: Layout = Layout {
    name: "prune_checkpoint",
    columns: &[
        ("id", Int, SINGLE, 8),
        ("seq", Big, REQUIRED, 8),
        ("hash", Key, REQUIRED, 8),
        ("schema", Key, REQUIRED, 8),
        ("at", Instant, REQUIRED, 8),
    ],
};

const HOLDS: Layout = Layout {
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

const INDEXES: [&str; 6] = [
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

/// What a database holds.
#[derive(Debug, Default)]
pub struct Found {
    pub tables: Vec<String>,
    pub indexes: Vec<String>,
    /// Pairs of table and column. Needed only if the store is not current.
    pub columns: Vec<(String, String)>,
    pub migrations: Vec<String>,
}

impl Found {
    pub fn has_table(&self, table: &str) -> bool {
        self.tables.iter().any(|found| found == table)
    }

    pub fn has_column(&self, table: &str, column: &str) -> bool {
        self.columns.iter().any(|found| found.0 == table && found.1 == column)
    }

    pub fn is_current(&self) -> bool {
        self.migrations == MIGRATIONS
    }

    /// Refuses a database that is not a store of a format that we know.
    pub fn check(&self, access: Access) -> Result<(), String> {
        if let Some(id) = self.migrations.iter().find(|id| !MIGRATIONS.contains(&id.as_str())) {
            return Err(format!("it has a newer format (migration {id:?}); upgrade ctrlrun"));
        }
        if let Some((_, id)) = self.migrations.iter().zip(MIGRATIONS).find(|(had, id)| had != id) {
            return Err(format!("its history of migrations lacks {id}"));
        }
        let is_ours = self.has_table(VERSIONS.name)
            || EFFECTS.columns[..4].iter().all(|column| self.has_column(EFFECTS.name, column.0));
        match self.tables.first() {
            None if access != Access::Create => Err("it holds no store".to_owned()),
            Some(table) if !is_ours => {
                Err(format!("it holds no store, but other tables such as {table:?}"))
            }
            _ => Ok(()),
        }
    }

    /// The statements that bring the store to the current format. They only add.
    pub fn migration(&self, dialect: Dialect) -> Vec<String> {
        if self.is_current() {
            return Vec::new();
        }
        let applied = self.migrations.len();
        let define = |(name, kind, constraints, _): &Column| {
            format!("{name} {} {constraints}", kind.name(dialect))
        };
        let mut statements = Vec::new();
        for Layout { name, columns } in tables(dialect) {
            if self.has_table(name) {
                let absent = columns.iter().filter(|column| !self.has_column(name, column.0));
                let add = |column| format!("ALTER TABLE @{name} ADD COLUMN {}", define(column));
                statements.extend(absent.map(add));
            } else if columns[0].3 > applied {
                let columns: Vec<_> = columns.iter().map(define).collect();
                statements.push(format!("CREATE TABLE @{name} ({})", columns.join(", ")));
            }
        }
        statements.extend(INDEXES.map(|index| format!("CREATE {index}")));
        if applied < CHAIN.columns[0].3 {
            let genesis = Head::genesis().hash;
            let head = format!("@receipt_chain VALUES (1, 0, '{genesis}') ON CONFLICT DO NOTHING");
            statements.push(format!("INSERT INTO {head}"));
        }
        let (now, version) = (time::column(jiff::Timestamp::now()), env!("CARGO_PKG_VERSION"));
        statements.extend(MIGRATIONS[applied..].iter().map(|id| {
            format!(
                "INSERT INTO @schema_version VALUES ('{id}', '{now}', 'ctrlrun-kernel {version}')"
            )
        }));
        statements
    }

    /// The statements that add our own indexes. The format allows them, and only speed needs them.
    pub fn tuning(&self, dialect: Dialect) -> Vec<String> {
        let (agent, task) =
            (super::queries::subject_agent(dialect), super::queries::sole_task(dialect));
        let (open, retried) = (super::queries::UNSETTLED, super::queries::RETRIED);
        [
            ("ix_effects_unsettled", format!("@effects (state) WHERE {open}")),
            ("ix_effects_retried", format!("@effects (attempt) WHERE {retried}")),
            ("ix_budget_ledger_latest", "@budget_ledger (grant_id, metric, id)".to_owned()),
            ("ix_delegations_subject", format!("@delegations (({agent}), ({task}))")),
        ]
        .into_iter()
        .filter(|(name, _)| !self.indexes.iter().any(|found| found == name))
        .map(|(name, on)| format!("CREATE INDEX IF NOT EXISTS {name} ON {on}"))
        .collect()
    }
}

/// An error in opening the store at `place`.
pub fn cannot_open(place: impl std::fmt::Display, cause: StoreError) -> StoreError {
    StoreError::Open(format!("{place}: {}", cause.cause()))
}
