//! The lists that `--only` and `--require` take.

use std::fmt;
use std::str::FromStr;

use crate::{Catalogue, CatalogueId, GuaranteeId, IdError};

/// One item of a list, for G1 to G24. Case does not matter.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selector {
    /// `all`: every guarantee.
    All,
    /// `G4`. Requiring it asks for at least one graded scenario.
    Guarantee(GuaranteeId),
    /// `G4/*`. Requiring it asks for every one of its scenarios.
    EveryScenario(GuaranteeId),
    /// `G2/keyless-replay`, with the whole id; or `G22/explored/*`, for every id that starts so.
    Scenario(GuaranteeId, String),
}

impl Selector {
    /// Whether it takes in the scenario with this id.
    pub fn matches(&self, scenario: &str) -> bool {
        Item::from(self).matches(scenario)
    }

    /// Whether it names this guarantee or one of its scenarios.
    pub fn touches(&self, guarantee: GuaranteeId) -> bool {
        Item::from(self).touches(guarantee.into())
    }
}

impl FromStr for Selector {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        Self::try_from(&text.parse::<Item>()?)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Item::from(self).fmt(f)
    }
}

/// A [`Selector`] for any guarantee.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Item {
    All,
    Guarantee(CatalogueId),
    EveryScenario(CatalogueId),
    Scenario(CatalogueId, String),
}

impl Item {
    pub fn guarantee(&self) -> Option<CatalogueId> {
        match self {
            Self::All => None,
            Self::Guarantee(id) | Self::EveryScenario(id) | Self::Scenario(id, _) => Some(*id),
        }
    }

    pub fn matches(&self, scenario: &str) -> bool {
        match self {
            Self::All => true,
            Self::Guarantee(id) | Self::EveryScenario(id) => scenario
                .split_once('/')
                .is_some_and(|(prefix, _)| prefix.eq_ignore_ascii_case(&id.to_string())),
            Self::Scenario(_, id) => match id.strip_suffix('*').filter(|it| it.ends_with('/')) {
                Some(group) => {
                    scenario.get(..group.len()).is_some_and(|it| it.eq_ignore_ascii_case(group))
                }
                None => id.eq_ignore_ascii_case(scenario),
            },
        }
    }

    pub fn touches(&self, guarantee: CatalogueId) -> bool {
        self.guarantee().is_none_or(|id| id == guarantee)
    }
}

impl From<&Selector> for Item {
    fn from(selector: &Selector) -> Self {
        match *selector {
            Selector::All => Self::All,
            Selector::Guarantee(id) => Self::Guarantee(id.into()),
            Selector::EveryScenario(id) => Self::EveryScenario(id.into()),
            Selector::Scenario(id, ref name) => Self::Scenario(id.into(), name.clone()),
        }
    }
}

impl TryFrom<&Item> for Selector {
    type Error = IdError;

    fn try_from(item: &Item) -> Result<Self, IdError> {
        Ok(match *item {
            Item::All => Self::All,
            Item::Guarantee(id) => Self::Guarantee(id.try_into()?),
            Item::EveryScenario(id) => Self::EveryScenario(id.try_into()?),
            Item::Scenario(id, ref name) => Self::Scenario(id.try_into()?, name.clone()),
        })
    }
}

impl FromStr for Item {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        if text.eq_ignore_ascii_case("all") {
            return Ok(Self::All);
        }
        Ok(match text.split_once('/') {
            None => Self::Guarantee(text.parse()?),
            Some((guarantee, "*")) => Self::EveryScenario(guarantee.parse()?),
            Some((guarantee, name)) => {
                let guarantee = guarantee.parse()?;
                Self::Scenario(guarantee, format!("{guarantee}/{}", name.to_ascii_lowercase()))
            }
        })
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Guarantee(id) => write!(f, "{id}"),
            Self::EveryScenario(id) => write!(f, "{id}/*"),
            Self::Scenario(_, id) => f.write_str(id),
        }
    }
}

/// Selectors separated by commas or spaces. An empty string is the same as no list.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selection {
    pub(crate) items: Vec<Item>,
    selectors: Vec<Selector>,
}

impl Selection {
    /// Its selectors, without repeats, and without those that name a guarantee beyond G24.
    pub fn selectors(&self) -> &[Selector] {
        &self.selectors
    }

    /// Whether it names nothing.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The usual catalogue, or the newest if it names a guarantee that the usual one lacks.
    pub fn catalogue(&self, usual: Catalogue) -> Catalogue {
        let fits = self.items.iter().filter_map(Item::guarantee).all(|id| usual.has(id));
        if fits { usual } else { Catalogue::NEWEST }
    }

    /// As `--only`: whether the scenario with this id runs.
    pub fn includes(&self, scenario: &str) -> bool {
        self.is_empty() || self.items.iter().any(|item| item.matches(scenario))
    }

    /// Whether it spells this id out, alone or as one of a group such as `G5/explored/*`.
    #[doc(hidden)]
    pub fn spells_out(&self, id: &str) -> bool {
        self.items.iter().any(|it| matches!(it, Item::Scenario(..)) && it.matches(id))
    }

    /// The ids and groups that it spells out.
    #[doc(hidden)]
    pub fn spelt_out(&self) -> impl Iterator<Item = &str> {
        self.items.iter().filter_map(|it| match it {
            Item::Scenario(_, id) => Some(id.as_str()),
            _ => None,
        })
    }

    /// As `--only`: whether it may leave something out.
    pub fn is_partial(&self) -> bool {
        !self.is_empty() && !self.items.contains(&Item::All)
    }

    /// Refuses a scenario id that is not among `known`, so that a typo selects nothing in silence.
    pub fn check<S: AsRef<str>>(&self, known: &[S]) -> Result<(), IdError> {
        for item in &self.items {
            if let Item::Scenario(guarantee, id) = item
                && !known.iter().any(|scenario| item.matches(scenario.as_ref()))
            {
                let id = id.clone();
                return Err(match (*guarantee).try_into() {
                    Ok(guarantee) => IdError::UnknownScenario { guarantee, id },
                    Err(_) => IdError::UnknownFurtherScenario { guarantee: *guarantee, id },
                });
            }
        }
        Ok(())
    }
}

impl FromStr for Selection {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        let mut items: Vec<Item> = Vec::new();
        for word in text.split(',').flat_map(str::split_whitespace) {
            let item = word.parse()?;
            if !items.contains(&item) {
                items.push(item);
            }
        }
        if items.is_empty() && text.contains(',') {
            return Err(IdError::Empty);
        }
        Ok(Self { selectors: items.iter().flat_map(Selector::try_from).collect(), items })
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.items.iter().map(Item::to_string)).join(","))
    }
}
