//! Finding the amount in a request whose format is the provider's, and unknown.

use serde_json::Value;

/// A gate may take cents and send units, or the reverse.
const SCALES: [f64; 3] = [1.0, 0.01, 100.0];

/// The amount that `text` asks for: one of `sent` if it is that in some unit, or else whatever
/// stands under one of `names`. None if it cannot be told.
pub fn amount(text: &str, names: &[String], sent: &[u64]) -> Option<Value> {
    let as_sent = |number: &str| {
        let number: f64 = number.parse().ok()?;
        let is_it =
            |scale: f64, it: &u64| (*it as f64 * scale - number).abs() <= number.abs() * 1e-15;
        SCALES.into_iter().find_map(|scale| sent.iter().copied().find(|it| is_it(scale, it)))
    };
    let text = percent_encoding::percent_decode_str(text).decode_utf8_lossy();
    let is_in_word = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let words: Vec<_> = text.split(|c| !is_in_word(c)).map(|it| it.trim_end_matches('.')).collect();
    let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
    let is_number = |word: &&str| word.parse::<serde_json::Number>().is_ok();
    let named = words.windows(2).filter(|pair| names.iter().any(|name| name == pair[0]));
    let mut named = named.map(|pair| pair[1]).filter(is_number);
    if let Some(first) = named.clone().next() {
        return named.find_map(as_sent).map(Value::from).or_else(|| first.parse().ok());
    }
    let mut found = words.into_iter().filter(is_number).filter_map(as_sent);
    found.next().filter(|first| found.all(|other| other == *first)).map(Value::from)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_amount_is_found_in_any_format_and_unit_and_a_wrong_one_is_kept() {
        for (text, expected) in [
            (r#"{"id": "k", "amount": 3400, "was": 1200}"#, json!(3400)),
            (r#"{"body": "{\"amount\": \"12.00\"}"}"#, json!(1200)),
            ("id=k&amount=340000", json!(3400)),
            (r#"{"amount": {"currency": "eur", "value": 1200}}"#, json!(1200)),
            ("q=%7b%22amount%22%3a1200%7d", json!(1200)),
            (r#"{"fee": {"amount": 30}, "amount": 1200}"#, json!(1200)),
            ("/pay/k/3400", json!(3400)),
            (r#"{"amount": 1201}"#, json!(1201)),
            (r#"{"amount": -1200}"#, json!(-1200)),
            (r#"{"trace": "a1200", "at": 11200}"#, json!(null)),
            (r#"{"from": 1200, "to": 3400}"#, json!(null)),
        ] {
            let found = amount(text, &["amount".into()], &[1200, 3400]);
            assert_eq!(found.unwrap_or_default(), expected, "{text}");
        }
    }
}
