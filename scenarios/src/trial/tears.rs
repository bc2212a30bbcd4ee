//! Torn connections: a round for each statement of a call that writes, and each way to lose it.
//!
//! To lose the reply to a write that a later statement commits is to lose its request, or else, in a
//! pipeline, the commit's reply. So that round is not played.
//!
//! The shared format is written in transactions, and other scenarios have a trigger refuse each
//! table's writes. So there only commits come late, and nothing is refused.

use std::cell::OnceCell;
use std::collections::HashSet;

use ctrlrun_harness::internal::{Aim, Tearing, Torn};
use ctrlrun_model::internal::protocol::Capability;
use ctrlrun_model::internal::{Change, Loss, Worker};

use super::faults::MOST_WINDOWS;
use super::{Attempt, Trial};
use crate::not_passed::{Checked, NotPassed};

/// How a round tears the connection, and where it did.
pub struct TearPlan<'p> {
    /// None in the control.
    tearing: Option<&'p Tearing>,
    torn: OnceCell<Torn>,
}

impl TearPlan<'_> {
    /// Whether a commit or its reply was lost. Every other tear leaves the store as one of those does.
    pub fn has_lost_a_commit(&self) -> bool {
        self.torn.get().is_some_and(|it| it.commits)
            && self.tearing.is_some_and(|it| matches!(it.loss, Loss::Request | Loss::Reply))
    }
}

type Round<'r, 'a> = &'r mut dyn FnMut(&mut Trial<'a>, &TearPlan) -> Checked;

impl<'a> Trial<'a> {
    /// Plays `round` untorn, and then with each write lost in each way. Every round starts over.
    pub fn each_tear(&mut self, mut round: impl FnMut(&mut Self, &TearPlan) -> Checked) -> Checked {
        self.untorn(&mut round)?;
        let writes = self.tear_each(Aim::Writes, Loss::Request, &mut round)?;
        self.tear_again(&writes, Aim::Commits, Loss::Reply, &mut round)?;
        self.tear_again(&writes, self.late_writes(), Loss::Late, &mut round)?;
        if self.can(Capability::StoreFormat) {
            return Ok(());
        }
        self.tear_again(&writes, Aim::Writes, Loss::Refused, &mut round)
    }

    /// Plays `round` untorn, and then with each write delivered late.
    pub fn each_late_write(
        &mut self,
        mut round: impl FnMut(&mut Self, &TearPlan) -> Checked,
    ) -> Checked {
        self.untorn(&mut round)?;
        self.tear_each(self.late_writes(), Loss::Late, &mut round).map(drop)
    }

    fn late_writes(&self) -> Aim {
        if self.can(Capability::StoreFormat) { Aim::Commits } else { Aim::Writes }
    }

    fn untorn(&mut self, round: Round<'_, 'a>) -> Checked {
        self.configure(Change::Wired)?;
        self.tear(None, round).map(drop).map_err(NotPassed::in_control)
    }

    fn tear(&mut self, tearing: Option<&Tearing>, round: Round<'_, 'a>) -> Checked<Option<Torn>> {
        let plan = TearPlan { tearing, torn: OnceCell::new() };
        self.start_over()?;
        round(self, &plan).map(|()| plan.torn.into_inner())
    }

    /// Plays rounds until a call gets through untorn, and gives the writes that there were.
    fn tear_each(&mut self, aim: Aim, loss: Loss, round: Round<'_, 'a>) -> Checked<Vec<Torn>> {
        let (mut writes, mut tearing) = (Vec::new(), Tearing { loss, aim, spared: HashSet::new() });
        while let Some(torn) = self.tear(Some(&tearing), round)? {
            if writes.len() == MOST_WINDOWS {
                let why = format!("the call was still writing after {MOST_WINDOWS} writes");
                return Err(NotPassed::error(why));
            }
            tearing.spared.insert(torn.point.clone());
            writes.push(torn);
        }
        if writes.is_empty() {
            return Err(NotPassed::error("the proxy saw no write to cut the connection at"));
        }
        Ok(writes)
    }

    /// Loses those of these writes that are aimed at in another way.
    fn tear_again(
        &mut self,
        writes: &[Torn],
        aim: Aim,
        loss: Loss,
        round: Round<'_, 'a>,
    ) -> Checked {
        let (wanted, others): (Vec<_>, Vec<_>) =
            writes.iter().partition(|it| it.commits || aim == Aim::Writes);
        let spared = others.iter().map(|it| it.point.clone()).collect();
        let mut tearing = Tearing { loss, aim: Aim::Writes, spared };
        for played in 0..2 * MOST_WINDOWS {
            if wanted.iter().all(|it| tearing.spared.contains(&it.point)) {
                return Ok(());
            }
            match self.tear(Some(&tearing), round)? {
                Some(torn) => drop(tearing.spared.insert(torn.point)),
                // What is left was a background thread's, which need not come again.
                None if played > 0 => return Ok(()),
                None => break,
            }
        }
        Err(NotPassed::error("the call's writes did not come again, so no connection was cut"))
    }

    /// Makes a call through the wire. Torn, it may end in any way; untorn, it has to run. A write that
    /// is late stays so until a step waits for it, or the round has it delivered.
    pub fn call_torn(&mut self, plan: &TearPlan, attempt: Attempt) -> Checked {
        let step = self.with_terms(attempt.on(Worker::SECOND));
        plan.tearing.into_iter().try_for_each(|it| self.sandbox.arm_wire(it, &step))?;
        let ended = self.perform(step).map(|it| (it.ran(), it.to_string()));
        let torn = self.sandbox.disarm_wire();
        let (has_run, observed) = ended?;
        torn?.into_iter().for_each(|it| drop(plan.torn.set(it)));
        if !has_run && plan.tearing.is_none() {
            return Err(NotPassed::broken("untorn, the call runs", observed));
        }
        Ok(())
    }
}
