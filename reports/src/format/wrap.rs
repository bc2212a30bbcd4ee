//! Filling paragraphs for a terminal, with no line break inside an id, a path or a command.

use std::ops::Range;

use console::measure_text_width;
use textwrap::core::Word;
use textwrap::wrap_algorithms::wrap_first_fit;

use crate::visible;

pub const COLUMNS: usize = 100;

/// One paragraph of untrusted `text` after a trusted `lead`, filled to 100 columns under itself.
/// A word, or a text in backticks, that is longer than that stays whole.
pub fn wrap(lead: &str, text: &str) -> String {
    wrap_around(lead, text, &[])
}

/// As [`wrap`], and the spaces inside these paths are no place to break either.
pub fn wrap_around(lead: &str, text: &str, paths: &[&str]) -> String {
    let (text, hang) = (visible(text), " ".repeat(measure_text_width(lead)));
    let width = COLUMNS.saturating_sub(hang.len()).max(20);
    let found =
        paths.iter().flat_map(|path| Some((text.find(&*visible(path))?, visible(path).len())));
    let whole: Vec<_> =
        found.map(|(start, length)| start..start + length).chain(quoted(&text)).collect();

    let is_break = |end: &usize| {
        !text[*end..].starts_with(' ') && !whole.iter().any(|it| it.contains(&(end - 1)))
    };
    let ends = text.match_indices(' ').map(|(at, _)| at + 1).filter(is_break).chain([text.len()]);
    let (mut words, mut start) = (Vec::new(), 0);
    for end in ends {
        let word = Word::from(&text[std::mem::replace(&mut start, end)..end]);
        // Chinese and Japanese have no spaces to break at.
        let is_prose =
            !word.contains(['/', ' ']) && measure_text_width(&word) > word.chars().count();
        if is_prose { words.extend(word.break_apart(width)) } else { words.push(word) }
    }
    let line = |words: &[Word]| {
        words
            .iter()
            .flat_map(|it| [it.word, it.whitespace])
            .collect::<String>()
            .trim_end()
            .to_owned()
    };
    let lines: Vec<_> = wrap_first_fit(&words, &[width as f64]).into_iter().map(line).collect();
    format!("{lead}{}", lines.join(&format!("\n{hang}"))).trim_end().to_owned() + "\n"
}

/// Untrusted `items` with semicolons between them, as many on a line as fit whole.
pub fn wrap_list(lead: &str, items: &[String]) -> String {
    let hang = " ".repeat(measure_text_width(lead));
    let mut lines: Vec<String> = Vec::new();
    for (n, item) in items.iter().enumerate() {
        let item = format!("{}{}", visible(item), if n + 1 < items.len() { ";" } else { "" });
        let room = COLUMNS.saturating_sub(hang.len() + measure_text_width(&item));
        match lines.last_mut() {
            Some(line) if measure_text_width(line) < room => *line += &format!(" {item}"),
            _ => lines.push(item),
        }
    }
    let leads = std::iter::once(lead).chain(std::iter::repeat(hang.as_str()));
    leads.zip(&lines).map(|(lead, line)| wrap(lead, line)).collect()
}

/// Where the text is between two backticks.
fn quoted(text: &str) -> Vec<Range<usize>> {
    let ticks: Vec<_> = text.match_indices('`').map(|(at, _)| at).collect();
    ticks.chunks_exact(2).map(|pair| pair[0]..pair[1]).collect()
}
