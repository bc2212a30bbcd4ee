//! The lists that `--only` and `--require` take.

use std::fmt;
use std::str::FromStr;

use crate::{GuaranteeId, IdError};

/// One item of a list. Case does not matter.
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
        match self {
            Self::All => true,
            Self::Guarantee(id) | Self::EveryScenario(id) => {
                scenario.split_once('/').is_some_and(|(prefix, _)| prefix.parse() == Ok(*id))
            }
            Self::Scenario(_, id) => match id.strip_suffix('*').filter(|it| it.ends_with('/')) {
                Some(group) => {
                    scenario.get(..group.len()).is_some_and(|it| it.eq_ignore_ascii_case(group))
                }
                None => id.eq_ignore_ascii_case(scenario),
            },
        }
    }

    /// Whether it names this guarantee or one of its scenarios.
    pub fn touches(&self, guarantee: GuaranteeId) -> bool {
        match self {
            Self::All => true,
            Self::Guarantee(id) | Self::EveryScenario(id) | Self::Scenario(id, _) => {
                *id == guarantee
            }
        }
    }
}

impl FromStr for Selector {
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

impl fmt::Display for Selector {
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
pub struct Selection(Vec<Selector>);

impl Selection {
    /// Its selectors, without repeats.
    pub fn selectors(&self) -> &[Selector] {
        &self.0
    }

    /// As `--only`: whether the scenario with this id runs.
    pub fn includes(&self, scenario: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|selector| selector.matches(scenario))
    }

    /// As `--only`: whether it may leave something out.
    pub fn is_partial(&self) -> bool {
        !self.0.is_empty() && !self.0.contains(&Selector::All)
    }

    /// Refuses a scenario id that is not among `known`, so that a typo selects nothing in silence.
    pub fn check<S: AsRef<str>>(&self, known: &[S]) -> Result<(), IdError> {
        for selector in &self.0 {
            if let Selector::Scenario(guarantee, id) = selector
                && !known.iter().any(|scenario| selector.matches(scenario.as_ref()))
            {
                return Err(IdError::UnknownScenario { guarantee: *guarantee, id: id.clone() });
            }
        }
        Ok(())
    }
}

impl FromStr for Selection {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        let mut selectors = Vec::new();
        for item in text.split(',').flat_map(str::split_whitespace) {
            let selector = item.parse()?;
            if !selectors.contains(&selector) {
                selectors.push(selector);
            }
        }
        if selectors.is_empty() && text.contains(',') {
            return Err(IdError::Empty);
        }
        Ok(Self(selectors))
    }
}
