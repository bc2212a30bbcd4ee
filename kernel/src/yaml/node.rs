//! A value with its place in the document, and typed ways to read it.

use std::rc::Rc;

use num_bigint::BigInt;
use serde_json::{Number, Value};

use super::{Location, Problem, nearest, quote};
use crate::json;

/// A value in a document. Clones share their contents.
#[derive(Clone, Debug)]
pub struct Node {
    /// Where it starts.
    pub at: Location,
    /// What it is.
    pub kind: Kind,
    /// How a scalar that is not text was spelt.
    pub written: Option<Rc<str>>,
}

/// What a [`Node`] holds.
#[derive(Clone, Debug)]
pub enum Kind {
    /// Null, or nothing.
    Null,
    /// A boolean.
    Bool(bool),
    /// An integer, in canonical digits.
    Integer(Number),
    /// A float. No reader takes one.
    Float,
    /// An unquoted date or timestamp.
    Time(Rc<str>),
    /// A string.
    Text(Rc<str>),
    /// A list.
    List(Rc<[Node]>),
    /// A mapping, in the order written. No key repeats.
    Mapping(Rc<[(Key, Node)]>),
}

/// A mapping's key.
#[derive(Clone, Debug)]
pub struct Key {
    /// Where it starts.
    pub at: Location,
    /// Its text.
    pub name: Rc<str>,
}

impl Key {
    pub(super) fn from_node(node: &Node) -> Result<Key, Problem> {
        match &node.kind {
            Kind::Text(name) => Ok(Key { at: node.at, name: name.clone() }),
            Kind::Mapping(_) => Err(node.not("a key", "a string").hint("quote text that has `{`")),
            _ => Err(node.not_text("a key")),
        }
    }
}

/// The text without the white space round it, as Python trims.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{1c}'..='\u{1f}'))
}

/// Whether trimming leaves nothing.
pub fn is_blank(text: &str) -> bool {
    trim(text).is_empty()
}

impl Node {
    /// A JSON value as a node with no place, so that one reader serves both formats.
    pub fn from_value(value: &Value) -> Node {
        let at = Location::default();
        let kind = match value {
            Value::Null => Kind::Null,
            Value::Bool(flag) => Kind::Bool(*flag),
            Value::Number(number) => json::digits(number)
                .filter(|digits| digits.trim_start_matches('-').len() <= json::MAX_DIGITS)
                .and_then(|digits| digits.parse().ok())
                .map_or(Kind::Float, Kind::Integer),
            Value::String(text) => Kind::Text(text.as_str().into()),
            Value::Array(items) => Kind::List(items.iter().map(Node::from_value).collect()),
            Value::Object(members) => Kind::Mapping(
                members
                    .iter()
                    .map(|(name, value)| {
                        (Key { at, name: name.as_str().into() }, Node::from_value(value))
                    })
                    .collect(),
            ),
        };
        Node { at, kind, written: None }
    }

    /// The node as JSON. Floats and unquoted dates have no exact form there, and are refused.
    pub fn value(&self) -> Result<Value, Problem> {
        Ok(match &self.kind {
            Kind::Null => Value::Null,
            Kind::Bool(flag) => Value::Bool(*flag),
            Kind::Integer(number) => Value::Number(number.clone()),
            Kind::Text(text) => Value::String(text.to_string()),
            Kind::List(items) => items.iter().map(Node::value).collect::<Result<_, _>>()?,
            Kind::Mapping(members) => members
                .iter()
                .map(|(key, node)| Ok((key.name.to_string(), node.value()?)))
                .collect::<Result<_, _>>()?,
            Kind::Float | Kind::Time(_) => {
                let hint = match self.kind {
                    Kind::Float => "use an integer (of cents, say), or quote it to mean the text",
                    _ => "quote it to mean the text",
                };
                return Err(self.problem(format!("{} is not allowed", self.describe())).hint(hint));
            }
        })
    }

    /// A fault at this node.
    pub fn problem(&self, cause: impl Into<String>) -> Problem {
        Problem::new(self.at, cause)
    }

    /// The fault of `what` not being `expected`.
    pub fn not(&self, what: &str, expected: &str) -> Problem {
        let what = if what.contains(' ') { what.into() } else { quote(what) };
        self.problem(format!("{what} must be {expected}, not {}", self.describe()))
    }

    fn not_text(&self, what: &str) -> Problem {
        let problem = self.not(what, "a string");
        match (&self.kind, self.written.as_deref()) {
            (_, Some("")) => problem.hint("give it a value, or remove it"),
            (_, Some(_)) | (Kind::Mapping(_), _) => problem.hint("put it in quotes"),
            _ => problem,
        }
    }

    fn describe(&self) -> String {
        let (kind, spelling) = match &self.kind {
            Kind::Null => return "empty (null)".into(),
            Kind::List(items) if items.is_empty() => return "an empty list".into(),
            Kind::List(_) => return "a list".into(),
            Kind::Mapping(members) if members.is_empty() => return "an empty mapping".into(),
            Kind::Mapping(_) => return "a mapping".into(),
            Kind::Text(text) if text.is_empty() => return "an empty string".into(),
            Kind::Text(text) => ("string", text.to_string()),
            Kind::Time(text) => ("date", text.to_string()),
            Kind::Bool(flag) => ("boolean", flag.to_string()),
            Kind::Integer(number) => ("integer", number.to_string()),
            Kind::Float if self.written.is_none() => return "a float".into(),
            Kind::Float => ("float", String::new()),
        };
        format!("the {kind} {}", quote(self.written.as_deref().unwrap_or(&spelling)))
    }

