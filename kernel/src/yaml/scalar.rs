//! The type of a scalar, by the rules of YAML 1.1.

use num_bigint::BigInt;

use super::{Kind, quote};
use crate::json::MAX_DIGITS;

/// Types a plain scalar. The error is the cause of its refusal.
pub fn resolve(text: &str) -> Result<Kind, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Kind::Null,
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Kind::Bool(true),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Kind::Bool(false)
        }
        "<<" => return Err("merge keys (`<<`) are not supported".into()),
        "=" => return Err("a bare `=` has a special meaning in YAML".into()),
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            Kind::Text(text.into())
        }
        _ if is_float(text) => Kind::Float,
        _ if is_date(text) || iso_time(text).is_some() => Kind::Time(text.into()),
        _ => integer(text)?.unwrap_or_else(|| Kind::Text(text.into())),
    })
}

/// Types a scalar that has the tag `!!name`.
pub(super) fn tagged(name: &str, text: &str) -> Result<Kind, String> {
    let kind = match name {
        "str" => Some(Kind::Text(text.into())),
        "null" => Some(Kind::Null),
        "bool" => resolve(&text.to_lowercase()).ok().filter(|kind| matches!(kind, Kind::Bool(_))),
        "int" => integer(text)?,
        "timestamp" => resolve(text).ok().filter(|kind| matches!(kind, Kind::Time(_))),
        _ => return Err(format!("the tag {} is not supported here", quote(&format!("!!{name}")))),
    };
    kind.ok_or_else(|| format!("{} is not a `!!{name}`", quote(text)))
}

fn integer(text: &str) -> Result<Option<Kind>, String> {
    let unsigned = unsigned(text);
    let (head, sixties) = split_sixties(unsigned);
    let (radix, digits) = match head.as_bytes() {
        [b'1'..=b'9', ..] => (10, head),
        _ if !sixties.is_empty() => return Ok(None),
        [b'0', b'b', _, ..] => (2, &head[2..]),
        [b'0', b'x', _, ..] => (16, &head[2..]),
        [b'0', ..] => (8, head),
        _ => return Ok(None),
    };
    if !is_digits(digits, radix) || !is_sixties(sixties) {
        return Ok(None);
    }
    let too_long = || format!("an integer has more than {MAX_DIGITS} digits");
    // Converting is quadratic, and no base needs four characters for a decimal digit.
    if text.len() > 4 * MAX_DIGITS {
        return Err(too_long());
    }
    let mut number = BigInt::parse_bytes(digits.replace('_', "").as_bytes(), radix)
        .ok_or_else(|| format!("the integer {} has no digits", quote(text)))?;
    for part in sixties.split(':').filter_map(|part| part.parse::<u8>().ok()) {
        number = number * 60 + part;
    }
    let decimal = if text.starts_with('-') { -number } else { number }.to_string();
    if decimal.trim_start_matches('-').len() > MAX_DIGITS {
        return Err(too_long());
    }
    Ok(Some(Kind::Integer(decimal.parse().map_err(|_| too_long())?)))
}

fn is_float(text: &str) -> bool {
    let starts_with_digit = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let Some((whole, rest)) = unsigned(text).split_once('.') else { return false };
    let signed = unsigned(text).len() < text.len();
    let (head, sixties) = split_sixties(whole);
    let (fraction, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
    let exponent_fits = match exponent.as_bytes() {
        [] => true,
        [_, b'+' | b'-', power @ ..] => {
            sixties.is_empty() && !power.is_empty() && power.iter().all(u8::is_ascii_digit)
        }
        _ => false,
    };
    let tail_fits = is_digits(fraction, 10) && exponent_fits;
    match (whole, rest) {
        ("", "inf" | "Inf" | "INF") => true,
        ("", "nan" | "NaN" | "NAN") => !signed,
        ("", _) => !signed && starts_with_digit(fraction) && tail_fits,
        _ => starts_with_digit(head) && is_digits(head, 10) && is_sixties(sixties) && tail_fits,
    }
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

/// Splits `1:30:00` into `1` and `:30:00`.
fn split_sixties(text: &str) -> (&str, &str) {
    text.split_at(text.find(':').unwrap_or(text.len()))
}

fn is_sixties(text: &str) -> bool {
    let is_part =
        |part: &str| matches!(part.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']);
    text.split(':').skip(1).all(is_part)
}

fn is_digits(text: &str, radix: u32) -> bool {
    text.chars().all(|c| c == '_' || c.is_digit(radix))
}

fn is_date(text: &str) -> bool {
    let shape = text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
    shape.eq(*b"0000-00-00")
}

/// Respells a YAML timestamp, such as `2030-1-2 3:04:05 -5`, in ISO 8601. `None` if it is not one.
pub fn iso_time(text: &str) -> Option<String> {
    let mut rest = Cursor(text);
    let year = rest.digits(4, 4)?;
    let month = rest.skip(&['-'])?.digits(1, 2)?;
    let day = rest.skip(&['-'])?.digits(1, 2)?;
    if rest.skip(&['T', 't']).is_none() {
        rest.skip(BLANKS)?;
        rest.0 = rest.0.trim_start_matches(BLANKS);
    }
    let hour = rest.digits(1, 2)?;
    let minute = rest.skip(&[':'])?.digits(2, 2)?;
    let second = rest.skip(&[':'])?.digits(2, 2)?;
    let fraction = rest.skip(&['.']).and_then(|rest| rest.digits(0, usize::MAX)).unwrap_or("");
    let zone = match rest.0.trim_start_matches(BLANKS) {
        _ if rest.0.is_empty() => String::new(),
        "Z" => "Z".into(),
        zone => {
            rest.0 = zone;
            let hours = rest.skip(&['+', '-'])?.digits(1, 2)?;
            let minutes = if rest.0.is_empty() { "00" } else { rest.skip(&[':'])?.digits(2, 2)? };
            rest.0.is_empty().then(|| format!("{}{hours:0>2}:{minutes}", &zone[..1]))?
        }
    };
    Some(format!(
        "{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{minute}:{second}.{fraction:0<6.6}{zone}"
    ))
}

const BLANKS: &[char] = &[' ', '\t'];

struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn skip(&mut self, one_of: &[char]) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix(one_of)?;
        Some(self)
    }

    fn digits(&mut self, least: usize, most: usize) -> Option<&'a str> {
        let count = self.0.bytes().take(most).take_while(u8::is_ascii_digit).count();
        let digits;
        (digits, self.0) = self.0.split_at(count);
        (count >= least).then_some(digits)
    }
}
