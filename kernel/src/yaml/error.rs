//! What is wrong with a document, where, and what to do about it.

use std::fmt;

/// A place in a document. Both numbers start at 1, and a column counts characters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    /// The line.
    pub line: u32,
    /// The column.
    pub column: u32,
}

impl Location {
    /// The place of the character that follows this text.
    pub(super) fn after(text: &str) -> Location {
        let (index, last) = lines(text).enumerate().last().unwrap_or_default();
        Location { line: index as u32 + 1, column: last.chars().count() as u32 + 1 }
    }
}

/// The lines of a text, as YAML counts them: LF, CRLF and CR each end one.
pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split("\r\n").flat_map(|piece| piece.split(['\r', '\n']))
}

/// A fault found by code that does not know the file's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Where it is, unless it is the whole file's.
    pub at: Option<Location>,
    /// What is wrong.
    pub cause: String,
    /// What to do.
    pub hint: Option<String>,
}

impl Problem {
    /// A fault at one place.
    pub fn new(at: Location, cause: impl Into<String>) -> Problem {
        Problem { at: Some(at).filter(|at| at.line > 0), cause: cause.into(), hint: None }
    }

    /// A fault of the whole file.
    pub fn whole(cause: impl Into<String>) -> Problem {
        Problem { at: None, cause: cause.into(), hint: None }
    }

    /// Adds what to do.
    #[must_use]
    pub fn hint(self, hint: impl Into<String>) -> Problem {
        Problem { hint: Some(hint.into()), ..self }
    }

    /// Names the part of the document that the fault is in.
    #[must_use]
    pub fn within(self, part: impl fmt::Display) -> Problem {
        Problem { cause: format!("in {part}, {}", self.cause), ..self }
    }

    /// Names the file. `text` supplies the line to quote, and may be empty.
    pub fn in_file(self, file: &str, text: &str) -> DocumentError {
        let line = self.at.and_then(|at| lines(text).nth(at.line as usize - 1));
        let excerpt = line
            .filter(|line| (1..400).contains(&line.len()))
            .map(|line| line.replace('\t', " ").replace(is_invisible, "\u{fffd}"));
        DocumentError(Box::new(Located { file: escape(file), problem: self, excerpt }))
    }
}

/// Why a policy, a grant or another YAML document does not load.
///
/// Its text is safe to print: control characters from the document are escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DocumentError(Box<Located>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Located {
    file: String,
    problem: Problem,
    excerpt: Option<String>,
}

impl DocumentError {
    /// The document's name.
    pub fn file(&self) -> &str {
        &self.0.file
    }

    /// Where the fault is, unless it is the whole file's.
    pub fn location(&self) -> Option<Location> {
        self.0.problem.at
    }

    /// What is wrong.
    pub fn cause(&self) -> &str {
        &self.0.problem.cause
    }

    /// What to do about it.
    pub fn hint(&self) -> Option<&str> {
        self.0.problem.hint.as_deref()
    }

    /// The line that the fault is on, if it is short enough to show.
    pub fn excerpt(&self) -> Option<&str> {
        self.0.excerpt.as_deref()
    }
}

impl fmt::Display for DocumentError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.file())?;
        if let Some(Location { line, column }) = self.location() {
            write!(f, ":{line}:{column}")?;
        }
        write!(f, ": {}", self.cause())?;
        self.hint().map_or(Ok(()), |hint| write!(f, "\n  help: {hint}"))
    }
}

impl std::error::Error for DocumentError {}

/// A user's text for a message: in backticks, cut short, with nothing a terminal would obey.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((cut, _)) => format!("`{}…`", escape(&text[..cut])),
        None => format!("`{}`", escape(text)),
    }
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_invisible(c) || (c.is_whitespace() && c != ' ') {
            escaped.extend(c.escape_default())
        } else {
            escaped.push(c)
        }
    }
    escaped
}

/// Whether a character controls or reorders text instead of showing.
pub(crate) fn is_invisible(c: char) -> bool {
    use unicode_general_category::{GeneralCategory::*, get_general_category};
    matches!(get_general_category(c), Control | Format | LineSeparator | ParagraphSeparator)
}

/// The known word that this one is most likely a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    known
        .into_iter()
        .filter(|known| known.len().abs_diff(word.len()) <= 3)
        .map(|known| (strsim::osa_distance(&word, &known.to_lowercase()), known))
        .filter(|(distance, known)| *distance <= known.len().div_ceil(3).min(3))
        .min()
        .map(|(_, known)| known)
}
