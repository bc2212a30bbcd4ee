//! The names of the guarantees, and the catalogues that they make up.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

macro_rules! ids {
    ($(#[$meta:meta])* $name:ident: $($id:ident)+) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[expect(missing_docs, reason = "the catalogue describes each")]
        pub enum $name { $($id),+ }

        impl $name {
            const EACH: [Self; [$(Self::$id),+].len()] = [$(Self::$id),+];

            /// Its position in [`Self::ALL`].
            pub fn index(self) -> usize {
                self as usize
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&format!("G{}", self.index() + 1))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    };
}

ids! {
    /// The name of one of the 24 guarantees that every report has. [`CatalogueId`] names any.
    GuaranteeId: G1 G2 G3 G4 G5 G6 G7 G8 G9 G10 G11 G12 G13 G14 G15 G16 G17 G18 G19 G20 G21 G22 G23
    G24
}

ids! {
    /// The name of a guarantee of any catalogue.
    #[non_exhaustive]
    CatalogueId: G1 G2 G3 G4 G5 G6 G7 G8 G9 G10 G11 G12 G13 G14 G15 G16 G17 G18 G19 G20 G21 G22 G23
    G24 G25 G26 G27 G28 G29 G30 G31 G32
}

impl GuaranteeId {
    /// G1 to G24, in order.
    pub const ALL: [Self; 24] = Self::EACH;
}

impl CatalogueId {
    /// Every guarantee, in order.
    pub const ALL: &[Self] = &Self::EACH;
}

impl From<GuaranteeId> for CatalogueId {
    fn from(id: GuaranteeId) -> Self {
        Self::ALL[id.index()]
    }
}

impl TryFrom<CatalogueId> for GuaranteeId {
    type Error = IdError;

    fn try_from(id: CatalogueId) -> Result<Self, IdError> {
        Self::ALL.get(id.index()).copied().ok_or(IdError::NotGraded(id.index() + 1))
    }
}

impl FromStr for CatalogueId {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        let found = Self::ALL.iter().find(|id| text.eq_ignore_ascii_case(&id.to_string()));
        found.copied().ok_or_else(|| IdError::Unknown(text.to_owned()))
    }
}

impl FromStr for GuaranteeId {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        text.parse::<CatalogueId>()?.try_into()
    }
}

/// Which guarantees a report has rows for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Catalogue {
    /// G1 to G24.
    #[default]
    V5,
    /// G1 to G27.
    V6,
    /// G1 to G32.
    V7,
}

impl Catalogue {
    /// The one that has every guarantee.
    pub const NEWEST: Self = Self::V7;

    /// Its guarantees, in order.
    pub fn ids(self) -> &'static [CatalogueId] {
        &CatalogueId::ALL[..[24, 27, 32][self as usize]]
    }

    /// Those that it has beyond G24.
    pub fn further(self) -> &'static [CatalogueId] {
        &self.ids()[GuaranteeId::ALL.len()..]
    }

    /// Whether it has this one.
    pub fn has(self, id: CatalogueId) -> bool {
        id.index() < self.ids().len()
    }

    /// As a report names it, such as `ctrlrun.guarantees/v7`.
    pub const fn version(self) -> &'static str {
        match self {
            Self::V5 => "ctrlrun.guarantees/v5",
            Self::V6 => "ctrlrun.guarantees/v6",
            Self::V7 => "ctrlrun.guarantees/v7",
        }
    }
}

/// Such as `v7`.
impl fmt::Display for Catalogue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.version().rsplit('/').next().unwrap_or_default())
    }
}

impl FromStr for Catalogue {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        let is_named =
            |it: &Self| text.eq_ignore_ascii_case(&it.to_string()) || text == it.version();
        let found = [Self::V5, Self::V6, Self::V7].into_iter().find(is_named);
        found.ok_or_else(|| IdError::UnknownCatalogue(text.to_owned()))
    }
}

/// Text that names no guarantee, scenario or catalogue.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IdError {
    /// Not the name of a guarantee.
    #[error("unknown guarantee {0:?}; the catalogue is G1 to G32")]
    Unknown(String),
    /// One beyond G24, which only a [`CatalogueId`] can name.
    #[error("G{0} is not among G1 to G24")]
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
    /// As [`IdError::UnknownScenario`], for a guarantee beyond G24.
    #[error("unknown scenario {id:?}; `ctrlrun explain {guarantee}` lists the scenarios")]
    #[non_exhaustive]
    UnknownFurtherScenario {
        /// The guarantee before the slash.
        guarantee: CatalogueId,
        /// The whole id.
        id: String,
    },
    /// Not the name of a catalogue.
    #[error("unknown catalogue {0:?}; v5 is G1 to G24, v6 is G1 to G27, and v7 is G1 to G32")]
    UnknownCatalogue(String),
}
