//! What a scenario is: one clause of one guarantee, and what it takes to try it.

use ctrlrun_reports::GuaranteeId;

use crate::halt::Checked;
use crate::protocol::Capability;
use crate::solver::Case;
use crate::stage::Stage;
use crate::world::World;

/// Something that a scenario asks of the action it is played on.
#[derive(Clone, Copy)]
pub struct Need {
    /// Completes "it needs an action that can run and ...".
    pub what: &'static str,
    pub met: fn(&Stage, &Case) -> bool,
}

/// What a scenario does to the store behind the deployment's back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Staging {
    Nothing,
    /// Holds a racer between its read and its write.
    Window,
    /// Tears connections to Postgres.
    Tear,
    /// Needs a store with a clock of its own.
    StoreClock,
}

#[derive(Clone, Copy)]
pub enum Play {
    OnAction(fn(&mut World, &Case) -> Checked),
    /// For a clause that can be tried although nothing may run.
    OnPolicy(fn(&mut World) -> Checked),
}

pub struct Scenario {
    pub id: String,
    pub claim: &'static str,
    pub needs: Vec<Need>,
    pub capabilities: Vec<Capability>,
    pub staging: Staging,
    pub play: Play,
}

pub fn scenario(
    name: &str,
    claim: &'static str,
    play: fn(&mut World, &Case) -> Checked,
) -> Scenario {
    Scenario::new(name, claim, Play::OnAction(play))
}

pub fn policy_scenario(
    name: &str,
    claim: &'static str,
    play: fn(&mut World) -> Checked,
) -> Scenario {
    Scenario::new(name, claim, Play::OnPolicy(play))
}

impl Scenario {
    fn new(name: &str, claim: &'static str, play: Play) -> Self {
        let (needs, capabilities) = (Vec::new(), Vec::new());
        Self { id: name.into(), claim, needs, capabilities, staging: Staging::Nothing, play }
    }

    pub fn on(mut self, needs: &[Need]) -> Self {
        self.needs.extend(needs);
        self
    }

    pub fn with(mut self, capabilities: &[Capability]) -> Self {
        self.capabilities.extend(capabilities);
        self
    }

    pub fn staged(self, staging: Staging) -> Self {
        Self { staging, ..self }
    }
}

/// A guarantee's scenarios.
pub struct Suite {
    pub guarantee: GuaranteeId,
    /// Whether the user's policy gives the guarantee anything to protect.
    pub applies: Applies,
    pub scenarios: Vec<Scenario>,
}

pub enum Applies {
    Always,
    ToAnyListedAction,
    /// Every scenario needs this too.
    To(&'static [Need]),
}

impl Suite {
    pub fn new(
        guarantee: GuaranteeId,
        applies: Applies,
        capabilities: &[Capability],
        scenarios: impl IntoIterator<Item = Scenario>,
    ) -> Self {
        let needs = if let Applies::To(needs) = applies { needs } else { &[] };
        let complete = |own: Scenario| Scenario {
            id: format!("{guarantee}/{}", own.id),
            needs: [needs, &own.needs].concat(),
            capabilities: [capabilities, &own.capabilities].concat(),
            ..own
        };
        Self { guarantee, scenarios: scenarios.into_iter().map(complete).collect(), applies }
    }
}
