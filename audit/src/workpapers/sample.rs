//! Draws a sample of receipts, and collects every row that bears on each.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ctrlrun_kernel::Digest;

use super::papers::Papers;
use super::sheet::Sheet;
use crate::error::AuditError;
use crate::facts::delegations::Delegations;
use crate::facts::receipt::Receipt;
use crate::json::Document;
use crate::source::rows::Row;
use crate::source::snapshot::Snapshot;
use crate::source::tables::{self, Table};

/// How many receipts to draw, and by which seed.
#[derive(Clone, Debug)]
pub struct Sample {
    /// All of them, if there are fewer.
    pub size: usize,
    /// Any text.
    pub seed: String,
}

/// The receipts with the lowest lots so far. A lot is the SHA-256 of `SEED:RECEIPT_ID`, so anyone
/// can draw the same sample without this program.
#[derive(Default)]
pub struct Draw(BTreeMap<[u8; 32], Drawn>);

struct Drawn {
    id: String,
    /// The ids of its action and its approval, and its key.
    names: [Option<String>; 3],
    grant: Option<String>,
    /// In an export, its whole trail.
    line: Option<[String; 5]>,
}

/// Each table, and which of its columns give an action's id, an approval's id and an effect key.
/// Approvals come first: they lead to the action that asked for them.
const TRAIL: [(&Table, [&str; 3]); 6] = [
    (tables::APPROVALS, ["", "approval_id", ""]),
    (tables::RECEIPTS, ["action_id", "", "effect_key"]),
    (tables::EVENTS, ["action_id", "approval_id", "effect_key"]),
    (tables::EFFECTS, ["", "", "effect_key"]),
    (tables::LEDGER, ["", "", "effect_key"]),
    (tables::DELEGATIONS, ["delegation_id", "", ""]),
];

impl Draw {
    pub fn see(&mut self, sample: &Sample, receipt: &Receipt, action_id: Option<&str>, row: Row) {
        let lot = *Digest::of(format!("{}:{}", sample.seed, receipt.name.id).as_bytes()).as_bytes();
        if self.0.len() < sample.size
            || self.0.last_key_value().is_some_and(|(last, _)| lot < *last)
        {
            let line = (row.table() == tables::LINES).then(|| {
                let (id, json) = (receipt.name.id, row.get("json").unwrap_or_default());
                ["receipts", id, &receipt.finished.to_string(), receipt.ending.name(), json]
                    .map(str::to_owned)
            });
            let names =
                [action_id, receipt.approval, receipt.effect_key].map(|it| it.map(str::to_owned));
            let grant = receipt.grant.map(str::to_owned);
            self.add(sample, lot, Drawn { id: receipt.name.id.to_owned(), names, grant, line });
        }
    }

    fn add(&mut self, sample: &Sample, lot: [u8; 32], drawn: Drawn) {
        self.0.insert(lot, drawn);
        if self.0.len() > sample.size {
            self.0.pop_last();
        }
    }

    pub fn merge(&mut self, sample: &Sample, other: Draw) {
        other.0.into_iter().for_each(|(lot, drawn)| self.add(sample, lot, drawn));
    }

    /// Reads the store once more, since the facts keep only what the rules need. An export has no
    /// `snapshot`.
    pub fn write_trails(
        self,
        papers: &mut Papers,
        delegations: &Delegations,
        snapshot: Option<&mut dyn Snapshot>,
    ) -> Result<(), AuditError> {
        let drawn: Vec<_> = self.0.into_values().collect();
        papers.set_sample(drawn.iter().map(|it| it.id.clone()));
        let mut count = 0;
        let mut add = |place: usize, rest: &[String; 5]| {
            count += 1;
            let lead = [(place + 1).to_string(), drawn[place].id.clone()];
            papers.add(Sheet::Trails, [place as i64, count], None, &[&lead[..], rest].concat());
        };
        // An action's id and a delegation's cannot be alike, so they share the first map.
        let mut wanted: [HashMap<String, BTreeSet<usize>>; 3] = Default::default();
        for (place, Drawn { names, grant, line, .. }) in drawn.iter().enumerate() {
            line.iter().for_each(|line| add(place, line));
            let lineage = grant.iter().flat_map(|grant| delegations.lineage(grant).stored);
            let named =
                names.iter().enumerate().filter_map(|(map, it)| Some((map, it.as_deref()?)));
            for (map, name) in named.chain(lineage.map(|(id, _)| (0, id))) {
                wanted[map].entry(name.to_owned()).or_default().insert(place);
            }
        }
        let Some(snapshot) = snapshot else { return Ok(()) };
        for (table, columns) in TRAIL {
            if snapshot.columns(table)?.is_empty() {
                continue;
            }
            snapshot.scan(table, None, &mut |batch| {
                for row in batch.rows() {
                    let places = places(&wanted, columns, row);
                    if let Some(asker) = asker(row).filter(|_| !places.is_empty()) {
                        wanted[0].entry(asker).or_default().extend(&places);
                    }
                    places.into_iter().for_each(|place| add(place, &cells(row)));
                }
            })?;
        }
        Ok(())
    }
}

/// The sampled receipts that a row bears on.
fn places(
    wanted: &[HashMap<String, BTreeSet<usize>>; 3],
    columns: [&str; 3],
    row: Row,
) -> BTreeSet<usize> {
    let named = wanted.iter().zip(columns).filter(|(_, column)| !column.is_empty());
    let found = named.filter_map(|(map, column)| map.get(row.get::<&str>(column).ok()?));
    let is_of_a_delegation = row.table() == tables::EVENTS
        && row.get("type").is_ok_and(|kind: &str| kind.starts_with("DELEGATION_"));
    let data = is_of_a_delegation.then(|| row.get::<Document>("data_json").ok()).flatten();
    let announced = data.and_then(|data| wanted[0].get(data.root.at("delegation_id").text()?));
    found.chain(announced).flatten().copied().collect()
}

/// The action that asked for an approval.
fn asker(row: Row) -> Option<String> {
    let shown = (row.table() == tables::APPROVALS).then(|| row.get::<Document>("action_json"))?;
    shown.ok()?.root.at("action_id").text().map(str::to_owned)
}

/// A row's table, key, time and gist, and then all of it.
fn cells(row: Row) -> [String; 5] {
    let (table, record) = (row.table(), row.to_json());
    let first = |columns: &[&str]| {
        let value = columns.iter().find_map(|column| record.get(column));
        value
            .map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned))
            .unwrap_or_default()
    };
    [
        table.name.to_owned(),
        first(&table.columns[..1]),
        first(&["ts", "created_at", "consumed_at"]),
        first(&["type", "result", "status", "state", "metric", "parent_id"]),
        record.to_string(),
    ]
}
