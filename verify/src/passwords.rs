//! Keeps passwords out of messages that quote a URL or a connection string.

use std::ops::Range;

/// Masks `user:password@` in every URL, and every `password=` or `sslpassword=`. A URL ends at a
/// space, unless it is one of the command's arguments.
pub fn without_passwords(message: &str, arguments: &[String]) -> String {
    let words = message.split_whitespace().chain(arguments.iter().map(String::as_str));
    let mut is_secret = vec![false; message.len()];
    for word in words.filter(|word| word.contains(":/")) {
        for (start, _) in message.match_indices(word) {
            for span in login(word).into_iter().chain(values(word, |_, c| c == '&')) {
                is_secret[start + span.start..start + span.end].fill(true);
            }
        }
    }
    // In libpq's `key=value` form a value may be quoted, and hold anything.
    let ends =
        |value: &str, c: char| if value.starts_with('\'') { c == '\n' } else { c.is_whitespace() };
    let is_in_url = |at: usize| {
        message[..at].rsplit(char::is_whitespace).next().is_some_and(|it| it.contains(":/"))
    };
    values(message, ends)
        .filter(|span| !is_in_url(span.start))
        .for_each(|span| is_secret[span].fill(true));

    let mut masked = String::new();
    for (at, c) in message.char_indices() {
        match (is_secret[at], at > 0 && is_secret[at - 1]) {
            (false, _) => masked.push(c),
            (true, false) => masked += "***",
            (true, true) => {}
        }
    }
    masked
}

/// From the colon after the user to the last `@`, since a password may hold others.
fn login(url: &str) -> Option<Range<usize>> {
    let user = url.find(":/")? + 1;
    Some(user + url[user..].find(':')? + 1..url.rfind('@')?).filter(|span| !span.is_empty())
}

/// What follows each `password=`, up to the character at which `ends` says that such a value does.
fn values(text: &str, ends: impl Fn(&str, char) -> bool) -> impl Iterator<Item = Range<usize>> {
    let lower = text.to_ascii_lowercase();
    let names: Vec<_> = lower.match_indices("password").map(|(at, name)| at + name.len()).collect();
    names.into_iter().filter_map(move |at| {
        let value = text[at..].trim_start_matches(' ').strip_prefix('=')?.trim_start_matches(' ');
        let start = text.len() - value.len();
        Some(start..start + value.find(|c| ends(value, c)).unwrap_or(value.len()))
    })
}

#[cfg(test)]
mod tests {
    use super::without_passwords;

    #[test]
    fn passwords_are_masked_and_the_rest_is_kept() {
        for (message, masked) in [
            ("bad 'postgres://ann:p@ss@db/x' here", "bad 'postgres://ann:***@db/x' here"),
            ("postgres://db/x?password=abc&a=b\nnext", "postgres://db/x?password=***&a=b\nnext"),
            ("pg://db?sslpassword=a@b&password=c d", "pg://db?sslpassword=***&password=*** d"),
            ("pg://db:1/x?password=a@b", "pg://db:***"),
            ("pg:/ann:mypassword=é&1@db", "pg:/ann:***@db"),
            ("'host=db password = a&b user=c'", "'host=db password = *** user=c'"),
            (
                "host=db password='a b'\nno password given",
                "host=db password=***\nno password given",
            ),
            ("postgres://db:5432/x for a@b", "postgres://db:5432/x for a@b"),
            ("what is 'pg://ann:two words@db'?", "what is 'pg://ann:***@db'?"),
        ] {
            assert_eq!(without_passwords(message, &["pg://ann:two words@db".to_owned()]), masked);
        }
    }
}
