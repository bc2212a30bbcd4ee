//! An amount as a provider or a spreadsheet writes it.

use rust_decimal::Decimal;
use unicode_normalization::UnicodeNormalization;

/// The codes of ISO 4217, with a few that were in use until lately.
const CURRENCIES: &str = "\
    AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN \
    BZD CAD CDF CHF CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS \
    GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW \
    KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN \
    NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF SAR SBD SCR SDG SEK \
    SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD UYU UZS \
    VES VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG";

/// The code of a currency that stands beside the number.
pub fn currency(cell: &str) -> Option<&str> {
    let mut words = cell.split(|c: char| !c.is_ascii_uppercase());
    words.find(|word| word.len() == 3 && CURRENCIES.contains(word))
}

/// What it is with a decimal point, and with a decimal comma.
pub fn readings(cell: &str) -> [Option<Decimal>; 2] {
    let text: String = cell.nfkc().map(|c| if c == '\u{2212}' { '-' } else { c }).collect();
    let Some((is_negative, digits)) = bare(&text) else { return [None; 2] };
    let signed = |number: Decimal| if is_negative { -number } else { number };
    [('.', ','), (',', '.')]
        .map(|(decimal, thousands)| number(digits, decimal, thousands).map(signed))
}

/// Takes off the sign and the currency.
fn bare(text: &str) -> Option<(bool, &str)> {
    let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let text = bracketed.unwrap_or(text);
    let start = text.find(|c: char| c.is_ascii_digit() || c == '.' || c == ',')?;
    let end = text.rfind(|c: char| c.is_ascii_digit()).filter(|end| *end >= start)? + 1;
    let around = [&text[..start], &text[end..]].concat();
    let signs = around.matches('-').count() + usize::from(bracketed.is_some());
    let unit = around.replace(['-', '+', ' '], "");
    let (letters, symbols): (Vec<_>, Vec<_>) = unit.chars().partition(char::is_ascii_uppercase);
    // Any other word could change the number, as in `12k` or `12 CR`.
    let is_currency = match symbols[..] {
        [] => letters.is_empty() || currency(&unit) == Some(&unit),
        [symbol] => "$€£¥₹₩₽₺₪₫฿".contains(symbol) && letters.len() <= 3,
        _ => false,
    };
    (is_currency && signs <= 1).then(|| (signs == 1, &text[start..end]))
}

fn number(text: &str, decimal: char, thousands: char) -> Option<Decimal> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, ""));
    let (whole, fraction) = mantissa.split_once(decimal).unwrap_or((mantissa, ""));
    let groups: Vec<_> = whole.split([thousands, ' ', '\'', '’']).collect();
    let is_grouped_well = match &groups[..] {
        // In India the groups before the last have two digits.
        [first, between @ .., last] => {
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && between.iter().all(|group| (2..=3).contains(&group.len()))
                && last.len() == 3
                && exponent.is_empty()
        }
        _ => true,
    };
    let whole = groups.concat();
    if !is_grouped_well || !whole.bytes().chain(fraction.bytes()).all(|it| it.is_ascii_digit()) {
        return None;
    }
    let plain = Decimal::from_str_exact(&format!("0{whole}.{fraction}0")).ok()?.normalize();
    if exponent.is_empty() { Some(plain) } else { shifted(plain, exponent.parse().ok()?) }
}

/// Times ten to a power, if that can be held exactly.
pub fn shifted(number: Decimal, power: i32) -> Option<Decimal> {
    let scale = i64::from(number.scale()) - i64::from(power);
    let factor = 10_i128.checked_pow((-scale).max(0).try_into().ok()?)?;
    let digits = number.mantissa().checked_mul(factor)?;
    Some(Decimal::try_from_i128_with_scale(digits, scale.max(0).try_into().ok()?).ok()?.normalize())
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_spelling_has_only_the_readings_that_it_allows() {
        for (cell, point, comma) in [
            ("1250", "1250", "1250"),
            ("12.50", "12.5", ""),
            ("12,5", "", "12.5"),
            ("1,234", "1234", "1.234"),
            ("0.125", "0.125", ""),
            ("1.234,50 €", "", "1234.5"),
            ("1\u{a0}234,5", "", "1234.5"),
            ("CHF 1'234.05", "1234.05", ""),
            ("12,34,567.00", "1234567", ""),
            ("-US$1,234,567", "-1234567", ""),
            ("($.50)", "-0.5", ""),
            ("１２.５０", "12.5", ""),
            ("1.250E+01", "12.5", ""),
            ("0.1000000000000000055511", "0.1000000000000000055511", ""),
        ] {
            let read =
                super::readings(cell).map(|it| it.map(|it| it.to_string()).unwrap_or_default());
            assert_eq!(read, [point, comma], "{cell}");
        }
        for cell in [
            "", "NaN", "#REF!", "about 12", "12k", "12 CR", "12 REV", "1,2,3", "--5", "1e99",
            "1-2", "5%",
        ] {
            assert_eq!(super::readings(cell), [None; 2], "{cell}");
        }
    }
}
