//! Patterns over names that split into segments, and an index that finds the ones a name may match.
//!
//! A segment is a literal, or `prefix*`. A last `**`, after literals only, is one segment or more.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    ops::Deref,
};

/// What splits a name into segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Separator {
    /// `.`, in an action's name.
    Dot,
    /// `:`, in a resource or a task.
    Colon,
    /// Nothing: an agent or a user is one segment.
    None,
}

impl Separator {
    /// The character, if there is one.
    pub fn char(self) -> Option<char> {
        match self {
            Separator::Dot => Some('.'),
            Separator::Colon => Some(':'),
            Separator::None => None,
        }
    }

    fn split(self, text: &str) -> impl Iterator<Item = &str> {
        text.split(move |c| Some(c) == self.char())
    }
}

/// A valid pattern.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    text: String,
    separator: Separator,
    /// The length of the text before the first `*`.
    fixed: usize,
}

/// Why text is not a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPattern {
    /// Nothing between two separators, or at an end.
    #[error("it has an empty segment")]
    EmptySegment,
    /// Syntax from another glob dialect.
    #[error("`?`, `[` and `]` are not supported")]
    Glob,
    /// A `*` with something after it in its segment.
    #[error("`*` can only end a segment")]
    Star,
    /// A `**` out of its place.
    #[error("`**` can only be the last segment, after literal ones, and never in a subject")]
    DoubleStar,
}

impl Pattern {
    /// Checks a pattern.
    pub fn new(text: &str, separator: Separator) -> Result<Pattern, BadPattern> {
        let fixed = text.find('*').unwrap_or(text.len());
        for segment in separator.split(text) {
            match segment {
                "" => return Err(BadPattern::EmptySegment),
                "**" if separator != Separator::None && &text[fixed..] == "**" => {}
                _ if segment.contains("**") => return Err(BadPattern::DoubleStar),
                _ if segment.contains(['?', '[', ']']) => return Err(BadPattern::Glob),
                _ if segment.trim_end_matches('*').contains('*') => return Err(BadPattern::Star),
                _ => {}
            }
        }
        Ok(Pattern { text: text.into(), separator, fixed })
    }

    /// The pattern as written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// What splits it.
    pub fn separator(&self) -> Separator {
        self.separator
    }

    /// Whether it matches only its own text.
    pub fn is_literal(&self) -> bool {
        self.fixed == self.text.len()
    }

    /// What every match starts with.
    pub fn prefix(&self) -> &str {
        &self.text[..self.fixed]
    }

    /// Whether it ends in `**`.
    pub fn is_deep(&self) -> bool {
        self.text.ends_with("**")
    }

    /// Whether it matches a name.
    pub fn matches(&self, name: &str) -> bool {
        if self.is_literal() {
            return self.text == name;
        }
        if self.is_deep() {
            return name.starts_with(self.prefix());
        }
        let mut segments = self.separator.split(name);
        let all_match = self.separator.split(&self.text).all(|own| {
            segments.next().is_some_and(|segment| match own.strip_suffix('*') {
                Some(prefix) => segment.starts_with(prefix),
                None => segment == own,
            })
        });
        all_match && segments.next().is_none()
    }

    /// Whether it matches every name that `child` does.
    pub fn contains(&self, child: &Pattern) -> bool {
        // No literal has a `*`, so the child's own text stands for the widest name it matches.
        (self.is_deep() || !child.is_deep()) && self.matches(&child.text)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// A list of patterns, of which any one may match.
#[derive(Clone, Debug)]
pub struct Patterns {
    list: Vec<Pattern>,
    /// Only for a list that is long enough to repay it.
    index: Option<Box<Index<usize>>>,
}

impl Patterns {
    /// The list, in its order.
    pub fn new(list: Vec<Pattern>) -> Patterns {
        let index = (list.len() > 16).then(|| {
            let mut index = Box::<Index<usize>>::default();
            list.iter().enumerate().for_each(|(place, pattern)| index.insert(Some(pattern), place));
            index
        });
        Patterns { list, index }
    }

    /// Whether some pattern matches a name.
    pub fn matches(&self, name: &str) -> bool {
        self.any_near(name, |pattern| pattern.matches(name))
    }

    /// Whether each of the child's patterns is inside a single one of these.
    pub fn contain(&self, child: &Patterns) -> bool {
        child.iter().all(|child| self.any_near(&child.text, |pattern| pattern.contains(child)))
    }

    fn any_near(&self, name: &str, test: impl Fn(&Pattern) -> bool) -> bool {
        match &self.index {
            Some(index) => index.near(name).flatten().any(|&place| test(&self.list[place])),
            None => self.list.iter().any(test),
        }
    }
}

impl Deref for Patterns {
    type Target = [Pattern];

    fn deref(&self) -> &[Pattern] {
        &self.list
    }
}

/// Items filed under patterns, so that a name finds its few candidates among very many.
#[derive(Clone, Debug)]
pub(super) struct Index<T> {
    literal: HashMap<String, BTreeSet<T>>,
    by_prefix: HashMap<String, BTreeSet<T>>,
    prefix_lengths: BTreeSet<usize>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Index {
            literal: HashMap::new(),
            by_prefix: HashMap::new(),
            prefix_lengths: BTreeSet::new(),
        }
    }
}

impl<T: Ord> Index<T> {
    /// Files an item. With no pattern, every name finds it.
    pub fn insert(&mut self, pattern: Option<&Pattern>, item: T) {
        self.shelf(pattern).insert(item);
    }

    pub fn remove(&mut self, pattern: Option<&Pattern>, item: &T) {
        self.shelf(pattern).remove(item);
    }

    /// Sets that between them hold every item whose pattern matches the name, and perhaps others.
    pub fn near<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a BTreeSet<T>> {
        let prefixes = self.prefix_lengths.range(..=name.len()).filter_map(|&end| name.get(..end));
        let by_prefix = prefixes.filter_map(|prefix| self.by_prefix.get(prefix));
        self.literal.get(name).into_iter().chain(by_prefix)
    }

    fn shelf(&mut self, pattern: Option<&Pattern>) -> &mut BTreeSet<T> {
        let prefix = pattern.map_or("", Pattern::prefix);
        if pattern.is_some_and(Pattern::is_literal) {
            return self.literal.entry(prefix.into()).or_default();
        }
        self.prefix_lengths.insert(prefix.len());
        self.by_prefix.entry(prefix.into()).or_default()
    }
}
