//! A history as the model's operations, each with the stretch of events in which it took effect.

use std::ops::Range;

use crate::history::{Asked, Event};
use crate::machine::{Act, Ending, Operation};
use crate::protocol::{Hook, Kind, Op, Reply};
use crate::step::StepId;

/// What the grader saw of an operation.
#[derive(Clone, Copy, Debug)]
pub enum Seen<'h> {
    Ran,
    Waits,
    Reply(&'h Reply),
    /// It is a part of its step that shows nothing.
    Nothing,
    /// Its worker was killed or cut off, so it may or may not have happened.
    NoEnd,
}

pub struct Observed<'h> {
    pub operation: Operation<'h>,
    pub seen: Seen<'h>,
    /// Places among the events. The end of one that was not seen to end is past them all.
    pub during: Range<usize>,
    /// Whether it ran into a step that was held inside the store. The loser of such a race may learn
    /// of it from a failed write, and so be refused in other words.
    pub is_contested: bool,
}

/// In the order of their steps, and within a step in the order in which they happen.
pub fn of(events: &[Event]) -> Vec<Observed<'_>> {
    let holds = events.iter().enumerate().filter_map(|(at, event)| {
        let Event::Held(id, _) = event else { return None };
        Some(at..end_of(events, *id))
    });
    let holds: Vec<_> = holds.collect();
    let mut all = Vec::new();
    for (start, event) in events.iter().enumerate() {
        let Some(asked) = event.asked() else { continue };
        let end = end_of(events, asked.id);
        let is_contested = holds.iter().any(|held| held.start < end && start < held.end);
        of_step(events, start, asked, is_contested, &mut all);
    }
    all
}

/// Where the step has replied, or its worker was killed.
fn end_of(events: &[Event], id: StepId) -> usize {
    let mut worker = None;
    let ends = |event: &Event| match event {
        Event::Asked(asked) if asked.id == id => worker.replace(asked.step.worker).is_some(),
        Event::Killed(killed) => worker == Some(*killed),
        other => matches!(other, Event::Replied(step, _) if *step == id),
    };
    events.iter().position(ends).unwrap_or(events.len())
}

/// Whether a request of this step's executor arrived, or one of a call that the executor made.
fn has_sent(events: &[Event], id: StepId) -> bool {
    events.iter().any(|event| match event {
        Event::Asked(inner) => inner.step.inside == Some(id) && has_sent(events, inner.id),
        other => matches!(other, Event::RequestReceived(step) if *step == id),
    })
}

fn of_step<'h>(
    events: &'h [Event],
    start: usize,
    asked: &'h Asked,
    is_contested: bool,
    all: &mut Vec<Observed<'h>>,
) {
    let (id, end) = (asked.id, end_of(events, asked.id));
    let reply = match events.get(end) {
        Some(Event::Replied(_, reply)) => Some(reply),
        _ => None,
    };
    let is_cut =
        |reply: &&Reply| is_contested && reply.as_ref().is_err_and(|it| it.kind == Kind::Fault);
    let (ended, last) = match reply.filter(|reply| !is_cut(reply)) {
        Some(reply) => (Seen::Reply(reply), end),
        None => (Seen::NoEnd, events.len()),
    };
    // Steps are numbered as they are asked, so this tells the earlier ones from the later.
    let next_step = |at: usize| {
        let mut later = events.get(at..).unwrap_or_default().iter().filter_map(Event::asked);
        later.next().map_or(StepId(u64::MAX), |it| it.id)
    };
    let mut add = |act, seen, during| {
        all.push(Observed { operation: Operation { asked, act }, seen, during, is_contested });
    };
    let request = reply.and_then(|it| it.as_ref().err()?.approval.as_deref());
    // The operation that is under way, and since when.
    let mut open = Some(match asked.step.op {
        Op::Call(_) => (Act::Admit { request }, start),
        _ => (Act::Serve { before: next_step(last) }, start),
    });
    let latest = events[start..end].iter().filter_map(Event::asked).map(|it| it.at).max();
    let latest = latest.unwrap_or(asked.at);
    let (mut awaited, mut paused, mut has_run, mut answered) = (None, None, false, None);
    for (at, event) in events.iter().enumerate().take(end).skip(start) {
        match event {
            Event::AwaitsApproval(step, approval) if *step == id => {
                awaited = Some(approval.as_str());
                let admit = Act::Admit { request: awaited };
                open.take().into_iter().for_each(|(_, since)| add(admit, Seen::Waits, since..at));
            }
            Event::ProviderAnswered(step, Hook::Wait, _) if *step == id => {
                open = awaited.map(|approval| (Act::Wake { approval, before: next_step(at) }, at));
            }
            Event::Paused(step, Hook::Reconcile) if *step == id => paused = Some(at),
            Event::ProviderAnswered(step, Hook::Reconcile, answer) if *step == id => {
                let Some((act, since)) = open else { continue };
                let asking = since..paused.unwrap_or(at);
                // A hook that is asked about the call's own outcome comes after that is recorded.
                if has_run {
                    add(act, ended, asking.clone());
                }
                add(Act::Consult, Seen::Nothing, asking);
                answered = Some((Act::reconciling(answer), at));
                open = (!has_run).then_some((act, at));
            }
            Event::Arrived(arrival) if arrival.step == id && !has_run => {
                has_run = true;
                answered
                    .take()
                    .into_iter()
                    .for_each(|(act, since)| add(act, Seen::Nothing, since..at));
                open.take().into_iter().for_each(|(act, since)| add(act, Seen::Ran, since..at));
            }
            Event::RemoteAnswered(step) if *step == id && open.is_none() && answered.is_none() => {
                let ending = Ending::of(&asked.step.remote, has_sent(events, id));
                open = Some((Act::Settle { ending, latest }, at));
            }
            _ => {}
        }
    }
    let taken = if matches!(ended, Seen::NoEnd) { ended } else { Seen::Nothing };
    answered.into_iter().for_each(|(act, since)| add(act, taken, since..last));
    // To give up unrun when the lease has lapsed since admission comes to the same as being declined.
    let is_unrun =
        reply.is_some_and(|it| it.as_ref().is_err_and(|it| it.kind == Kind::NotExecuted));
    if is_unrun
        && !has_run
        && latest.duration_since(asked.at) > asked.lease
        && let Some((act, since)) = open
    {
        add(act, Seen::Ran, since..last);
        open = Some((Act::Settle { ending: Ending::Declined, latest }, since));
    }
    open.into_iter().for_each(|(act, since)| add(act, ended, since..last));
}
