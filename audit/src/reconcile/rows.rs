//! Reads a provider's rows.
//!
//! `1,234` and `01/02/2026` each have two readings. Both are kept until the whole file has been
//! seen, since other rows may rule one out. If none does, the file is refused.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufRead;

use ctrlrun_reports::internal::{Input, InputRole};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use super::provider::{AmountColumn, Provider, Units};
use super::table::{Table, folded};
use super::{amounts, dates};
use crate::error::AuditError;
use crate::source::digest::Hashing;
use crate::source::form::{Content, Form};
use crate::time::Time;
use crate::words::Quoted;

/// More statuses than this are counted together.
const MOST_STATUSES: usize = 20;
const TOTALS: [&str; 5] = ["total", "totals", "grand total", "subtotal", "sum"];

#[derive(Serialize, Deserialize)]
pub struct ProviderRow<'a> {
    pub key: &'a str,
    pub line: u32,
    /// Whether a cell that the key is made of is empty.
    pub lacks_key: bool,
    /// Its status, if that is not one of those that count.
    pub other_status: Option<&'a str>,
    pub currency: Option<&'a str>,
    /// In the argument's units.
    amounts: [Option<[u8; 16]>; 2],
    days: [Option<Time>; 2],
}

/// What is known of the file once all of it has been read.
pub struct ProviderFile {
    pub input: Input,
    pub counts: Counts,
    /// Which reading of each amount holds, and of each date.
    readings: [usize; 2],
    /// The first day of a row that counts, and the last.
    pub days: Option<[Time; 2]>,
}

#[derive(Default)]
pub struct Counts {
    pub rows: u64,
    pub other_statuses: BTreeMap<String, u64>,
    pub total_rows: u64,
    /// The rows that count and have no key.
    pub keyless_rows: u64,
}

impl ProviderFile {
    pub fn read(provider: &Provider, each: impl FnMut(ProviderRow)) -> Result<Self, AuditError> {
        let name = provider.file.display().to_string();
        let read = || {
            let unread = |error: std::io::Error| error.to_string();
            let mut file = Hashing::new(File::open(&provider.file).map_err(unread)?);
            let Content { form, bytes, .. } = Content::of(&mut file).map_err(unread)?;
            if form == Form::Zip {
                return Err("it is a spreadsheet or a zip file; save it as CSV".to_owned());
            }
            let mut reader = RowReader::new(provider);
            reader.read(bytes, each)?;
            let readings = [reader.amounts.settle()?, reader.dates.settle()?];
            let input = file.finish(InputRole::Provider, &name).map_err(unread)?;
            let days = reader.spans[readings[1]];
            Ok(ProviderFile { input, counts: reader.counts, readings, days })
        };
        read()
            .map_err(|why| AuditError::ProviderFile(format!("cannot reconcile with {name}: {why}")))
    }

    pub fn amount(&self, row: &ProviderRow) -> Option<Decimal> {
        row.amounts[self.readings[0]].map(Decimal::deserialize)
    }

    pub fn day(&self, row: &ProviderRow) -> Option<Time> {
        row.days[self.readings[1]]
    }
}

/// Which of the two ways to read a column are still open.
struct Convention {
    /// The option that says which, and its values.
    option: &'static str,
    /// What ruled each out.
    refuted: [Option<String>; 2],
    /// The first cell that reads differently in the two.
    ambiguous: Option<String>,
}

impl Convention {
    fn new(option: &'static str, given: Option<usize>) -> Convention {
        let refuted =
            [0, 1].map(|way| given.filter(|it| *it != way).map(|_| format!("`{option}`")));
        Convention { option, refuted, ambiguous: None }
    }

    fn see<T: PartialEq>(
        &mut self,
        readings: &[Option<T>; 2],
        cell: impl Fn() -> String,
    ) -> Result<(), String> {
        let earlier =
            self.refuted.iter().flatten().next().cloned().filter(|_| readings.contains(&None));
        for (refuted, _) in self.refuted.iter_mut().zip(readings).filter(|(_, it)| it.is_none()) {
            refuted.get_or_insert_with(&cell);
        }
        if readings[0] != readings[1] {
            self.ambiguous.get_or_insert_with(&cell);
        }
        match (&self.refuted, earlier) {
            ([Some(_), Some(_)], Some(earlier)) => {
                Err(format!("{} is not written as {earlier} has it", cell()))
            }
            _ => Ok(()),
        }
    }