    /// Whether the node is null.
    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    /// A string. Here and below, `what` is the key, or a phrase, that an error calls the node.
    pub fn text(&self, what: &str) -> Result<&str, Problem> {
        match &self.kind {
            Kind::Text(text) => Ok(text),
            _ => Err(self.not_text(what)),
        }
    }

    /// A string that is not empty.
    pub fn non_empty(&self, what: &str) -> Result<&str, Problem> {
        let text = self.text(what)?;
        if text.is_empty() { Err(self.not(what, "some text")) } else { Ok(text) }
    }

    /// A string that is not blank.
    pub fn non_blank(&self, what: &str) -> Result<&str, Problem> {
        let text = self.text(what)?;
        if is_blank(text) { Err(self.not(what, "more than white space")) } else { Ok(text) }
    }

    /// One of a few words, as its index among them.
    pub fn one_of(&self, what: &str, words: &[&str]) -> Result<usize, Problem> {
        let text = self.text(what).unwrap_or_default();
        words.iter().position(|word| *word == text).ok_or_else(|| {
            let problem = self.not(what, &format!("one of `{}`", words.join("`, `")));
            match nearest(text, words.iter().copied()) {
                Some(word) => problem.hint(format!("did you mean `{word}`?")),
                None => problem,
            }
        })
    }

    /// A boolean.
    pub fn boolean(&self, what: &str) -> Result<bool, Problem> {
        match self.kind {
            Kind::Bool(flag) => Ok(flag),
            _ => Err(self.not(what, "`true` or `false`")),
        }
    }

    /// An integer of any size.
    pub fn integer(&self, what: &str) -> Result<BigInt, Problem> {
        let number = match &self.kind {
            Kind::Integer(number) => number.as_str().parse().ok(),
            _ => None,
        };
        number.ok_or_else(|| {
            self.not(what, "an integer").hint("write digits only, with no quotes, commas or point")
        })
    }

    /// An integer that is at least `least`.
    pub fn at_least(&self, what: &str, least: u8) -> Result<BigInt, Problem> {
        let number = self.integer(what)?;
        if number < least.into() {
            return Err(self.not(what, &format!("{least} or more")));
        }
        Ok(number)
    }

    /// The items of a list.
    pub fn list(&self, what: &str) -> Result<&[Node], Problem> {
        match &self.kind {
            Kind::List(items) => Ok(items),
            _ => Err(self.not(what, "a list").hint("write it as `[first, second]`")),
        }
    }

    /// The items of a list that has some, each read by `read`.
    pub fn items<T>(
        &self,
        what: &str,
        read: impl FnMut(&Node) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Problem> {
        match self.list(what)? {
            [] => Err(self.not(what, "a list of at least one item")),
            items => items.iter().map(read).collect(),
        }
    }

    /// The members of a mapping.
    pub fn mapping(&self, what: &str) -> Result<&[(Key, Node)], Problem> {
        match &self.kind {
            Kind::Mapping(members) => Ok(members),
            _ => Err(self
                .not(what, "a mapping")
                .hint("write `key: value` lines, indented under it, or `{}` for none")),
        }
    }

    /// A mapping whose keys are all among `known`.
    pub fn fields(&self, what: &str, known: &[&str]) -> Result<Fields<'_>, Problem> {
        let members = self.mapping(what)?;
        let Some((key, _)) = members.iter().find(|(key, _)| !known.contains(&&*key.name)) else {
            return Ok(Fields { at: self.at, members });
        };
        let hint = match nearest(&key.name, known.iter().copied()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("the keys here are `{}`", known.join("`, `")),
        };
        Err(Problem::new(key.at, format!("unknown key {}", quote(&key.name))).hint(hint))
    }
}

/// A mapping with a fixed set of keys.
#[derive(Clone, Copy, Debug)]
pub struct Fields<'a> {
    at: Location,
    members: &'a [(Key, Node)],
}

impl<'a> Fields<'a> {
    /// The key and its value, if the key is there.
    pub fn member(&self, name: &str) -> Option<&'a (Key, Node)> {
        self.members.iter().find(|(key, _)| &*key.name == name)
    }

    /// The value of a key, if the key is there.
    pub fn get(&self, name: &str) -> Option<&'a Node> {
        self.member(name).map(|(_, node)| node)
    }

    /// The value of a key for which null means absent.
    pub fn nullable(&self, name: &str) -> Option<&'a Node> {
        self.get(name).filter(|node| !node.is_null())
    }

    /// The value of a key that must be there.
    pub fn required(&self, name: &str) -> Result<&'a Node, Problem> {
        self.get(name).ok_or_else(|| {
            Problem::new(self.at, format!("`{name}` is missing")).hint(format!("add `{name}:`"))
        })
    }
}
