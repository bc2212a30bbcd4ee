//! A grant's `expires_at`, and the durations of budgets and envelopes.

use jiff::{SignedDuration, Timestamp, civil::DateTime, fmt::temporal::Pieces};

use crate::{
    time,
    yaml::{self, Kind, Node, Problem},
};

/// The last instant at which a grant is valid.
///
/// It keeps the offset that it was written with, because the hash does.
#[derive(Clone, Debug)]
pub struct Expiry {
    /// From the Unix epoch. A `Timestamp` ends a day before the popular `9999-12-31`.
    since_epoch: SignedDuration,
    text: String,
}

impl Expiry {
    /// The instant, or the last one that a `Timestamp` can hold.
    pub fn at(&self) -> Timestamp {
        Timestamp::from_duration(self.since_epoch).unwrap_or(Timestamp::MAX)
    }

    /// The spelling that is stored and hashed.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub(super) fn since_epoch(&self) -> SignedDuration {
        self.since_epoch
    }

    pub(super) fn read(node: &Node) -> Result<Expiry, Problem> {
        let invalid = || {
            node.not("expires_at", "a date and time with an offset")
                .hint("write it like `2030-01-31T17:00:00Z` or `2030-01-31T17:00:00+02:00`")
        };
        let iso = match &node.kind {
            Kind::Time(text) => yaml::iso_time(text).unwrap_or_else(|| text.to_string()),
            Kind::Text(text) => tidy(text).ok_or_else(invalid)?,
            _ => return Err(invalid()),
        };
        let pieces = Pieces::parse(&iso).map_err(|_| invalid())?;
        let (Some(time), Some(offset)) = (pieces.time(), pieces.to_numeric_offset()) else {
            let example = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            return Err(node.problem("`expires_at` has no offset, so it names no instant").hint(
                format!("write `{example}Z` for UTC, or end it with an offset like `+02:00`"),
            ));
        };
        // The parser is more lenient than the Python package: it would read second 60 as 59.
        let leap =
            time.second() == 59 && iso.chars().filter(char::is_ascii_digit).nth(12) == Some('6');
        if leap || pieces.date().year() < 1 || offset.seconds().abs() >= 86_400 {
            return Err(invalid());
        }
        let civil = pieces.date().to_datetime(time);
        let local = civil.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0));
        Ok(Expiry {
            since_epoch: local - SignedDuration::from_secs(offset.seconds().into()),
            text: time::civil_with_offset(civil, offset),
        })
    }
}

/// Drops a space before the offset and a fraction's digits past the sixth.
fn tidy(text: &str) -> Option<String> {
    if !text.starts_with(|c: char| c.is_ascii_digit()) || text.contains(['z', '[']) {
        return None;
    }
    let text = text.replace(" Z", "Z").replace(" +", "+").replace(" -", "-");
    let Some((whole, rest)) = text.split_once(['.', ',']) else { return Some(text) };
    let offset = rest.trim_start_matches(|c: char| c.is_ascii_digit());
    Some(format!("{whole}.{:.6}{offset}", &rest[..rest.len() - offset.len()]))
}

/// Reads `P[nD][T[nH][nM][nS]]`, of at most this many days.
pub(super) fn duration(node: &Node, what: &str, most_days: i64) -> Result<SignedDuration, Problem> {
    let seconds = node.text(what).ok().and_then(seconds).ok_or_else(|| {
        node.not(what, "a duration")
            .hint("write whole days, hours, minutes or seconds, like `P7D`, `PT1H` or `P1DT30M`")
    })?;
    bounded(node, what, seconds, most_days)
}

/// Checks that a duration is more than nothing, and at most this many days.
pub(super) fn bounded(
    node: &Node,
    what: &str,
    seconds: i64,
    most_days: i64,
) -> Result<SignedDuration, Problem> {
    if !(1..=most_days * 86_400).contains(&seconds) {
        return Err(node.not(what, &format!("from one second to {most_days} days")));
    }
    Ok(SignedDuration::from_secs(seconds))
}

fn seconds(text: &str) -> Option<i64> {
    let rest = text.strip_prefix('P')?;
    let (days, clock) = rest.split_once('T').unwrap_or((rest, ""));
    let mut total = 0_i64;
    for (mut rest, units) in
        [(days, &[('D', 86_400)][..]), (clock, &[('H', 3600), ('M', 60), ('S', 1)])]
    {
        for &(letter, length) in units {
            let Some((digits, after)) = rest.split_once(letter) else { continue };
            if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
                return None;
            }
            total = total.saturating_add(digits.parse().unwrap_or(i64::MAX).saturating_mul(length));
            rest = after;
        }
        if !rest.is_empty() {
            return None;
        }
    }
    Some(total)
}
