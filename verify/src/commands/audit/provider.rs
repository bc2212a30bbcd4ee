//! The options that reconcile an audit with a provider's file.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ctrlrun_audit::internal::{
    AmountColumn, DateOrder, DecimalMark, KeyTemplate, Provider, StatusFilter, Units,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Reconciliation")]
pub struct ProviderArgs {
    /// The provider's own records, as CSV: fail if it did what the gate did not allow, or the reverse
    #[arg(long, value_name = "FILE", requires = "key")]
    pub against: Option<PathBuf>,
    /// Makes an effect key from its columns, such as 'refund:{Payment ID}'
    #[arg(long, value_name = "TEMPLATE", requires = "against")]
    key: Option<KeyTemplate>,
    /// Compare this column with the amount argument, exactly
    #[arg(long, value_name = "COLUMN", requires_all = ["against", "amount_units"])]
    amount_column: Option<String>,
    /// What that column counts: major (12.50) or minor (1250)
    #[arg(long, value_name = "UNITS", requires = "amount_column", value_parser = units())]
    amount_units: Option<Units>,
    /// What the argument counts [default: minor]
    #[arg(long, value_name = "UNITS", requires = "amount_column", value_parser = units())]
    argument_units: Option<Units>,
    /// The currency's decimals: 0 for yen, 3 for dinars [default: 2]
    #[arg(long, value_name = "N", requires = "amount_column", value_parser = clap::value_parser!(u32).range(..=18))]
    minor_digits: Option<u32>,
    /// Also compare this column with the `currency` argument
    #[arg(long, value_name = "COLUMN", requires = "amount_column")]
    currency_column: Option<String>,
    /// How to read an amount such as 1,234, if no other row shows it
    #[arg(long, value_name = "MARK", requires = "amount_column",
        value_parser = either([("point", DecimalMark::Point), ("comma", DecimalMark::Comma)]))]
    decimal_mark: Option<DecimalMark>,
    /// Count only the rows that have a --status in this column
    #[arg(long, value_name = "COLUMN", requires_all = ["against", "status"])]
    status_column: Option<String>,
    /// The statuses which mean that the provider acted, separated by commas
    #[arg(long, value_name = "VALUES", requires = "status_column", value_delimiter = ',')]
    status: Vec<String>,
    /// The column that says whether a row is in the period. Without it, every row is
    #[arg(long, value_name = "COLUMN", requires = "against")]
    date_column: Option<String>,
    /// How to read a date such as 01/02/2026, if no other row shows it
    #[arg(long, value_name = "ORDER", requires = "date_column",
        value_parser = either([("day-first", DateOrder::DayFirst), ("month-first", DateOrder::MonthFirst)]))]
    date_order: Option<DateOrder>,
}

fn units() -> impl TypedValueParser<Value = Units> {
    either([("major", Units::Major), ("minor", Units::Minor)])
}

fn either<T: Copy + Send + Sync + 'static>(
    [first, second]: [(&'static str, T); 2],
) -> impl TypedValueParser<Value = T> {
    let parser = PossibleValuesParser::new([first.0, second.0]);
    parser.map(move |word| if word == first.0 { first.1 } else { second.1 })
}

impl ProviderArgs {
    pub fn provider(self) -> Option<Provider> {
        let amount = |(name, units)| AmountColumn {
            name,
            units,
            argument_units: self.argument_units.unwrap_or(Units::Minor),
            minor_digits: self.minor_digits.unwrap_or(2),
            currency_column: self.currency_column,
        };
        Some(Provider {
            file: self.against?,
            key: self.key?,
            amount: self.amount_column.zip(self.amount_units).map(amount),
            status: self.status_column.map(|column| StatusFilter { column, values: self.status }),
            date_column: self.date_column,
            decimal_mark: self.decimal_mark,
            date_order: self.date_order,
        })
    }
}
