//! How a store spells an instant.
//!
//! The spellings are the Python package's, since both may share one store.

use jiff::{Timestamp, civil::DateTime, tz::Offset};

/// The spelling of a text column: `2026-03-02T10:23:29.014011+00:00`, with no fraction if it is zero.
pub fn column(at: Timestamp) -> String {
    with_offset(at, Offset::UTC)
}

/// The spelling of receipts and event data: `2026-03-02T10:23:29.014Z`, cut to milliseconds.
pub fn millis(at: Timestamp) -> String {
    let civil = Offset::UTC.to_datetime(at);
    let mut text = to_the_second(civil);
    push(&mut text, '.', civil.subsec_nanosecond() / 1_000_000, 3);
    text.push('Z');
    text
}

/// The spelling of [`column`], at any offset.
pub fn with_offset(at: Timestamp, offset: Offset) -> String {
    civil_with_offset(offset.to_datetime(at), offset)
}

/// The spelling of [`with_offset`], from the time that a clock at that offset shows.
pub fn civil_with_offset(civil: DateTime, offset: Offset) -> String {
    let mut text = to_the_second(civil);
    let micros = civil.subsec_nanosecond() / 1000;
    if micros != 0 {
        push(&mut text, '.', micros, 6);
    }
    let seconds = offset.seconds().abs();
    push(&mut text, if offset.is_negative() { '-' } else { '+' }, seconds / 3600, 2);
    push(&mut text, ':', seconds / 60 % 60, 2);
    if seconds % 60 != 0 {
        push(&mut text, ':', seconds % 60, 2);
    }
    text
}

/// Reads any stored spelling. Text without an offset names no instant.
pub fn parse(text: &str) -> Option<Timestamp> {
    text.parse().ok()
}

/// Cuts an instant to the microsecond, so that it equals itself when read back from a column.
pub fn to_micros(at: Timestamp) -> Timestamp {
    let spare = at.subsec_nanosecond().rem_euclid(1000);
    at.checked_sub(jiff::SignedDuration::from_nanos(spare.into())).unwrap_or(at)
}

fn to_the_second(civil: DateTime) -> String {
    let mut text = String::with_capacity(32);
    if civil.year() < 0 {
        text.push_str("-00");
    }
    push_digits(&mut text, civil.year().abs().into(), 4);
    push(&mut text, '-', civil.month().into(), 2);
    push(&mut text, '-', civil.day().into(), 2);
    push(&mut text, 'T', civil.hour().into(), 2);
    push(&mut text, ':', civil.minute().into(), 2);
    push(&mut text, ':', civil.second().into(), 2);
    text
}

fn push(text: &mut String, separator: char, number: i32, width: u32) {
    text.push(separator);
    push_digits(text, number, width);
}

// An action writes a dozen times, and `format!` would be most of their cost.
fn push_digits(text: &mut String, number: i32, width: u32) {
    for place in (0..width).rev() {
        text.push(char::from(b'0' + (number / 10_i32.pow(place) % 10) as u8));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_cut_and_read_back() {
        let at = parse("2026-03-02T12:23:29.014911999+02:00").unwrap();
        assert_eq!(column(at), "2026-03-02T10:23:29.014911+00:00");
        assert_eq!(millis(at), "2026-03-02T10:23:29.014Z");
        assert_eq!(parse(&column(at)), Some(to_micros(at)));

        let whole = parse("2026-03-02T10:23:29Z").unwrap();
        assert_eq!(column(whole), "2026-03-02T10:23:29+00:00");
        let west = Offset::from_seconds(-9000).unwrap();
        assert_eq!(with_offset(whole, west), "2026-03-02T07:53:29-02:30");
        assert_eq!(parse("2026-03-02T10:23:29"), None);
    }
}
