//! What the period's receipts add up to: by action and outcome, and by week.

use std::collections::BTreeMap;

use ctrlrun_reports::internal::{self as report, Ending as Told, Total, Week};
use rust_decimal::Decimal;

use crate::facts::receipt::{Ending, Outcome, Receipt};
use crate::time::Time;

/// A denied call can have any name, so there is no end to them. The first in order are kept.
const MOST_TOTALS: usize = 2000;

#[derive(Default)]
pub struct Activity {
    totals: BTreeMap<(String, Told, Option<String>), Sum>,
    others: u64,
    /// By the number of the week.
    weeks: BTreeMap<(i64, Told), u64>,
}

struct Sum {
    count: u64,
    with_amount: u64,
    /// None once it cannot be exact.
    amount: Option<Decimal>,
}

/// An argument as a number. A receipt can hold no float, so fractions come as text.
pub fn amount(argument: &str) -> Option<Decimal> {
    Decimal::from_str_exact(argument).ok()
}

fn told(ending: Ending, resolved: Option<Outcome>) -> Told {
    match (ending, resolved) {
        (Ending::Ran(Outcome::Committed), _) => Told::Committed,
        (Ending::Ran(Outcome::Failed), _) => Told::Failed,
        (Ending::Ran(Outcome::Ambiguous), Some(Outcome::Committed)) => Told::ResolvedCommitted,
        (Ending::Ran(Outcome::Ambiguous), Some(Outcome::Failed)) => Told::ResolvedFailed,
        (Ending::Ran(Outcome::Ambiguous), _) => Told::Ambiguous,
        (Ending::Denied, _) => Told::Denied,
        (Ending::Blocked, _) => Told::Blocked,
        (Ending::Observed(_), _) => Told::Observed,
    }
}

/// 1970 began on a Thursday, three days into its week.
const DAYS_INTO_WEEK: i64 = 3;

impl Activity {
    pub fn add(&mut self, receipt: &Receipt, resolved: Option<Outcome>) {
        let told = told(receipt.ending, resolved);
        let week = (receipt.finished.0.div_euclid(Time::DAY) + DAYS_INTO_WEEK).div_euclid(7);
        *self.weeks.entry((week, told)).or_default() += 1;
        let amount = receipt.amount.and_then(amount);
        let with_amount = amount.is_some().into();
        let currency = receipt.currency.map(|code| format!("{code:.40}"));
        let sum = Sum { count: 1, with_amount, amount: amount.or(Some(Decimal::ZERO)) };
        self.total((format!("{:.200}", receipt.action), told, currency), sum);
    }

    fn total(&mut self, key: (String, Told, Option<String>), more: Sum) {
        let none = Sum { count: 0, with_amount: 0, amount: Some(Decimal::ZERO) };
        let sum = self.totals.entry(key).or_insert(none);
        sum.count += more.count;
        sum.with_amount += more.with_amount;
        // Past 28 digits the library drops decimals before it overflows.
        sum.amount = sum.amount.zip(more.amount).and_then(|(one, other)| {
            let is_exact = |sum: &Decimal| {
                one.is_zero() || other.is_zero() || sum.scale() == one.scale().max(other.scale())
            };
            one.checked_add(other).filter(is_exact)
        });
        if self.totals.len() > MOST_TOTALS {
            self.others += self.totals.pop_last().map_or(0, |(_, sum)| sum.count);
        }
    }

    pub fn merge(&mut self, other: Activity) {
        self.others += other.others;
        other.totals.into_iter().for_each(|(key, sum)| self.total(key, sum));
        for (key, count) in other.weeks {
            *self.weeks.entry(key).or_default() += count;
        }
    }

    pub fn report(self, amount_argument: &str) -> report::Activity {
        let total = |((action, outcome, currency), Sum { count, with_amount, amount })| {
            let sum =
                amount.filter(|_| with_amount > 0).map(|sum: Decimal| sum.normalize().to_string());
            Total { action, outcome, currency, count, with_amount, sum }
        };
        let mut weeks: Vec<Week> = Vec::new();
        for ((week, told), count) in self.weeks {
            let monday = Time((week * 7 - DAYS_INTO_WEEK) * Time::DAY).day();
            match weeks.last_mut().filter(|last| last.monday == monday) {
                Some(last) => drop(last.outcomes.insert(told, count)),
                None => weeks.push(Week { monday, outcomes: [(told, count)].into() }),
            }
        }
        report::Activity {
            amount_argument: amount_argument.to_owned(),
            totals: self.totals.into_iter().map(total).collect(),
            others: self.others,
            weeks,
        }
    }
}
