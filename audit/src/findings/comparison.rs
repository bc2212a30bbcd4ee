//! Two records of one fact, held against each other.
//!
//! A difference that no kernel can leave is a violation. One that a crash, a stall, a wrong clock
//! or a known quirk can leave too is a note.

use std::fmt::{self, Display};

use super::found::Found;
use super::kinds::{Remark, Rule};
use crate::time::Time;
use crate::words::Quoted;

/// Receipts cut times to milliseconds, and hosts' clocks are never quite alike.
const ROUNDING: i64 = Time::SECOND;
/// The most skew that a kernel can be told to put up with.
const MOST_SKEW: i64 = 300 * Time::SECOND;
/// How far one clock may be set back between two statements.
const MOST_STEP: i64 = 2 * Time::SECOND;
/// Longer than a few writes take, each with its wait for a lock.
const LONGEST_WRITE: i64 = 20 * Time::SECOND;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    Doubt,
    Proof,
}

impl Weight {
    pub fn proof_if(is_certain: bool) -> Weight {
        if is_certain { Weight::Proof } else { Weight::Doubt }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Value<'a> {
    Nothing,
    Text(&'a str),
    Number(i64),
    Time(Time),
}

struct Difference<'a> {
    weight: Weight,
    what: &'static str,
    values: [Value<'a>; 2],
}

/// Keeps the first of the weightiest differences, so that one edit makes one finding.
#[derive(Default)]
#[must_use]
pub struct Comparison<'a>(Option<Difference<'a>>);

impl<'a> Comparison<'a> {
    fn differs(&mut self, weight: Weight, what: &'static str, values: [Value<'a>; 2]) {
        if self.weight() < Some(weight) {
            self.0 = Some(Difference { weight, what, values });
        }
    }

    /// None if the records agree.
    pub fn weight(&self) -> Option<Weight> {
        self.0.as_ref().map(|difference| difference.weight)
    }

    /// Lets it prove nothing.
    pub fn weaken(&mut self) {
        self.0.iter_mut().for_each(|difference| difference.weight = Weight::Doubt);
    }

    pub fn equal(
        &mut self,
        weight: Weight,
        what: &'static str,
        first: impl Into<Value<'a>>,
        second: impl Into<Value<'a>>,
    ) {
        let values = [first.into(), second.into()];
        if values[0] != values[1] {
            self.differs(weight, what, values);
        }
    }

    /// For a second record that some writers leave the value out of.
    pub fn echoed(
        &mut self,
        what: &'static str,
        first: impl Into<Value<'a>>,
        second: impl Into<Value<'a>>,
    ) {
        let second = second.into();
        self.equal(Weight::proof_if(second != Value::Nothing), what, first, second);
    }

    /// The first record's time is not after the second's, whichever hosts wrote them.
    pub fn in_order(&mut self, weight: Weight, what: &'static str, first: Time, second: Time) {
        self.at_most(ROUNDING, Weight::Doubt, what, [first, second], first.0 - second.0);
        self.at_most(MOST_SKEW, weight, what, [first, second], first.0 - second.0);
    }

    /// The first record's time is not before the second's.
    pub fn not_before(&mut self, weight: Weight, what: &'static str, first: Time, second: Time) {
        self.at_most(ROUNDING, Weight::Doubt, what, [first, second], second.0 - first.0);
        self.at_most(MOST_SKEW, weight, what, [first, second], second.0 - first.0);
    }

    /// One process stamped the first record, and then the second at once.
    pub fn together(&mut self, weight: Weight, what: &'static str, first: Time, second: Time) {
        self.at_most(MOST_STEP, weight, what, [first, second], first.0 - second.0);
        self.near(what, first, second);
    }

    /// Nothing but writes lies between the two.
    pub fn near(&mut self, what: &'static str, first: Time, second: Time) {
        if !are_near(first, second) {
            self.differs(Weight::Doubt, what, [first.into(), second.into()]);
        }
    }

    fn at_most(&mut self, most: i64, weight: Weight, what: &'static str, at: [Time; 2], gap: i64) {
        if gap > most {
            self.differs(weight, what, at.map(Value::Time));
        }
    }

    pub fn report(self, found: &mut Found, order: i64, [first, second]: [&dyn Display; 2]) {
        let Some(Difference { weight, what, values: [one, other] }) = self.0 else { return };
        let sentence = format!("{first} and {second} differ in {what}: {one} against {other}");
        let (rule, remark) = match (one, other) {
            (Value::Time(_), Value::Time(_)) => (Rule::TimesDisagree, Remark::TimesApart),
            _ => (Rule::RecordsDisagree, Remark::RecordsDiffer),
        };
        match weight {
            Weight::Proof => found.violation(rule, order, &[first, second], sentence),
            Weight::Doubt => found.doubt(remark, order, &sentence),
        }
    }
}

pub fn are_near(first: Time, second: Time) -> bool {
    (first.0 - second.0).abs() <= LONGEST_WRITE
}

/// Reports a row that is at odds with itself, or with its events as a whole.
pub fn at_odds(found: &mut Found, weight: Weight, row: &dyn Display, what: impl Display) {
    let sentence = format!("{row} {what}");
    match weight {
        Weight::Proof => found.violation(Rule::RecordsDisagree, 0, &[row], sentence),
        Weight::Doubt => found.doubt(Remark::RecordsDiffer, 0, &sentence),
    }
}

/// Reports a row that another record names, and that the store does not hold.
pub fn row_is_gone(found: &mut Found, order: i64, witness: &dyn Display, row: &dyn Display) {
    let sentence = format!("{witness} records {row}, which the store does not hold");
    found.violation(Rule::RowMissing, order, &[witness, row], sentence);
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Value::Nothing => f.write_str("none"),
            Value::Text(text) => Quoted(text).fmt(f),
            Value::Number(number) => number.fmt(f),
            Value::Time(at) => at.fmt(f),
        }
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Value::Text(text)
    }
}

impl From<i64> for Value<'_> {
    fn from(number: i64) -> Self {
        Value::Number(number)
    }
}

impl From<Time> for Value<'_> {
    fn from(at: Time) -> Self {
        Value::Time(at)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::Nothing, Into::into)
    }
}
