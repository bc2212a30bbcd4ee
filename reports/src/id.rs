//! The names G1 to G24.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

/// The name of a guarantee. [`GuaranteeId::guarantee`] says what it stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(missing_docs, reason = "the catalogue describes each")]
pub enum GuaranteeId {
    G1,
    G2,
    G3,
    G4,
    G5,
    G6,
    G7,
    G8,
    G9,
    G10,
    G11,
    G12,
    G13,
    G14,
    G15,
    G16,
    G17,
    G18,
    G19,
    G20,
    G21,
    G22,
    G23,
    G24,
}

/// The Python package names this many guarantees; those past G24 are not graded here.
const NAMED_ELSEWHERE: usize = 32;

impl GuaranteeId {
    /// Every guarantee, in order.
    pub const ALL: [Self; 24] = {
        use GuaranteeId::*;
        [
            G1, G2, G3, G4, G5, G6, G7, G8, G9, G10, G11, G12, G13, G14, G15, G16, G17, G18, G19,
            G20, G21, G22, G23, G24,
        ]
    };

    /// Its position in [`Self::ALL`].
    pub fn index(self) -> usize {
        self as usize
    }
}

impl fmt::Display for GuaranteeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("G{}", self.index() + 1))
    }
}

impl Serialize for GuaranteeId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for GuaranteeId {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        let number = (1..=NAMED_ELSEWHERE)
            .find(|number| text.eq_ignore_ascii_case(&format!("G{number}")))
            .ok_or_else(|| IdError::Unknown(text.to_owned()))?;
        Self::ALL.get(number - 1).copied().ok_or(IdError::NotGraded(number))
    }
}

/// Text that names no guarantee or scenario.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IdError {
    /// Not the name of a guarantee.
    #[error("unknown guarantee {0:?}; the catalogue is G1 to G24")]
    Unknown(String),
    /// One of G25 to G32.
    #[error("G{0} is not graded yet; the catalogue is G1 to G24")]
    NotGraded(usize),
    /// The guarantee has no scenario of that name.
    #[error("unknown scenario {id:?}; `ctrlrun explain {guarantee}` lists the scenarios")]
    UnknownScenario {
        /// The guarantee before the slash.
        guarantee: GuaranteeId,
        /// The whole id.
        id: String,
    },
    /// A list of commas alone.
    #[error("the list names no guarantee")]
    Empty,
}
