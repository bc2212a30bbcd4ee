//! Templates that make a resource or an effect key from an action's arguments.

use std::{fmt, str::FromStr};

use serde_json::{Map, Value};
use unicode_general_category::{GeneralCategory, get_general_category};

use crate::{json, yaml::quote};

/// Literal text and `{name}` placeholders, such as `refund:{payment_id}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    parts: Vec<Part>,
}

/// A piece of a [`Template`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// Text that stands as it is.
    Literal(String),
    /// The name of an argument.
    Placeholder(String),
}

/// Why a template does not parse, or has no value for some arguments.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TemplateError {
    /// The template is the empty string.
    #[error("a template cannot be empty")]
    Empty,
    /// A brace that neither opens nor closes a placeholder.
    #[error("a template has a brace that is not part of a `{{name}}`")]
    StrayBrace,
    /// What stands between two braces is not a name.
    #[error("{} is not a placeholder's name: use letters, digits and `_`", quote(.0))]
    BadName(String),
    /// The named argument is absent.
    #[error("the template needs the argument {}", quote(.0))]
    Missing(String),
    /// The named argument is neither an integer nor a string with something in it.
    #[error("the template needs {} to be an integer or a non-empty string", quote(.0))]
    Unusable(String),
    /// An effect key uses `{resource}`, and the action has none.
    #[error("the template uses `{{resource}}`, and the action has no resource")]
    NoResource,
    /// An effect key uses `{resource}`, and an argument has that name too.
    #[error("`{{resource}}` is ambiguous: an argument is also named `resource`")]
    AmbiguousResource,
}

impl FromStr for Template {
    type Err = TemplateError;

    fn from_str(text: &str) -> Result<Template, TemplateError> {
        let (mut parts, mut rest) = (Vec::new(), text);
        while !rest.is_empty() {
            let (literal, braced) = rest.split_at(rest.find(['{', '}']).unwrap_or(rest.len()));
            if !literal.is_empty() {
                parts.push(Part::Literal(literal.into()));
                rest = braced;
                continue;
            }
            let name;
            (name, rest) = (braced.strip_prefix('{').and_then(|open| open.split_once('}')))
                .ok_or(TemplateError::StrayBrace)?;
            if !is_name(name) {
                return Err(TemplateError::BadName(name.into()));
            }
            parts.push(Part::Placeholder(name.into()));
        }
        if parts.is_empty() { Err(TemplateError::Empty) } else { Ok(Template { parts }) }
    }
}

fn is_name(name: &str) -> bool {
    let fits = |c| c == '_' || get_general_category(c).abbreviation().starts_with(['L', 'N']);
    let first = name.chars().next().map(get_general_category);
    first.is_some_and(|first| first != GeneralCategory::DecimalNumber) && name.chars().all(fits)
}

impl Template {
    /// The resource that these arguments give.
    pub fn resource(&self, arguments: &Map<String, Value>) -> Result<String, TemplateError> {
        self.render(|name| argument(arguments, name))
    }

    /// The effect key that these arguments give. Here `{resource}` is the action's resource.
    pub fn effect_key(
        &self,
        arguments: &Map<String, Value>,
        resource: Option<&str>,
    ) -> Result<String, TemplateError> {
        self.render(|name| match name {
            "resource" if arguments.contains_key(name) => Err(TemplateError::AmbiguousResource),
            "resource" => resource.ok_or(TemplateError::NoResource),
            _ => argument(arguments, name),
        })
    }

    /// The names of its placeholders, in order, repeats included.
    pub fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Placeholder(name) => Some(name.as_str()),
            Part::Literal(_) => None,
        })
    }

    #[doc(hidden)]
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    fn render<'a>(
        &self,
        value: impl Fn(&str) -> Result<&'a str, TemplateError>,
    ) -> Result<String, TemplateError> {
        let mut text = String::with_capacity(64);
        for part in &self.parts {
            match part {
                Part::Literal(literal) => text.push_str(literal),
                Part::Placeholder(name) => text.push_str(value(name)?),
            }
        }
        Ok(text)
    }
}

fn argument<'a>(arguments: &'a Map<String, Value>, name: &str) -> Result<&'a str, TemplateError> {
    let value = arguments.get(name).ok_or_else(|| TemplateError::Missing(name.into()))?;
    rendered(value).ok_or_else(|| TemplateError::Unusable(name.into()))
}

/// The text that a value puts in a placeholder's place, if it can stand in one.
pub fn rendered(value: &Value) -> Option<&str> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text),
        Value::Number(number) => json::digits(number),
        _ => None,
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.iter().try_for_each(|part| match part {
            Part::Literal(literal) => f.write_str(literal),
            Part::Placeholder(name) => write!(f, "{{{name}}}"),
        })
    }
}