    fn settle(&self) -> Result<usize, String> {
        match (&self.refuted, &self.ambiguous) {
            ([None, None], Some(cell)) => {
                Err(format!("{cell} can be read in two ways; say which with `{}`", self.option))
            }
            ([first, _], _) => Ok(usize::from(first.is_some())),
        }
    }
}

struct RowReader<'a> {
    provider: &'a Provider,
    counts: Counts,
    amounts: Convention,
    dates: Convention,
    spans: [Option<[Time; 2]>; 2],
}

impl<'a> RowReader<'a> {
    fn new(provider: &'a Provider) -> Self {
        RowReader {
            provider,
            counts: Counts::default(),
            amounts: Convention::new("--decimal-mark", provider.decimal_mark.map(|it| it as usize)),
            dates: Convention::new("--date-order", provider.date_order.map(|it| it as usize)),
            spans: [None; 2],
        }
    }

    fn read(
        &mut self,
        input: impl BufRead,
        mut each: impl FnMut(ProviderRow),
    ) -> Result<(), String> {
        let Provider { key: template, amount, status, date_column, .. } = self.provider;
        let others = [
            amount.as_ref().map(|it| &it.name),
            status.as_ref().map(|it| &it.column),
            date_column.as_ref(),
            amount.as_ref().and_then(|it| it.currency_column.as_ref()),
        ];
        let wanted = template.columns().iter().chain(others.into_iter().flatten());
        let mut table = Table::open(input, &wanted.map(String::as_str).collect::<Vec<_>>())?;
        let key_at = template.columns().iter().map(|name| table.column(name));
        let key_at = key_at.collect::<Result<Vec<_>, _>>()?;
        let [amount_at, status_at, date_at, currency_at] =
            others.map(|name| name.map(|it| table.column(it)).transpose());
        let (amount_at, status_at, date_at, currency_at) =
            (amount_at?, status_at?, date_at?, currency_at?);
        let counting: Vec<_> = status.iter().flat_map(|it| &it.values).map(|it| word(it)).collect();

        while table.advance()? {
            let line = table.line();
            let cells = key_at.iter().map(|at| table.cell(*at)).collect::<Result<Vec<_>, _>>()?;
            if is_of_totals(&table, &cells) {
                self.counts.total_rows += 1;
                continue;
            }
            table.check_width()?;
            if self.counts.rows == 0 && is_of_units(&table) {
                return Err(format!("line {line} looks like units, not like a payment; delete it"));
            }
            self.counts.rows += 1;
            if let Some(cell) = cells.iter().find(|cell| is_rounded_id(cell)) {
                return Err(format!(
                    "the id {} on line {line} was turned into a number by a spreadsheet; export the \
                     file again, or import that column as text",
                    Quoted(cell)
                ));
            }
            let key = template.render(&cells);
            let status = status_at.map(|at| table.cell(at).map(word)).transpose()?;
            let mut row = ProviderRow {
                key: &key,
                line: line.try_into().map_err(|_| "it has more than 4 billion lines")?,
                lacks_key: cells.contains(&""),
                other_status: status.as_deref().filter(|it| !counting.iter().any(|own| own == it)),
                currency: None,
                amounts: [None; 2],
                days: [None; 2],
            };
            match row.other_status {
                Some(status) => self.leave_out(status),
                None => {
                    self.counts.keyless_rows += u64::from(row.lacks_key);
                    if let Some((column, at)) = amount.as_ref().zip(amount_at) {
                        row.amounts = self.amount(column, table.cell(at)?, line)?;
                        let named = currency_at.map(|at| table.cell(at)).transpose()?;
                        row.currency = named.or(amounts::currency(table.cell(at)?));
                    }
                    if let Some(at) = date_at {
                        row.days = self.day(table.cell(at)?, line)?;
                    }
                }
            }
            each(row);
        }
        if self.counts.rows > 1 && self.counts.keyless_rows == self.counts.rows {
            return Err("in every row, a column of the key is empty".to_owned());
        }
        self.check_some_count(&counting)
    }

    fn leave_out(&mut self, status: &str) {
        let seen = &mut self.counts.other_statuses;
        let status =
            if seen.len() < MOST_STATUSES || seen.contains_key(status) { status } else { "…" };
        *seen.entry(format!("{status:.60}")).or_default() += 1;
    }

