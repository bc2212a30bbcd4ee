//! The people who answer approval requests, and their answers.

use ctrlrun_model::internal::Worker;
use ctrlrun_model::internal::protocol::{Answer, AnswerEntry, Who};
use serde_json::json;

use super::Attempt;

/// The `n`th of some people who are not the requester, holding these roles.
pub fn approver(n: u32, roles: &[String]) -> Who {
    let mut who = Who {
        agent: "ctrlrun-verify-console".into(),
        user: Some(format!("ctrlrun-verify-approver-{n}")),
        ..Who::default()
    };
    if !roles.is_empty() {
        who.claims.insert("roles".into(), json!(roles));
    }
    who
}

/// The `n`th person who may approve this call.
pub fn entitled(n: u32, attempt: &Attempt) -> Who {
    approver(n, &attempt.roles)
}

/// One answer to a request.
#[derive(Clone)]
pub struct Voice {
    pub answer: Answer,
    pub(super) worker: Worker,
}

pub fn yes(approval: &str, by: Who) -> Voice {
    let answer = Answer {
        entry: AnswerEntry::Library,
        approval: approval.into(),
        grant: true,
        name: by.to_string(),
        verified: Some(by),
    };
    Voice { answer, worker: Worker::FIRST }
}

pub fn no(approval: &str, by: Who) -> Voice {
    let mut voice = yes(approval, by);
    voice.answer.grant = false;
    voice
}

impl Voice {
    pub fn on(self, worker: Worker) -> Self {
        Self { worker, ..self }
    }

    /// Under another approver string.
    pub fn signed(mut self, name: &str) -> Self {
        self.answer.name = name.into();
        self
    }

    pub fn through(mut self, entry: AnswerEntry) -> Self {
        self.answer.entry = entry;
        self
    }

    pub fn unverified(mut self) -> Self {
        self.answer.verified = None;
        self
    }
}
