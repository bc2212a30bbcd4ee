//! The breaks that a prune would add, which stop it, and those that it would hide, which the
//! operator has to name.

use std::collections::BTreeSet;

use crate::{Break, Error};

const MOST_SHOWN: usize = 20;

/// A break as an operator names it, such as `content_altered:7`.
pub fn name(kind: impl std::fmt::Display, seq: i64) -> String {
    format!("{kind}:{seq}")
}

pub fn name_of(found: &Break) -> String {
    name(found.kind, found.seq.unwrap_or_default())
}

/// Counts the hidden breaks off against the names. There may be one for every receipt.
pub struct Hidden<'a> {
    named: &'a BTreeSet<String>,
    seen: BTreeSet<String>,
    unnamed: Vec<String>,
    more: u64,
}

impl<'a> Hidden<'a> {
    pub fn new(named: &'a BTreeSet<String>) -> Self {
        Self { named, seen: BTreeSet::new(), unnamed: Vec::new(), more: 0 }
    }

    pub fn add(&mut self, name: String) {
        if self.named.contains(&name) {
            self.seen.insert(name);
        } else if self.unnamed.len() < MOST_SHOWN {
            self.unnamed.push(name);
        } else {
            self.more += 1;
        }
    }

    /// Refuses a break that has no name, and a name that has no break.
    pub fn check(&self) -> Result<(), Error> {
        if !self.unnamed.is_empty() {
            let more = if self.more > 0 { format!(" and {} more", self.more) } else { "".into() };
            return Err(Error::invalid(format!(
                "the prune would hide these breaks: {}{more}. Look into them, and accept each \
                 by name to go ahead",
                self.unnamed.join(", ")
            )));
        }
        match self.named.difference(&self.seen).next() {
            Some(name) => Err(Error::invalid(format!("the prune hides no break named {name:?}"))),
            None => Ok(()),
        }
    }
}
