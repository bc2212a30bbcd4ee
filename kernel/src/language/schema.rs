//! The versions of the policy format. Each admits every key of the ones before it.

use std::fmt;

use crate::yaml::{Fields, Node, Problem};

const PREFIX: &str = "ctrlrun.policy/v";

/// The `N` of `ctrlrun.policy/vN`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Schema(pub u8);

impl Schema {
    /// The newest version.
    pub const LATEST: Schema = Schema(8);

    /// Reads a document's `schema`, ahead of its other keys: a newer version explains unknown ones.
    pub(crate) fn read(root: &Node) -> Result<Schema, Problem> {
        let start = || format!("start the file with `schema: {}`", Schema::LATEST);
        let members = root.mapping("the document").map_err(|problem| problem.hint(start()))?;
        let Some((_, node)) = members.iter().find(|(key, _)| &*key.name == "schema") else {
            return Err(root.problem("`schema` is missing").hint(start()));
        };
        match node.text("schema").ok().and_then(|text| text.strip_prefix(PREFIX)).map(str::as_bytes)
        {
            Some(&[digit @ b'1'..=b'8']) => Ok(Schema(digit - b'0')),
            _ => Err(node
                .not("schema", &format!("`{PREFIX}1` to `{}`", Schema::LATEST))
                .hint(start())),
        }
    }

    /// Refuses any of these keys that came in a later version than this one.
    pub(crate) fn admit(self, fields: Fields, since: &[(&str, u8)]) -> Result<(), Problem> {
        for &(name, version) in since.iter().filter(|(_, version)| self.0 < *version) {
            if let Some((key, _)) = fields.member(name) {
                return Err(Problem::new(key.at, format!("`{name}` is not part of `{self}`"))
                    .hint(format!("set `schema: {}` or later", Schema(version))));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", self.0)
    }
}
