//! What one grant permits, and when one grant lies inside another.
//!
//! A child inherits nothing: where its parent has a limit, leaving that limit out is widening it.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use num_bigint::BigInt;
use serde_json::{Map, Value, json};

use super::{Expiry, Pattern, Patterns};
use crate::{
    action::{Action, Principal},
    json,
    language::{Condition, HashForm},
};

/// Authority for some principals to propose some actions. It has no id of its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Grant {
    #[doc(hidden)]
    pub subject: Subject,
    #[doc(hidden)]
    pub actions: Patterns,
    #[doc(hidden)]
    pub resources: Option<Patterns>,
    #[doc(hidden)]
    pub constraints: Vec<Condition>,
    #[doc(hidden)]
    pub environments: Option<Vec<String>>,
    #[doc(hidden)]
    pub expires_at: Option<Expiry>,
    #[doc(hidden)]
    pub delegable: bool,
    #[doc(hidden)]
    pub tasks: Option<Patterns>,
    #[doc(hidden)]
    pub budgets: Vec<Budget>,
}

/// Whom a grant is for. It has at least one of its two patterns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    /// The agent, or any.
    pub agent: Option<Pattern>,
    /// The user, or any or none.
    pub user: Option<Pattern>,
}

/// A cap on a metric's sum over a rolling window.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    /// `count`, or the name of an integer argument.
    pub metric: String,
    /// The largest sum.
    pub limit: BigInt,
    /// How long a charge counts. Whole seconds.
    pub window: SignedDuration,
}

/// A way in which one grant can be wider than another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dimension {
    /// Who holds it.
    Subject,
    /// The actions it covers.
    Actions,
    /// The resources it covers.
    Resources,
    /// Its conditions on arguments.
    Constraints,
    /// Where it holds.
    Environments,
    /// When it ends.
    ExpiresAt,
    /// The tasks it serves.
    Tasks,
    /// What it may spend.
    Budgets,
    /// How long it outlives its opening, under a break-glass envelope.
    MaxTtl,
}

impl Dimension {
    /// The key that a grant has for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Dimension::Subject => "subject",
            Dimension::Actions => "actions",
            Dimension::Resources => "resources",
            Dimension::Constraints => "constraints",
            Dimension::Environments => "environments",
            Dimension::ExpiresAt => "expires_at",
            Dimension::Tasks => "tasks",
            Dimension::Budgets => "budgets",
            Dimension::MaxTtl => "max_ttl",
        }
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Whether a limit is absent, or there is a value and it passes.
fn within<L, V>(limit: Option<L>, value: Option<V>, test: impl FnOnce(L, V) -> bool) -> bool {
    limit.is_none_or(|limit| value.is_some_and(|value| test(limit, value)))
}

impl Subject {
    /// Whether it names this principal. A `user` pattern never matches a principal with no user.
    pub fn matches(&self, principal: &Principal) -> bool {
        within(self.agent.as_ref(), Some(principal.agent.as_str()), Pattern::matches)
            && within(self.user.as_ref(), principal.user.as_deref(), Pattern::matches)
    }

    /// Authority may pass to any one agent, but only for the same users.
    fn contains(&self, child: &Subject) -> bool {
        child.agent.as_ref().is_some_and(Pattern::is_literal)
            && child.user.as_ref().is_none_or(Pattern::is_literal)
            && within(self.user.as_ref(), child.user.as_ref(), Pattern::contains)
    }
}

#[doc(hidden)]
impl Grant {
    /// The first of subject, actions, resources and environments that does not cover the action.
    pub fn mismatch(&self, action: &Action) -> Option<Dimension> {
        if !self.subject.matches(&action.principal) {
            Some(Dimension::Subject)
        } else if !self.actions.matches(&action.name) {
            Some(Dimension::Actions)
        } else if !within(self.resources.as_ref(), action.resource.as_deref(), Patterns::matches) {
            Some(Dimension::Resources)
        } else if !self.holds_in(&action.environment) {
            Some(Dimension::Environments)
        } else {
            None
        }
    }

    pub fn holds_in(&self, environment: &str) -> bool {
        self.environments.as_ref().is_none_or(|names| names.iter().any(|name| name == environment))
    }

