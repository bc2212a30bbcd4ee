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

const LINES_SHOWN: usize = 10;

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

/// The file's rows for one key. A wrong template can give all of them the same.
#[derive(Default)]
struct Rows<'a> {
    /// The first few that count, and how many do.
    first: Vec<ProviderRow<'a>>,
    count: usize,
    is_in_period: bool,
    /// One of those with another status: one that is not final, if there is any.
    left_out: Option<ProviderRow<'a>>,
}

fn is_final(row: &ProviderRow) -> bool {
    FAILURES.contains(&row.other_status.unwrap_or_default())
}

impl Comparer<'_> {
    fn is_due(&self, at: Option<Time>) -> bool {
        at.is_none_or(|at| self.period.contains(at))
    }

    pub fn compare(&self, group: &Group) -> Compared {
        let mut keys: BTreeMap<Cow<str>, (Rows, Option<Standing>)> = BTreeMap::new();
        let mut by_composed = BTreeMap::new();
        for fact in group.facts() {
            let Fact::Gate(gate) = fact else { continue };
            let least = by_composed.entry(composed(gate.key)).or_insert(gate.key);
            *least = gate.key.min(least);
            keys.insert(gate.key.into(), (Rows::default(), Some(gate)));
        }
        for fact in group.facts() {
            let Fact::Provider(row) = fact else { continue };
            // Two keys that differ only in how an accent is encoded are two effects to the gate.
            let key = match keys.get(row.key) {
                Some((_, Some(_))) => row.key.into(),
                _ => {
                    let composed = composed(row.key);
                    by_composed.get(&composed).map_or(composed.into(), |key| Cow::from(*key))
                }
            };
            let rows = &mut keys.entry(key).or_default().0;
            if row.other_status.is_none() {
                rows.count += 1;
                rows.is_in_period |= self.is_due(self.file.day(&row));
                rows.first.extend((rows.count <= LINES_SHOWN).then_some(row));
            } else if rows.left_out.as_ref().is_none_or(is_final) {
                rows.left_out = Some(row);
            }
        }
        let mut compared = Compared { misspelt: misspelt(keys.values()), ..Compared::default() };
        keys.values().for_each(|(rows, gate)| self.one_key(&mut compared, rows, gate.as_ref()));
        compared
    }

    fn one_key(&self, out: &mut Compared, of_key: &Rows, gate: Option<&Standing>) {
        let (rows, count, row_is_due) = (&of_key.first[..], of_key.count, of_key.is_in_period);
        let left_out = of_key.left_out.as_ref();
        let Some(key) = gate.map(|gate| gate.key).or(rows.first().map(|row| row.key)) else {
            return;
        };
        // A row and its effect can fall on either side of the period's end, and still match.
        if !row_is_due && !gate.is_some_and(|gate| self.is_due(gate.at)) {
            return;
        }
        let line = rows.first().or(left_out).and_then(|row| NonZero::new(row.line));
        let mut differ = |kind, detail: Cow<'static, str>| {
            out.differences.push(Difference { kind, key: key.into(), line, detail });
        };
        if rows.first().is_some_and(|row| row.lacks_key) && gate.is_none() {
            let detail = format!("rows with an empty cell where the key should be: {count}");
            return differ(Kind::Ungated, detail.into());
        }
        if rows.len() > 1 && row_is_due {
            let lines: Vec<_> = rows.iter().map(|row| row.line.to_string()).collect();
            let detail = format!("the file has it {count} times, on lines {}", lines.join(", "));
            differ(Kind::Repeated, detail.into());
        }
        let Some(gate) = gate else {
            return differ(Kind::Ungated, "the gate let nothing run with this key".into());
        };
        let other = left_out.and_then(|row| row.other_status);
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
    fn doubt(&self, gate: &Standing, left_out: Option<&ProviderRow>) -> Option<&'static str> {
        let dated = gate.at.zip(self.file.days);
        if gate.saw_success {
            Some(", but an attempt reported success, so ask the provider")
        } else if left_out.is_some_and(|row| !is_final(row)) {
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
fn misspelt<'a>(
    keys: impl Iterator<Item = &'a (Rows<'a>, Option<Standing<'a>>)> + Clone,
) -> Option<(u32, String)> {
    let row =
        keys.clone().filter(|(_, gate)| gate.is_none()).find_map(|(rows, _)| rows.first.first())?;
    let mut unpaid = keys.filter(|(rows, _)| rows.count == 0).flat_map(|(_, gate)| gate);
    let gate = unpaid.find(|gate| gate.outcome != Some(Outcome::Failed))?;
    let (line, given, stored) = (row.line, Quoted(row.key), Quoted(gate.key));
    let cause = format!(
        "line {line} gives the key {given}, and the gate has {stored}, which differs only in case, \
         punctuation or leading zeros. A spreadsheet may have changed the ids; export the file again"
    );
    (!row.lacks_key).then_some((line, cause))
}
