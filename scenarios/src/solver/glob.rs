//! Patterns as sequences of tokens, so that one can be cut where a template's placeholders fall.

use std::rc::Rc;

use ctrlrun_kernel::internal::authority::Pattern;

/// The most ways of cutting one pattern that are tried. Only many adjacent placeholders reach it.
const MAX_CUTS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Token {
    Char(char),
    /// Any text without the separator.
    Star,
    /// Any text.
    Deep,
}

/// A pattern, or a stretch of one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Glob {
    tokens: Rc<[Token]>,
    separator: Option<char>,
}

/// A part of a template: text, or the variable that fills a placeholder.
#[derive(Clone, Copy, Debug)]
pub enum Piece<'a> {
    Text(&'a str),
    Hole(usize),
}

impl From<&Pattern> for Glob {
    fn from(pattern: &Pattern) -> Glob {
        let separator = pattern.separator().char();
        if pattern.is_deep() {
            return Glob { separator, ..Glob::starting(pattern.prefix()) };
        }
        let token = |c| if c == '*' { Token::Star } else { Token::Char(c) };
        Glob { tokens: pattern.as_str().chars().map(token).collect(), separator }
    }
}

impl Glob {
    /// Every resource or key that starts with this text.
    pub fn starting(prefix: &str) -> Glob {
        let tokens = prefix.chars().map(Token::Char).chain([Token::Deep]).collect();
        Glob { tokens, separator: Some(':') }
    }

    pub fn matches(&self, text: &str) -> bool {
        self.advance(0, text).is_some_and(|place| self.is_end(place))
    }

    /// A match: each wildcard becomes the filler, and a deep one that many segments of it.
    pub fn filled(&self, filler: &str, segments: usize) -> String {
        let separator = String::from_iter(self.separator);
        let text = |token: &Token| match token {
            Token::Char(c) => c.to_string(),
            Token::Star => filler.into(),
            Token::Deep => vec![filler; segments].join(&separator),
        };
        self.tokens.iter().map(text).collect()
    }

    /// The text before the first wildcard.
    pub fn prefix(&self) -> String {
        let char = |token: &Token| if let Token::Char(c) = token { Some(*c) } else { None };
        self.tokens.iter().map_while(char).collect()
    }

    /// Each way for a template to match, as what each hole must then match; and whether there were
    /// too many to give them all.
    pub fn cuts(&self, pieces: &[Piece]) -> (Vec<Vec<(usize, Glob)>>, bool) {
        let (mut cuts, mut is_truncated) = (vec![(0, Vec::new())], false);
        for (index, piece) in pieces.iter().enumerate() {
            // Looking at the next piece now keeps cuts that it would refuse from using up the limit.
            let goes_on = |place: usize| match pieces.get(index + 1) {
                Some(Piece::Text(text)) => self.advance(place, text).is_some(),
                Some(Piece::Hole(_)) => true,
                None => self.is_end(place),
            };
            let mut next = Vec::new();
            for (from, holes) in cuts {
                match *piece {
                    Piece::Text(text) => {
                        next.extend(self.advance(from, text).map(|to| (to, holes)))
                    }
                    Piece::Hole(variable) => {
                        for to in (from..=self.tokens.len()).filter(|to| goes_on(*to)) {
                            let Some(stretch) = self.stretch(from, to) else { continue };
                            next.push((to, [&holes[..], &[(variable, stretch)]].concat()));
                        }
                    }
                }
            }
            is_truncated |= next.len() > MAX_CUTS;
            next.truncate(MAX_CUTS);
            cuts = next;
        }
        let whole = cuts.into_iter().filter(|(place, _)| self.is_end(*place));
        (whole.map(|(_, holes)| holes).collect(), is_truncated)
    }

    /// The texts that take a match from one place to another, unless there are none but the empty one.
    fn stretch(&self, from: usize, to: usize) -> Option<Glob> {
        // A match rests on a wildcard until a separator moves it on, never just after one.
        let end = to + usize::from(self.is_wildcard(to));
        (end > from && (to == from || !self.is_wildcard(to - 1)))
            .then(|| Glob { tokens: self.tokens[from..end].into(), separator: self.separator })
    }

    /// Where a match stands after reading the text. A star ends its segment, so nothing backtracks.
    fn advance(&self, from: usize, text: &str) -> Option<usize> {
        text.chars().try_fold(from, |place, c| match self.tokens.get(place)? {
            Token::Deep => Some(place),
            Token::Star if Some(c) != self.separator => Some(place),
            Token::Star => (self.tokens.get(place + 1)? == &Token::Char(c)).then_some(place + 2),
            Token::Char(own) => (*own == c).then_some(place + 1),
        })
    }

    fn is_wildcard(&self, place: usize) -> bool {
        matches!(self.tokens.get(place), Some(Token::Star | Token::Deep))
    }

    fn is_end(&self, place: usize) -> bool {
        place + usize::from(self.is_wildcard(place)) == self.tokens.len()
    }
}
