//! Makes an effect key from a row's columns, and tells which keys it could make.

use std::str::FromStr;

/// Text and `{Column Name}` placeholders. Unlike a policy's template, a name can be any text.
#[derive(Clone, Debug)]
pub struct KeyTemplate {
    /// One more than there are columns, around and between them.
    literals: Vec<String>,
    columns: Vec<String>,
}

impl FromStr for KeyTemplate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut pieces = text.split('{');
        let mut literals = vec![pieces.next().unwrap_or_default().to_owned()];
        let mut columns = Vec::new();
        for piece in pieces {
            let (column, literal) = piece.split_once('}').ok_or("a `{` is never closed")?;
            columns.push(column.trim().to_owned());
            literals.push(literal.to_owned());
        }
        if literals.iter().any(|literal| literal.contains('}')) {
            Err("a `}` closes nothing")
        } else if columns.is_empty() || columns.iter().any(String::is_empty) {
            Err("name a column in braces, as in 'refund:{Payment ID}'")
        } else {
            Ok(KeyTemplate { literals, columns })
        }
    }
}

impl KeyTemplate {
    pub(crate) fn columns(&self) -> &[String] {
        &self.columns
    }

    /// `cells` are those of its columns, in order.
    pub(crate) fn render(&self, cells: &[&str]) -> String {
        let cells = cells.iter().copied().chain([""]);
        self.literals.iter().zip(cells).flat_map(|(literal, cell)| [literal, cell]).collect()
    }

    /// Whether some cells, none of them empty, would give this key.
    pub(crate) fn could_make(&self, key: &str) -> bool {
        let [first, between @ .., last] = &self.literals[..] else { return false };
        let after_cell = |rest: &'_ str| rest.chars().next().map(char::len_utf8);
        let rest = key.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        let rest = between
            .iter()
            .fold(rest, |rest, literal| Some(rest?[after_cell(rest?)?..].split_once(literal)?.1));
        rest.is_some_and(|rest| !rest.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_could_be_made_only_with_every_literal_and_no_empty_cell() {
        let template: KeyTemplate = "pay:{Region}:{ Payment ID }/x".parse().unwrap();
        assert_eq!(template.columns(), ["Region", "Payment ID"]);
        assert_eq!(template.render(&["eu", "7"]), "pay:eu:7/x");
        for key in ["pay:eu:7/x", "pay:é:a:b/x/x", "pay:::7/x"] {
            assert!(template.could_make(key), "{key}");
        }
        for key in ["pay:eu:/x", "pay::7/x", "pay:eu:7", "mail:eu:7/x", "pay:/x", "pay:eu7/x"] {
            assert!(!template.could_make(key), "{key}");
        }
        for bad in ["refund", "refund:{}", "refund:{id", "refund}:{id}", "{{id}}"] {
            assert!(bad.parse::<KeyTemplate>().is_err(), "{bad}");
        }
    }
}
