//! How to read a provider's file.

use std::path::PathBuf;

use super::template::KeyTemplate;

/// A provider's CSV file, and what its columns mean.
#[derive(Clone, Debug)]
pub struct Provider {
    /// Where it is.
    pub file: PathBuf,
    /// Makes an effect key from a row.
    pub key: KeyTemplate,
    /// The column to compare with the amount argument.
    pub amount: Option<AmountColumn>,
    /// Which rows count.
    pub status: Option<StatusFilter>,
    /// The column that puts a row in a period.
    pub date_column: Option<String>,
    /// Unless the file itself shows it.
    pub decimal_mark: Option<DecimalMark>,
    /// Unless the file itself shows it.
    pub date_order: Option<DateOrder>,
}

/// A column of amounts.
#[derive(Clone, Debug)]
pub struct AmountColumn {
    /// Its name.
    pub name: String,
    /// What it counts in.
    pub units: Units,
    /// What the argument counts in.
    pub argument_units: Units,
    /// How many decimals of the major unit make a minor one.
    pub minor_digits: u32,
    /// The column to compare with the `currency` argument.
    pub currency_column: Option<String>,
}

/// What an amount counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Units {
    /// Such as euros.
    Major,
    /// Such as cents.
    Minor,
}

/// The rows that show that the provider acted.
#[derive(Clone, Debug)]
pub struct StatusFilter {
    /// The column's name.
    pub column: String,
    /// Any of these.
    pub values: Vec<String>,
}

/// What stands before an amount's decimals. The other mark may then group thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// `1,234.50`.
    Point,
    /// `1.234,50`.
    Comma,
}

/// How to read `01/02/2026`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    /// As 1 February.
    DayFirst,
    /// As 2 January.
    MonthFirst,
}
