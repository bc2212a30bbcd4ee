//! One key's rows at the provider, against what the gate says of it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::NonZero;

use ctrlrun_reports::internal::{Difference, DifferenceKind as Kind};
use serde::{Deserialize, Serialize};

use super::provider::Provider;
use super::rows::{ProviderFile, ProviderRow, composed};
use crate::activity;
use crate::facts::key::{Key, Price, is_policy_marker};
use crate::facts::receipt::Outcome;
use crate::groups::Group;
use crate::time::{Period, Time};
use crate::words::{Quoted, ReceiptName};

/// Statuses that are final. Any other, such as `pending`, may yet become a success.
const FAILURES: [&str; 8] =
    ["failed", "failure", "canceled", "cancelled", "declined", "rejected", "refused", "denied"];

/// They are filed under the skeleton of their key.
#[derive(Serialize, Deserialize)]
pub enum Fact<'a> {
    Provider(#[serde(borrow)] ProviderRow<'a>),
    Gate(Standing<'a>),
}

/// What the gate says of a key.
#[derive(Serialize, Deserialize)]
pub struct Standing<'a> {
    pub key: &'a str,
    /// None while an attempt holds it.
    outcome: Option<Outcome>,
    attempt: i64,
    at: Option<Time>,
    #[serde(borrow)]
    receipt: Option<(ReceiptName<'a>, Price<'a>)>,
    /// Whether some call with the key reported success, though the row does not show it.
    saw_success: bool,
}

impl<'a> Standing<'a> {
    /// None if nothing ever ran with the key, or the provider's file cannot have it.
    pub fn of(key: &Key<'a>, provider: &Provider) -> Option<Standing<'a>> {
        let name = key.name.1;
        if !provider.key.could_make(name) || is_policy_marker(name) {
            return None;
        }
        let committed = key.runs.iter().find(|run| run.outcome == Outcome::Committed);
        let (attempt, outcome) = match (committed, &key.row, key.runs.last()) {
            (None, Some(row), _) => (row.attempt, row.outcome()),
            (Some(run), ..) | (None, None, Some(run)) => (run.attempt, Some(run.outcome)),
            (None, None, None) => return None,
        };
        let run = committed.or(key.run(attempt)).map(|run| (run.receipt, run.price));
        let holder = key.row.as_ref().map(|row| row.action);
        let observed = key.observed.iter().find(|run| Some(run.action) == holder);
        Some(Standing {
            key: name,
            outcome,
            attempt,
            at: key.date_of(attempt),
            receipt: run.or(observed.map(|run| (run.receipt, run.price))),
            saw_success: !key.succeeded_late.is_empty()
                || key.observed.iter().any(|run| run.outcome == Some(Outcome::Committed)),
        })
    }

    fn witness(&self) -> String {
        let receipt = self.receipt.map(|(receipt, _)| format!(" in {receipt}")).unwrap_or_default();
        receipt + &self.at.map(|at| format!(" on {}", at.day())).unwrap_or_default()
    }
}

pub struct Comparer<'a> {
    pub file: &'a ProviderFile,
    pub period: Period,
    pub amount_argument: &'a str,
    pub store_url: Option<&'a str>,
}

#[derive(Default)]
pub struct Compared {
    pub differences: Vec<Difference>,
    /// The commands that close a key, and those that reopen one.
    pub closing: Vec<String>,
    pub reopening: Vec<String>,
    pub matched: u64,
    pub amounts_compared: u64,
    pub amounts_lacking: u64,
    /// A row that has a gate's key in another spelling, by its line.
    pub misspelt: Option<(u32, String)>,
}

impl Compared {
    pub fn merge(&mut self, mut other: Compared) {
        self.differences.append(&mut other.differences);
        self.closing.append(&mut other.closing);
        self.reopening.append(&mut other.reopening);
        self.matched += other.matched;
        self.amounts_compared += other.amounts_compared;
        self.amounts_lacking += other.amounts_lacking;
        self.misspelt = self.misspelt.take().into_iter().chain(other.misspelt).min();
    }
}

