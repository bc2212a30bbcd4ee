//! What a scenario is: one clause of one guarantee, and what it takes to try it.

use ctrlrun_harness::internal::StoreFeature;
use ctrlrun_reports::CatalogueId;

use crate::not_passed::{Checked, Level};
use crate::solved_policy::SolvedPolicy;
use crate::solver::Case;
use crate::trial::Trial;
use ctrlrun_model::internal::protocol::Capability;

/// Something that a scenario asks of the action it is played on.
#[derive(Clone, Copy)]
pub struct Need {
    /// Completes "it needs an action that can run and ...".
    pub what: &'static str,
    pub met: fn(&SolvedPolicy, &Case) -> bool,
}

#[derive(Clone, Copy)]
pub enum Play {
    OnAction(fn(&mut Trial, &Case) -> Checked),
    /// For a clause that can be tried although nothing may run.
    OnPolicy(fn(&mut Trial) -> Checked),
}

pub struct Scenario {
    pub id: String,
    pub claim: &'static str,
    pub needs: Vec<Need>,
    pub capabilities: Vec<Capability>,
    pub feature: Option<StoreFeature>,
    /// How many workers it starts beyond the usual two.
    pub extra_workers: usize,
    /// Whether it takes too long for a plain run.
    pub needs_exploring: bool,
    pub play: Play,
}

pub fn scenario(
    name: &str,
    claim: &'static str,
    play: fn(&mut Trial, &Case) -> Checked,
) -> Scenario {
    Scenario::new(name, claim, Play::OnAction(play))
}

pub fn policy_scenario(
    name: &str,
    claim: &'static str,
    play: fn(&mut Trial) -> Checked,
) -> Scenario {
    Scenario::new(name, claim, Play::OnPolicy(play))
}

impl Scenario {
    fn new(name: &str, claim: &'static str, play: Play) -> Self {
        let (needs, capabilities) = (Vec::new(), Vec::new());
        Self {
            id: name.into(),
            claim,
            needs,
            capabilities,
            feature: None,
            extra_workers: 0,
            needs_exploring: false,
            play,
        }
    }

    pub fn on(mut self, needs: &[Need]) -> Self {
        self.needs.extend(needs);
        self
    }

    pub fn with(mut self, capabilities: &[Capability]) -> Self {
        self.capabilities.extend(capabilities);
        self
    }

    pub fn using(self, feature: StoreFeature) -> Self {
        Self { feature: Some(feature), ..self }
    }

    pub fn only_when_exploring(self) -> Self {
        Self { needs_exploring: true, ..self }
    }

    pub fn with_workers(self, workers: usize) -> Self {
        Self { extra_workers: workers.saturating_sub(2), ..self }
    }
}

/// A guarantee's scenarios.
pub struct Suite {
    pub guarantee: CatalogueId,
    /// Whether the user's policy gives the guarantee anything to protect.
    pub applies: Applies,
    /// Whether it says that something must not run, or only what is told and recorded.
    pub concerns: Level,
    pub scenarios: Vec<Scenario>,
}

pub enum Applies {
    Always,
    ToAnyListedAction,
    /// Every scenario needs this too.
    To(&'static [Need]),
    /// Its scenarios are played on the actions with an `upstream` pin, which no others use.
    ToPinnedActions,
}

impl Applies {
    /// What it asks of an action.
    pub fn needs(&self) -> &'static [Need] {
        match self {
            Self::Always | Self::ToAnyListedAction => &[],
            Self::To(needs) => needs,
            Self::ToPinnedActions => &[Need { what: "has an `upstream` pin", met: |_, _| true }],
        }
    }
}

impl Suite {
    pub fn new(
        guarantee: CatalogueId,
        applies: Applies,
        capabilities: &[Capability],
        scenarios: impl IntoIterator<Item = Scenario>,
    ) -> Self {
        let needs = applies.needs();
        let complete = |own: Scenario| Scenario {
            id: format!("{guarantee}/{}", own.id),
            needs: [needs, &own.needs].concat(),
            capabilities: [capabilities, &own.capabilities].concat(),
            ..own
        };
        Self {
            guarantee,
            scenarios: scenarios.into_iter().map(complete).collect(),
            applies,
            concerns: Level::Safety,
        }
    }

    pub fn about_records(self) -> Self {
        Self { concerns: Level::Conformance, ..self }
    }
}
