//! Keeps other people's text from acting on whatever shows it.

use std::borrow::Cow;

use unicode_general_category::GeneralCategory::{
    Control, Format, LineSeparator, ParagraphSeparator,
};
use unicode_general_category::get_general_category;

/// Spells out, as `\n` or `\u{1b}`, every character that could move a cursor, end a line, reorder
/// or hide text, or make an XML file invalid.
pub fn visible(text: &str) -> Cow<'_, str> {
    if !text.chars().any(acts) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::new();
    for c in text.chars() {
        if acts(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    Cow::Owned(shown)
}

/// [`visible`] for text that may have several lines.
pub fn visible_lines(text: &str) -> String {
    text.lines().map(visible).collect::<Vec<_>>().join("\n")
}

fn acts(c: char) -> bool {
    matches!(c, '\u{fffe}' | '\u{ffff}')
        || matches!(get_general_category(c), Control | Format | LineSeparator | ParagraphSeparator)
}