#[derive(Default)]
struct Sides<'a> {
    /// The rows that count, in order, and the others.
    rows: Vec<ProviderRow<'a>>,
    left_out: Vec<ProviderRow<'a>>,
    gates: Vec<Standing<'a>>,
}

impl Comparer<'_> {
    pub fn compare(&self, group: &Group) -> Compared {
        let mut keys: BTreeMap<String, Sides> = BTreeMap::new();
        for fact in group.facts() {
            match fact {
                Fact::Gate(gate) => keys.entry(composed(gate.key)).or_default().gates.push(gate),
                Fact::Provider(row) => {
                    let sides = keys.entry(composed(row.key)).or_default();
                    if row.other_status.is_some() { &mut sides.left_out } else { &mut sides.rows }
                        .push(row);
                }
            }
        }
        let mut compared = Compared { misspelt: misspelt(&keys), ..Compared::default() };
        for Sides { rows, left_out, gates } in keys.values_mut() {
            // Two keys that differ only in how an accent is encoded are two effects to the gate.
            gates.sort_unstable_by_key(|gate| gate.key);
            for gate in gates.iter().skip(1) {
                let own: Vec<_> = rows.extract_if(.., |row| row.key == gate.key).collect();
                self.one_key(&mut compared, &own, left_out, Some(gate));
            }
            self.one_key(&mut compared, rows, left_out, gates.first());
        }
        compared
    }

    fn one_key(
        &self,
        out: &mut Compared,
        rows: &[ProviderRow],
        left_out: &[ProviderRow],
        gate: Option<&Standing>,
    ) {
        // A row and its effect can fall on either side of the period's end, and still match.
        let is_due = |at: Option<Time>| at.is_none_or(|at| self.period.contains(at));
        let row_is_due = rows.iter().any(|row| is_due(self.file.day(row)));
        let Some(key) = gate.map(|gate| gate.key).or(rows.first().map(|row| row.key)) else {
            return;
        };
        if !row_is_due && !gate.is_some_and(|gate| is_due(gate.at)) {
            return;
        }
        let line = rows.first().or(left_out.first()).and_then(|row| NonZero::new(row.line));
        let mut differ = |kind, detail: Cow<'static, str>| {
            out.differences.push(Difference { kind, key: key.into(), line, detail });
        };
        if rows.first().is_some_and(|row| row.lacks_key) && gate.is_none() {
            let detail = format!("rows with an empty cell where the key should be: {}", rows.len());
            return differ(Kind::Ungated, detail.into());
        }
        if rows.len() > 1 && row_is_due {
            let lines: Vec<_> = rows.iter().take(10).map(|row| row.line.to_string()).collect();
            let detail =
                format!("the file has it {} times, on lines {}", rows.len(), lines.join(", "));
            differ(Kind::Repeated, detail.into());
        }
        let Some(gate) = gate else {
            return differ(Kind::Ungated, "the gate let nothing run with this key".into());
        };
        let other = left_out.first().and_then(|row| row.other_status);
        let absent =
            || other.map_or("no row".to_owned(), |it| format!("it only as {}", Quoted(it)));
        match (gate.outcome, rows) {
            (Some(Outcome::Failed), _) if row_is_due => {
                differ(
                    Kind::Ungated,
                    format!("the gate has it as failed{}", gate.witness()).into(),
                );
                return;
            }
            (Some(Outcome::Failed), _) => return,
            (Some(Outcome::Committed), []) => {
                differ(
                    Kind::Missing,
                    format!("committed{}; the file has {}", gate.witness(), absent()).into(),
                );
            }
            (Some(Outcome::Committed), _) => out.matched += u64::from(rows.len() == 1),
            (_, []) => {
                let doubt = self.doubt(gate, left_out);
                let detail = format!(
                    "unknown{}; the file has {}{}",
                    gate.witness(),
                    absent(),
                    doubt.unwrap_or(held(gate))
                );
                differ(Kind::NotActed, detail.into());
                out.reopening.extend(doubt.is_none().then(|| self.resolve(gate, "--failed")));
            }
            _ => {
                differ(
                    Kind::Acted,
                    format!("unknown{}; the file has it{}", gate.witness(), held(gate)).into(),
                );
                out.closing.push(self.resolve(gate, "--committed"));
            }
        }
        if let ([row], Some((receipt, price))) = (rows, gate.receipt)
            && let Some(detail) = self.other_amount(out, row, receipt, price)
        {
            let (kind, key, detail) = (Kind::AmountDiffers, key.into(), detail.into());
            out.differences.push(Difference { kind, key, line, detail });
        }
    }

    fn other_amount(
        &self,
        out: &mut Compared,
        row: &ProviderRow,
        receipt: ReceiptName,
        price: Price,
    ) -> Option<String> {
        let (paid, allowed) = (self.file.amount(row)?, price.amount.and_then(activity::amount));
        out.amounts_compared += u64::from(allowed.is_some());
        out.amounts_lacking += u64::from(allowed.is_none());
        let currencies = price.currency.zip(row.currency);
        if let Some((own, other)) =
            currencies.filter(|(own, other)| !own.eq_ignore_ascii_case(other))
        {
            return Some(format!(
                "{receipt} is in {}, and the file's row in {}",
                Quoted(own),
                Quoted(other)
            ));
        }
        (allowed != Some(paid)).then(|| {
            let (argument, allowed) = (
                Quoted(self.amount_argument),
                allowed.map_or("none".to_owned(), |it| it.to_string()),
            );
            format!("the {argument} of {receipt} is {allowed}, and the file's comes to {paid}")
        })
    }

    /// Why the absence of a row is too little to reopen the key on. A wrong `--failed` pays twice.
    fn doubt(&self, gate: &Standing, left_out: &[ProviderRow]) -> Option<&'static str> {
        let dated = gate.at.zip(self.file.days);
        if gate.saw_success {
            Some(", but an attempt reported success, so ask the provider")
        } else if left_out
            .iter()
            .any(|row| !FAILURES.contains(&row.other_status.unwrap_or_default()))
        {
            Some(", which may not be final, so ask the provider")
        } else if self.file.counts.keyless_rows > 0 {
            Some(", but one of its rows with no key could be this")
        } else if !self.period.has_start() && dated.is_some_and(|(at, [first, _])| at < first) {
            Some(", but starts after that day; if it covers it, say so with --from")
        } else if !self.period.has_end()
            && dated.is_some_and(|(at, [_, last])| at >= last.plus(Time::DAY))
        {
            Some(", but ends before that day; if it covers it, say so with --to")
        } else {
            None
        }
    }

    fn resolve(&self, gate: &Standing, outcome: &str) -> String {
        // No shell word can hold a NUL, and neither kernel stores a key with one.
        let word = |text| shlex::try_quote(text).unwrap_or_default();
        let store =
            self.store_url.map(|url| format!(" --store-url {}", word(url))).unwrap_or_default();
        let (key, options) =
            (word(gate.key), format!("{outcome} --attempt {}{store}", gate.attempt));
        match gate.key.starts_with('-') {
            true => format!("ctrlrun resolve {options} -- {key}"),
            false => format!("ctrlrun resolve {key} {options}"),
        }
    }
}

fn held(gate: &Standing) -> &'static str {
    match gate.outcome {
        None => {
            ". Its attempt still holds the key, which can be resolved only once its lease has lapsed"
        }
        Some(_) => "",
    }
}

/// Reporting such a pair as one ungated payment and one missing would be two false accusations.
fn misspelt(keys: &BTreeMap<String, Sides>) -> Option<(u32, String)> {
    let row = keys.values().filter(|it| it.gates.is_empty()).find_map(|it| it.rows.first())?;
    let unpaid = keys.values().filter(|it| it.rows.is_empty()).flat_map(|it| &it.gates);
    let gate =
        unpaid.filter(|gate| gate.outcome != Some(Outcome::Failed)).min_by_key(|it| it.key)?;
    let (line, given, stored) = (row.line, Quoted(row.key), Quoted(gate.key));
    let cause = format!(
        "line {line} gives the key {given}, and the gate has {stored}, which differs only in case, \
         punctuation or leading zeros. A spreadsheet may have changed the ids; export the file again"
    );
    (!row.lacks_key).then_some((line, cause))
}