    /// A grant is still valid at the instant it expires.
    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.expires_at.as_ref().is_some_and(|expiry| now.as_duration() > expiry.since_epoch())
    }

    pub fn serves(&self, task: Option<&str>) -> bool {
        within(self.tasks.as_ref(), task, Patterns::matches)
    }

    pub fn accepts(&self, arguments: &Map<String, Value>) -> bool {
        self.constraints.iter().all(|constraint| constraint.holds(arguments))
    }

    /// The first dimension on which `child` is wider than this grant.
    pub fn widened_by(&self, child: &Grant) -> Option<Dimension> {
        let constrained = |own| child.constraints.iter().any(|theirs| theirs.narrows(own));
        let no_later = |own: &Expiry, theirs: &Expiry| theirs.since_epoch() <= own.since_epoch();
        let subset = |_, theirs: &Vec<String>| theirs.iter().all(|name| self.holds_in(name));
        // A shorter window refills sooner, so the child's must be at least as long.
        let budgeted = |own: &Budget| {
            child.budgets.iter().any(|Budget { metric, limit, window }| {
                *metric == own.metric && *limit <= own.limit && *window >= own.window
            })
        };
        let patterns = |own: &Option<Patterns>, theirs: &Option<Patterns>| {
            within(own.as_ref(), theirs.as_ref(), Patterns::contain)
        };
        let contained = [
            (Dimension::Subject, self.subject.contains(&child.subject)),
            (Dimension::Actions, self.actions.contain(&child.actions)),
            (Dimension::Resources, patterns(&self.resources, &child.resources)),
            (Dimension::Constraints, self.constraints.iter().all(constrained)),
            (
                Dimension::Environments,
                within(self.environments.as_ref(), child.environments.as_ref(), subset),
            ),
            (
                Dimension::ExpiresAt,
                within(self.expires_at.as_ref(), child.expires_at.as_ref(), no_later),
            ),
            (Dimension::Tasks, patterns(&self.tasks, &child.tasks)),
            (Dimension::Budgets, self.budgets.iter().all(budgeted)),
        ];
        contained.into_iter().find(|(_, contained)| !contained).map(|(dimension, _)| dimension)
    }

    /// The value of a delegation's `grant_json`: all nine keys, null where absent.
    pub fn stored(&self) -> Value {
        let texts = |list: &Patterns| list.iter().map(Pattern::as_str).collect::<Value>();
        let constraints = self.constraints.iter().map(|it| (it.key(), it.operand.clone()));
        let budgets = self.budgets.iter().map(|Budget { metric, limit, window }| {
            json!({"metric": metric, "limit": json::integer(limit), "window": window.as_secs()})
        });
        json!({
            "subject": {
                "agent": self.subject.agent.as_ref().map(Pattern::as_str),
                "user": self.subject.user.as_ref().map(Pattern::as_str),
            },
            "actions": texts(&self.actions),
            "resources": self.resources.as_ref().map(texts),
            "constraints": constraints.collect::<Value>(),
            "environments": self.environments,
            "expires_at": self.expires_at.as_ref().map(Expiry::as_str),
            "delegable": self.delegable,
            "tasks": self.tasks.as_ref().map(texts),
            "budgets": (!self.budgets.is_empty()).then(|| budgets.collect::<Value>()),
        })
    }

    /// The text of a delegation's `grant_json`.
    pub fn stored_text(&self) -> String {
        json::canonical_text(&self.stored()).expect("a grant that was read has no floats")
    }

    /// The grant as a document writes it, which [`Grant::from_json`] reads back.
    pub fn to_json(&self) -> Value {
        let mut value = self.stored();
        for budget in value["budgets"].as_array_mut().into_iter().flatten() {
            budget["window"] = format!("PT{}S", budget["window"]).into();
        }
        for pointer in ["/subject", ""] {
            if let Some(Value::Object(members)) = value.pointer_mut(pointer) {
                members.retain(|_, member| !member.is_null() && *member != json!({}));
            }
        }
        value
    }

    /// The grant as a policy's hash covers it.
    pub(super) fn hashed(&self, form: HashForm) -> Value {
        let mut value = self.stored();
        let spelt_out = |it: &Condition| {
            (
                it.key(),
                json!({"argument": it.argument, "op": it.op.as_str(), "operand": it.operand}),
            )
        };
        value["constraints"] = self.constraints.iter().map(spelt_out).collect();
        if let Some(members) = value.as_object_mut().filter(|_| form < HashForm::Current) {
            members.retain(|key, _| key != "tasks" && key != "budgets");
        }
        value
    }
}
