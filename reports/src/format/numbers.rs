//! Numbers as people read them.

/// `1234567.5` as `1,234,567.5`.
pub fn grouped(number: impl ToString) -> String {
    let mut text = number.to_string();
    let (start, end) = (usize::from(text.starts_with('-')), text.find('.').unwrap_or(text.len()));
    for at in (start + 1..end).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_whole_digits_are_grouped() {
        let grouped = ["0", "999", "1000", "-123456", "1234567.8912"].map(super::grouped);
        assert_eq!(grouped, ["0", "999", "1,000", "-123,456", "1,234,567.8912"]);
    }
}
