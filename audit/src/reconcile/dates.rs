//! A day as a provider, a spreadsheet or a person writes it.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use unicode_normalization::UnicodeNormalization;

const UNAMBIGUOUS: [&str; 6] =
    ["%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d"];

/// The day in UTC with the day first, and with the month first. A time with no offset is in UTC.
pub fn readings(cell: &str) -> [Option<Date>; 2] {
    let text: String = cell.trim().nfkc().collect();
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    let instant = match text.len() {
        8 if is_digits => return [Date::strptime("%Y%m%d", &text).ok(); 2],
        10 if is_digits => text.parse().ok().and_then(|it| Timestamp::from_second(it).ok()),
        13 if is_digits => text.parse().ok().and_then(|it| Timestamp::from_millisecond(it).ok()),
        _ => text.replace(" +", "+").replace(" -", "-").parse::<Timestamp>().ok(),
    };
    if let Some(instant) = instant {
        return [Some(Offset::UTC.to_datetime(instant).date()); 2];
    }
    let Some(day) = without_time(&text) else { return [None; 2] };
    let parts: Vec<_> = day.split([' ', '-', '/', '.', ',']).filter(|it| !it.is_empty()).collect();
    // With a year of two digits, not even the year's place is certain.
    let read = |format| Date::strptime(format, parts.join(" ")).ok().filter(|it| it.year() > 999);
    match UNAMBIGUOUS.into_iter().find_map(read) {
        Some(day) => [Some(day); 2],
        // Nobody who writes dots puts the month first.
        None if day.contains('.') => [read("%d %m %Y"); 2],
        None => [read("%d %m %Y"), read("%m %d %Y")],
    }
}

/// None if the time names a zone, which could move the day.
fn without_time(text: &str) -> Option<&str> {
    let Some(colon) = text.find(':') else { return Some(text) };
    let (day, time) = text.split_at(text[..colon].rfind([' ', 'T'])?);
    let words = time[1..].trim_start_matches(|c: char| c.is_ascii_digit() || ":.".contains(c));
    let is_plain = |word: &str| ["AM", "PM", "UTC", "GMT", "Z"].contains(&&*word.to_uppercase());
    words.split_whitespace().all(is_plain).then_some(day)
}

/// Reads a day that a person typed.
pub fn parse_day(text: &str) -> Result<Date, &'static str> {
    match readings(text) {
        _ if text.contains(':') => Err("give a day with no time, such as 2026-03-31"),
        [Some(one), Some(other)] if one != other => {
            Err("that could be either of two days; write it as year-month-day")
        }
        [one, other] => one.or(other).ok_or("expected a day, such as 2026-03-31"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_only_the_readings_that_it_allows() {
        let read = |cell| readings(cell).map(|it| it.map(|it| it.to_string()).unwrap_or_default());
        for cell in [
            "2026-03-02",
            "2026/3/2",
            "20260302",
            "2026-03-02 23:59",
            "2026-03-02T23:59:59.5",
            "2026-03-02 10:00:00 UTC",
            "2026-03-01T23:30:00-05:00",
            "2026-03-03 00:30:00 +0100",
            "1772445600",
            "02.03.2026",
            "2 Mar 2026",
            "02-MAR-2026",
            "March 2, 2026 9:15 PM",
        ] {
            assert_eq!(read(cell), ["2026-03-02"; 2], "{cell}");
        }
        assert_eq!(read("02/03/2026 10:00"), ["2026-03-02", "2026-02-03"]);
        assert_eq!(read("3/31/2026"), ["", "2026-03-31"]);
        for cell in ["", "46083", "02/03/26", "2026-02-30", "2026-03-02 23:00 PST", "soon", "é:"] {
            assert_eq!(read(cell), [""; 2], "{cell}");
        }
        assert!(parse_day("01/02/2026").unwrap_err().contains("either"));
    }
}