    /// A misspelt status would make every payment look missing.
    fn check_some_count(&self, counting: &[String]) -> Result<(), String> {
        let Counts { rows, other_statuses, .. } = &self.counts;
        if *rows == 0 || other_statuses.values().sum::<u64>() < *rows {
            return Ok(());
        }
        let list = |it: Vec<&String>| {
            it.iter().map(|it| Quoted(it).to_string()).collect::<Vec<_>>().join(", ")
        };
        let (wanted, seen) =
            (list(counting.iter().collect()), list(other_statuses.keys().collect()));
        Err(format!("no row has the status {wanted}. Its statuses are: {seen}"))
    }

    fn amount(
        &mut self,
        column: &AmountColumn,
        cell: &str,
        line: u64,
    ) -> Result<[Option<[u8; 16]>; 2], String> {
        let place = || format!("the amount {} on line {line}", Quoted(cell));
        let mut readings = amounts::readings(cell);
        if readings == [None; 2] {
            return Err(format!("{} is not a number", place()));
        }
        if column.units == Units::Minor {
            readings = readings.map(|reading| reading.filter(Decimal::is_integer));
            if readings == [None; 2] {
                return Err(format!("{} has decimals, so it is not in minor units", place()));
            }
        }
        self.amounts.see(&readings, place)?;
        let power = match (column.units, column.argument_units) {
            (Units::Major, Units::Minor) => column.minor_digits.cast_signed(),
            (Units::Minor, Units::Major) => -column.minor_digits.cast_signed(),
            _ => 0,
        };
        let shifted =
            |it| amounts::shifted(it, power).ok_or_else(|| format!("{} is too long", place()));
        let [point, comma] = readings.map(|reading| reading.map(shifted).transpose());
        Ok([point?, comma?].map(|reading| reading.map(|it| it.serialize())))
    }

    fn day(&mut self, cell: &str, line: u64) -> Result<[Option<Time>; 2], String> {
        let place = || format!("the date {} on line {line}", Quoted(cell));
        let days = dates::readings(cell).map(|day| day.map(Time::start_of));
        if days == [None; 2] {
            return Err(format!(
                "{} cannot be read; write dates as 2026-03-31, and times in UTC or with an offset",
                place()
            ));
        }
        self.dates.see(&days, place)?;
        for (span, day) in
            self.spans.iter_mut().zip(days).filter_map(|(span, day)| Some((span, day?)))
        {
            *span = Some(span.map_or([day; 2], |[first, last]| [first.min(day), last.max(day)]));
        }
        Ok(days)
    }
}

/// A status or a label, without the punctuation that people put after one.
fn word(text: &str) -> String {
    folded(text).trim_end_matches(['.', ':']).to_owned()
}

/// It starts with a word such as "Total", and has no key but for that word.
fn is_of_totals<R: BufRead>(table: &Table<R>, key_cells: &[&str]) -> bool {
    let is_label = |cell: &str| {
        cell.len() < 16 && TOTALS.contains(&cell.to_ascii_lowercase().trim_end_matches(':'))
    };
    key_cells.iter().all(|cell| cell.is_empty() || is_label(cell))
        && table.cells().any(|cell| str::from_utf8(cell).is_ok_and(is_label))
}

fn is_of_units<R: BufRead>(table: &Table<R>) -> bool {
    table.cells().any(<[u8]>::is_empty) && !table.cells().flatten().any(u8::is_ascii_digit)
}

/// Such as `1.23457E+11`, which has lost its last digits.
fn is_rounded_id(cell: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let parts = cell.split_once("E+").or(cell.split_once("e+"));
    parts.is_some_and(|(digits, power)| {
        is_digits(&digits.replacen(['.', ','], "", 1)) && is_digits(power)
    })
}

/// One spelling for each text that looks the same, whichever system typed its accents.
pub fn composed(key: &str) -> String {
    key.nfc().collect()
}

/// What is left of a key without all that a spreadsheet or a typist may change in it.
pub fn skeleton(key: &str) -> String {
    let whole = key.strip_suffix('0').map(|rest| rest.trim_end_matches('0'));
    let key = whole.and_then(|rest| rest.strip_suffix(['.', ','])).unwrap_or(key);
    let mut skeleton = String::with_capacity(key.len());
    for c in key.nfkd().filter(|c| c.is_alphanumeric()) {
        let is_leading_zero = c == '0' && !skeleton.ends_with(|last: char| last.is_ascii_digit());
        if !is_leading_zero {
            skeleton.extend(c.to_lowercase());
        }
    }
    skeleton
}
