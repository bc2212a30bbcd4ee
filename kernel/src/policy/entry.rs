//! What a policy says about one action, and the decision that follows.
//!
//! A decision depends on the action's name and arguments alone.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Condition, DATA_SCOPE, Template};
use crate::yaml::Location;

/// What a policy does with an action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// It runs.
    Allow,
    /// It runs once people have approved it.
    Approve,
    /// It does not run.
    Deny,
}

impl Decision {
    /// The word that policies and receipts use.
    pub fn as_str(self) -> &'static str {
        match self {
            Decision::Allow => "allow",
            Decision::Approve => "approve",
            Decision::Deny => "deny",
        }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Which part of a policy decided. It displays as a receipt's `decision_reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PolicyReason {
    /// The policy does not list the action.
    UnknownAction,
    /// The entry's own `decision`.
    Decision,
    /// The rule with this index, from 0.
    Rule(usize),
    /// None of the entry's rules holds.
    NoMatchingRule,
}

impl fmt::Display for PolicyReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            PolicyReason::UnknownAction => f.write_str("unknown_action"),
            PolicyReason::Decision => f.write_str("decision"),
            PolicyReason::Rule(index) => write!(f, "rule[{index}]"),
            PolicyReason::NoMatchingRule => f.write_str("no_matching_rule"),
        }
    }
}

/// A control from the policy's registry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Control {
    /// Its key in the registry.
    pub id: String,
    /// What it is, for people.
    pub title: String,
    /// The role that an approver must hold, where an action cites this control.
    pub approver_role: Option<String>,
}

/// A decision and its grounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ruling<'a> {
    /// The decision.
    pub decision: Decision,
    /// What decided.
    pub reason: PolicyReason,
    /// The controls that the entry and the rule cite, once each, in the registry's order.
    pub controls: &'a [Arc<Control>],
}

impl<'a> Ruling<'a> {
    /// Each cited control that names an approver's role, as its id and that role.
    pub fn roles(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let controls = self.controls.iter();
        controls
            .filter_map(|control| Some((control.id.as_str(), control.approver_role.as_deref()?)))
    }
}

/// One rule of an entry. An entry with a bare `decision` has one rule, with no conditions.
#[derive(Clone, Debug)]
pub struct Rule {
    /// Where it starts.
    pub at: Location,
    /// What must all hold.
    pub when: Vec<Condition>,
    /// What follows.
    pub decision: Decision,
    /// How a receipt names it.
    pub reason: PolicyReason,
    /// Its controls and its entry's, in the registry's order.
    pub controls: Vec<Arc<Control>>,
}

/// A policy's entry for one action.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The action's name.
    pub name: String,
    /// Where the name is.
    pub at: Location,
    /// The rules. The first that holds decides.
    pub rules: Vec<Rule>,
    /// The entry's own controls, in the registry's order.
    pub controls: Vec<Arc<Control>>,
    /// The template of the effect key.
    pub effect: Option<Template>,
    /// Where `effect` is, or else the name.
    pub effect_at: Location,
    /// The template of the resource.
    pub resource: Option<Template>,
    /// Each labelled argument's name, and its label.
    pub data: Vec<(String, String)>,
    /// The most attempts on one effect key.
    pub max_attempts: Option<u64>,
    /// How many distinct principals must approve.
    pub approvals_required: u32,
    /// What `upstream` pins.
    pub pin: Option<super::Pin>,
}

impl Entry {
    /// The decision for these arguments.
    pub fn decide(&self, arguments: &Map<String, Value>) -> Ruling<'_> {
        let holds = |condition: &Condition| match condition.argument.as_str() {
            DATA_SCOPE => condition.accepts_labels(&self.labels(arguments)),
            _ => condition.holds(arguments),
        };
        match self.rules.iter().find(|rule| rule.when.iter().all(holds)) {
            Some(Rule { decision, reason, controls, .. }) => {
                Ruling { decision: *decision, reason: *reason, controls }
            }
            None => Ruling {
                decision: Decision::Deny,
                reason: PolicyReason::NoMatchingRule,
                controls: &self.controls,
            },
        }
    }

    /// A warning for each rule that `reason` passed over because an argument was absent or no integer.
    pub fn skipped_rules(
        &self,
        arguments: &Map<String, Value>,
        reason: PolicyReason,
    ) -> Vec<String> {
        let mut warnings = Vec::new();
        for rule in self.rules.iter().take_while(|rule| rule.reason != reason) {
            let tests = rule.when.iter().filter(|condition| condition.argument != DATA_SCOPE);
            for Condition { argument, op, .. } in tests {
                let fault = match arguments.get(argument) {
                    None => "absent",
                    Some(value) if op.is_numeric() && !value.is_number() => "not an integer",
                    Some(_) => continue,
                };
                let (rule, name) = (rule.reason, &self.name);
                warnings.push(format!("{rule} of {name:?} cannot match: {argument:?} is {fault}"));
            }
        }
        warnings
    }

    /// The labels of the arguments that are present.
    fn labels(&self, arguments: &Map<String, Value>) -> Vec<&str> {
        let present = self.data.iter().filter(|(name, _)| arguments.contains_key(name));
        present.map(|(_, label)| label.as_str()).collect()
    }
}
