//! Text with placeholders, and how a value is quoted for the place where it lands.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

const IN_A_VALUE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const IN_A_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placeholder {
    Port,
    Worker,
    Dir,
    Store,
    Lease,
    Remote,
    Key,
    Amount,
    Ticket,
}

impl Placeholder {
    /// Those of a worker come first, then those of a step, and last the one of an answer.
    pub const ALL: [Self; 9] = {
        use Placeholder::*;
        [Port, Worker, Dir, Store, Lease, Remote, Key, Amount, Ticket]
    };

    pub fn name(self) -> &'static str {
        ["port", "worker", "dir", "store", "lease", "remote", "key", "amount", "ticket"]
            [self as usize]
    }

    fn variable(self) -> String {
        format!("CTRLRUN_GATE_{}", self.name().to_uppercase())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Values(BTreeMap<Placeholder, Value>);

impl Values {
    pub fn with(mut self, placeholder: Placeholder, value: impl Into<Value>) -> Self {
        self.0.insert(placeholder, value.into());
        self
    }

    fn text(&self, placeholder: Placeholder) -> String {
        match self.0.get(&placeholder) {
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
            None => String::new(),
        }
    }
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Value(Placeholder),
}

#[derive(Clone, Debug)]
pub struct Template(Vec<Part>);

impl Template {
    /// Only a word in braces is a placeholder, so JSON and `${VARIABLE}` stay as they are. The error
    /// is a word that names none.
    pub fn parse(text: &str) -> Result<Self, &str> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for (at, _) in text.match_indices('{').filter(|(at, _)| !text[..*at].ends_with('$')) {
            let rest = &text[at + 1..];
            let length = rest.find(|c: char| !c.is_ascii_alphabetic() && c != '_').unwrap_or(0);
            if length > 0 && rest[length..].starts_with('}') {
                let word = &rest[..length];
                let known =
                    Placeholder::ALL.into_iter().find(|it| it.name() == word).ok_or(word)?;
                parts.extend([Part::Text(text[start..at].into()), Part::Value(known)]);
                start = at + length + 2;
            }
        }
        parts.push(Part::Text(text[start..].into()));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Self(parts))
    }

    pub fn placeholders(&self) -> impl Iterator<Item = Placeholder> {
        self.0.iter().filter_map(|part| if let Part::Value(it) = part { Some(*it) } else { None })
    }

    /// The placeholder that is all of it.
    pub fn only(&self) -> Option<Placeholder> {
        self.placeholders().next().filter(|_| self.0.len() == 1)
    }

    pub(super) fn text(&self, values: &Values) -> String {
        let text = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Value(placeholder) => values.text(*placeholder),
        };
        self.0.iter().map(text).collect()
    }

    pub(super) fn path(&self, values: &Values) -> String {
        let encoded = |part: &Part| match part {
            Part::Text(text) => utf8_percent_encode(text, IN_A_PATH).to_string(),
            Part::Value(it) => utf8_percent_encode(&values.text(*it), IN_A_VALUE).to_string(),
        };
        self.0.iter().map(encoded).collect()
    }

    /// A script, and the variables that it reads its values from. The shell never parses a value.
    pub(super) fn script(&self, values: &Values) -> (String, Vec<(String, String)>) {
        let (mut script, mut quote, mut is_escaped) = (String::new(), None, false);
        for part in &self.0 {
            match part {
                Part::Text(text) => {
                    script += text;
                    for c in text.chars() {
                        (quote, is_escaped) = match (quote, c) {
                            _ if is_escaped => (quote, false),
                            (None | Some('"'), '\\') => (quote, true),
                            (None, '\'' | '"') => (Some(c), false),
                            _ => (quote.filter(|open| *open != c), false),
                        };
                    }
                }
                Part::Value(placeholder) => {
                    let variable = placeholder.variable();
                    script += &match quote {
                        None => format!("\"${{{variable}}}\""),
                        Some('"') => format!("${{{variable}}}"),
                        Some(_) => format!("'\"${{{variable}}}\"'"),
                    };
                }
            }
        }
        (script, self.placeholders().map(|it| (it.variable(), values.text(it))).collect())
    }
}

/// JSON whose strings are templates.
#[derive(Clone, Debug)]
pub enum Json {
    Plain(Value),
    Text(Template),
    List(Vec<Json>),
    Object(Vec<(Template, Json)>),
}

impl Json {
    pub(super) fn fill(&self, values: &Values) -> Value {
        match self {
            Self::Plain(value) => value.clone(),
            Self::Text(template) => (template.only().and_then(|it| values.0.get(&it).cloned()))
                .unwrap_or_else(|| template.text(values).into()),
            Self::List(items) => items.iter().map(|item| item.fill(values)).collect(),
            Self::Object(members) => members
                .iter()
                .map(|(name, value)| (name.text(values), value.fill(values)))
                .collect(),
        }
    }

    pub fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Plain(_) => Vec::new(),
            Self::Text(template) => vec![template],
            Self::List(items) => items.iter().flat_map(Self::templates).collect(),
            Self::Object(members) => members
                .iter()
                .flat_map(|(name, value)| value.templates().into_iter().chain([name]))
                .collect(),
        }
    }

    /// The names of the members that hold the amount.
    pub(super) fn amount_names(&self) -> Vec<String> {
        match self {
            Self::Plain(_) | Self::Text(_) => Vec::new(),
            Self::List(items) => items.iter().flat_map(Self::amount_names).collect(),
            Self::Object(members) => (members.iter())
                .flat_map(|(name, value)| match value {
                    Self::Text(text) if text.only() == Some(Placeholder::Amount) => {
                        vec![name.text(&Values::default())]
                    }
                    other => other.amount_names(),
                })
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const HOSTILE: &str = "a b/'\"$(echo no);`x`\\&#%\n";

    fn values() -> Values {
        Values::default().with(Placeholder::Ticket, HOSTILE).with(Placeholder::Amount, 12)
    }

    #[test]
    fn a_value_stays_one_word_in_every_kind_of_shell_quote() {
        let text = r#"printf '%s|' {ticket} "<{ticket}>" '{"t":{ticket}}' \'{amount} "${NONE}""#;
        let (script, variables) = Template::parse(text).unwrap().script(&values());
        let run =
            std::process::Command::new("/bin/sh").args(["-c", &script]).envs(variables).output();
        let expected = format!("{HOSTILE}|<{HOSTILE}>|{{\"t\":{HOSTILE}}}|'12||");
        assert_eq!(String::from_utf8(run.unwrap().stdout).unwrap(), expected);
    }

    #[test]
    fn a_value_stays_one_segment_of_a_path() {
        let values = Values::default().with(Placeholder::Ticket, "../a b?c");
        let path = Template::parse("/é/{ticket}?x=1").unwrap().path(&values);
        assert_eq!(path, "/%C3%A9/..%2Fa%20b%3Fc?x=1");
    }

    #[test]
    fn only_a_whole_string_takes_the_type_of_its_value() {
        let text = |text| Json::Text(Template::parse(text).unwrap());
        let list = Json::List(vec![text("{amount}"), text("pay {amount}"), text("{ticket}")]);
        assert_eq!(list.fill(&values()), json!([12, "pay 12", HOSTILE]));
        assert_eq!(Template::parse("{key} {amuont}").unwrap_err(), "amuont");
    }
}
