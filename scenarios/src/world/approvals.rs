//! The people who answer approval requests, and a caller who gets an approval when asked to.

use serde_json::json;

use super::{Attempt, Does, Errand, Lane, Outcome, Ticket, World};
use crate::halt::{Checked, Halt};
use crate::protocol::{Answer, AnswerEntry, Entry, Hook, Kind, Op, Who};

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
    lane: Lane,
}

pub fn yes(approval: &str, by: Who) -> Voice {
    let answer = Answer {
        entry: AnswerEntry::Library,
        approval: approval.into(),
        grant: true,
        name: by.to_string(),
        verified: Some(by),
    };
    Voice { answer, lane: Lane::FIRST }
}

pub fn no(approval: &str, by: Who) -> Voice {
    let mut voice = yes(approval, by);
    voice.answer.grant = false;
    voice
}

impl Voice {
    pub fn on(self, lane: Lane) -> Self {
        Self { lane, ..self }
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

impl<'a> World<'a> {
    /// An answer as this world's kernels take it: unverified, where they verify nobody.
    pub fn voiced(&self, voice: Voice) -> Errand {
        let Voice { answer, lane } =
            if self.settings.approver_identity { voice } else { voice.unverified() };
        let verb = if answer.grant { "grants" } else { "denies" };
        let proof = answer.verified.as_ref().map_or("unverified".into(), |who| {
            format!("verified as {who} with claims {}", json!(who.claims))
        });
        let place = if answer.entry == AnswerEntry::Console { " at the console" } else { "" };
        let label = format!("{verb} {}{place}, signed {:?}, {proof}", answer.approval, answer.name);
        Errand::new(Op::Answer(answer), label).on(lane)
    }

    pub fn answer(&mut self, voice: Voice) -> Checked<Outcome<'_, 'a>> {
        self.perform(self.voiced(voice))
    }

    /// An answer that has to be taken.
    pub fn accepted(&mut self, voice: Voice) -> Checked {
        self.answer(voice)?.succeeds().map(drop).map_err(Halt::in_control)
    }

    /// Makes a call that has to ask for approval, and gives the request's id.
    pub fn ask(&mut self, attempt: &Attempt) -> Checked<String> {
        self.perform(attempt.clone())?.asks_for_approval().map_err(Halt::in_control)
    }

    /// Starts a call in the other process that waits for approval, and gives the request's id.
    pub fn start_waiting(&mut self, attempt: Attempt) -> Checked<(Ticket, String)> {
        let ticket = self.start_held(Hook::Wait, attempt.through(Entry::Wait).on(Lane::OTHER))?;
        Ok((ticket, self.awaited_approval(ticket).unwrap_or_default()))
    }

    /// Has `count` entitled people say yes.
    pub fn gather(&mut self, approval: &str, attempt: &Attempt, count: u32) -> Checked {
        let voice = |n| yes(approval, entitled(n, attempt)).on(attempt.lane);
        (1..=count).try_for_each(|n| self.accepted(voice(n)))
    }

    /// Asks for an approval of this call, and has it granted.
    pub fn approval_for(&mut self, attempt: &Attempt) -> Checked<String> {
        let approval = self.ask(attempt)?;
        self.gather(&approval, attempt, attempt.quorum)?;
        Ok(approval)
    }

    /// The call, with a granted approval if the policy wants one.
    pub fn cleared(&mut self, attempt: Attempt) -> Checked<Attempt> {
        let ruling = self
            .settings
            .stage
            .policy()
            .decide(&attempt.call.action, &attempt.call.arguments.values);
        if ruling.decision != ctrlrun_kernel::Decision::Approve {
            return Ok(attempt);
        }
        let approval = self.approval_for(&attempt)?;
        Ok(attempt.presenting(&approval))
    }

    /// Makes a call as a persistent caller does: if it is asked for an approval, it gets one.
    pub fn run(&mut self, attempt: Attempt) -> Checked<Outcome<'_, 'a>> {
        let (errand, knocks, reply) = self.perform(attempt.clone())?.into_parts();
        let asked = reply.as_ref().err().filter(|problem| problem.kind == Kind::ApprovalRequired);
        let presents = attempt.call.approval.is_some() || attempt.call.entry == Entry::Wait;
        match asked.and_then(|problem| problem.approval.clone()) {
            Some(approval) if !presents && !super::outcome::has_executed(&knocks) => {
                self.gather(&approval, &attempt, attempt.quorum)?;
                self.perform(attempt.presenting(&approval))
            }
            _ => Ok(Outcome::new(self, errand, knocks, reply)),
        }
    }

    /// The positive control: a call that has to run, once, and commit.
    pub fn control(&mut self, attempt: Attempt) -> Checked {
        self.run(attempt)?.commits().map_err(Halt::in_control)
    }

    /// Sets the scene with an attempt that provably did nothing.
    pub fn fail_once(&mut self, attempt: Attempt) -> Checked {
        self.run(attempt.remote(Does::Declines))?.is_failed().map_err(Halt::in_control)
    }

    /// Sets the scene with an attempt whose reply is lost.
    pub fn lose_reply(&mut self, attempt: Attempt) -> Checked {
        let mut outcome = self.run(attempt.remote(Does::ActsThenHangsUp))?;
        outcome.is_ambiguous().map_err(Halt::in_control)
    }
}
