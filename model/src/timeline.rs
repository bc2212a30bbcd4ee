//! A history in words, a line for each thing that somebody did.

use std::collections::HashMap;

use ctrlrun_reports::Step as Line;
use serde_json::json;

use crate::history::{Arrival, Change, Event, History, IssuerEvent, Loss, Release, Tear};
use crate::protocol::{
    Answer, AnswerEntry, Call, Entry, Hook, Identity, Instruction, Kind, Observation, Op, Reply,
    Seen, Who,
};
use crate::step::{Does, Step, StepId};

/// What happened on the store of the step `about`, or else on the last store. Of earlier stores it
/// keeps the configuration alone, which still holds: the rest would obscure a counterexample.
pub fn timeline(history: &History, about: Option<StepId>) -> Vec<Line> {
    let events =
        &history.events[..about.map_or(history.events.len(), |id| history.end_of_store(id))];
    let start = events.iter().rposition(|event| matches!(event, Event::StoreEmptied)).unwrap_or(0);
    let earlier = events[..start].iter().filter(|event| matches!(event, Event::Configured(_)));

    let mut lines: Vec<Line> = Vec::new();
    let mut asked: HashMap<StepId, (usize, &Step)> = HashMap::new();
    for event in earlier.chain(&events[start..]) {
        let of = |id| asked.get(id).copied();
        let (lane, what) = match event {
            Event::Asked(it) => {
                asked.insert(it.id, (lines.len(), &it.step));
                let outer = it.step.inside.and_then(|id| asked.get(&id));
                let place = outer.map(|(_, outer)| inside(outer)).unwrap_or_default();
                (it.step.worker.to_string(), place + &request(&it.step))
            }
            Event::Replied(id, reply) => {
                of(id).into_iter().for_each(|(line, _)| lines[line].outcome = describe(reply));
                continue;
            }
            Event::Arrived(arrival) => {
                let Some((line, step)) = of(&arrival.step) else { continue };
                ("remote".into(), arrived(arrival, step, !lines[line].outcome.is_empty()))
            }
            Event::Issuer(event) => ("issuer".into(), issuer(event)),
            Event::Anchoring(what) => ("provider".into(), what.clone()),
            other => {
                let worker = |id: &_| asked.get(id).map(|(_, step)| step.worker.to_string());
                let Some(what) = grader(other, worker) else { continue };
                ("grader".into(), what)
            }
        };
        lines.push(Line { lane, what, outcome: String::new() });
    }
    lines
}

/// A reply in a few words.
pub fn describe(reply: &Reply) -> String {
    let Err(problem) = reply else { return "ok".into() };
    match (&problem.reason, problem.kind) {
        (Some(reason), kind) => format!("{kind} ({reason})"),
        (None, Kind::Fault | Kind::InvalidArgument | Kind::ExecutorError) => {
            format!("{}: {:.200}", problem.kind, problem.message)
        }
        (None, kind) => kind.to_string(),
    }
}

fn inside(outer: &Step) -> String {
    let name = outer.call().map_or("the resumed call".into(), |call| {
        format!("{} {}", call.action, json!(call.arguments.values))
    });
    format!("inside the executor of {name}, ")
}

fn request(step: &Step) -> String {
    match &step.op {
        Op::Call(it) => call(it, step),
        Op::Resume { continuation } => format!("resumes {continuation}"),
        Op::Answer(it) => answer(it),
        Op::Resolve { effect_key, to, attempt: Some(attempt), .. } => {
            format!("resolves attempt {attempt} of {effect_key} as {}", json!(to))
        }
        Op::Resolve { effect_key, to, .. } => format!("resolves {effect_key} as {}", json!(to)),
        Op::Delegate { parent, grant, by } => format!("delegates from {parent}, as {by}: {grant}"),
        Op::Revoke { delegation, .. } => format!("revokes {delegation}"),
        Op::Propose { candidate, approval, .. } => {
            let file = candidate.policy.file_name().unwrap_or_default().display();
            format!("proposes {file}, presenting {}", json!(approval))
        }
        Op::Token { effect_key: Some(key), attempt } => {
            format!("derives the token of {key}, attempt {}", json!(attempt))
        }
        Op::Token { .. } if step.inside.is_some() => "asks for the token".into(),
        Op::Token { .. } => "asks for the token outside an executor".into(),
        Op::CheckChain {} => "checks the chain".into(),
        Op::Hello { .. } => "shakes hands".into(),
        Op::Open(_) => "opens the store".into(),
        Op::Read {} => "reads its records".into(),
        Op::Ping {} => "pings the remote".into(),
        Op::Hop { parent, grant, by, .. } => format!("makes a hop from {parent}, as {by}: {grant}"),
        Op::Observe(Observation { upstream, action, seen }) => {
            let part = action.as_ref().map_or("certificate".into(), |it| format!("tool for {it}"));
            let seen = match seen {
                Seen::Certificate(der) => format!("the bytes {der:.24}…"),
                Seen::Entry(entry) => entry.to_string(),
                Seen::Digest(digest) => digest.clone(),
            };
            format!("sees as the {part} of {upstream}: {seen}")
        }
        Op::Anchor {} => "anchors the head".into(),
        Op::CheckAnchors {} => "checks the anchors".into(),
        Op::Prune { through, older_than_seconds } => {
            format!("prunes through {through}, with a window of {older_than_seconds} s")
        }
        Op::PlaceHold { hold_id, from_seq, to_seq, .. } => {
            let end = to_seq.map_or("on".into(), |seq| format!("to {seq}"));
            format!("places the hold {hold_id}, from {from_seq} {end}")
        }
        Op::ReleaseHold { hold_id, .. } => format!("releases the hold {hold_id}"),
    }
}

fn call(call: &Call, step: &Step) -> String {
    let arguments = serde_json::to_string(&call.arguments).unwrap_or_default();
    let caller = call.principal.as_ref().map_or("nobody".into(), Who::to_string);
    let mut words = format!("calls {} {arguments} as {caller}", call.action);
    match call.entry {
        Entry::Protect => {}
        Entry::Wait => words += ", waiting for approval",
        Entry::Execute => {
            let (resource, key) = (json!(call.resource), json!(call.effect_key));
            words += &format!(", through execute on resource {resource} under key {key}");
        }
    }
    for (what, value) in
        [("for task", &call.task), ("under the hop", &call.hop), ("presenting", &call.approval)]
    {
        words.extend(value.iter().map(|value| format!(", {what} {value}")));
    }
    for (hook, instruction) in &step.providers {
        words += &format!("; {} {}", format!("{hook:?}").to_lowercase(), provides(instruction));
    }
    words
}

fn provides(instruction: &Instruction) -> String {
    match instruction {
        Instruction::Return(answer) => format!("answers {answer}"),
        _ => "raises".into(),
    }
}

fn answer(answer: &Answer) -> String {
    let verb = if answer.grant { "grants" } else { "denies" };
    let proof = answer.verified.as_ref().map_or("unverified".into(), |who| {
        format!("verified as {who} with claims {}", json!(who.claims))
    });
    let place = if answer.entry == AnswerEntry::Console { " at the console" } else { "" };
    format!("{verb} {}{place}, signed {:?}, {proof}", answer.approval, answer.name)
}

fn arrived(arrival: &Arrival, step: &Step, has_replied: bool) -> String {
    let late = if has_replied { " after its reply" } else { "" };
    let asked = step.call().map(|call| &call.arguments.values);
    let other = arrival.arguments.as_ref().filter(|got| got.as_object() != asked);
    let with = other.map(|got| format!(" with {got}")).unwrap_or_default();
    let does = match &step.remote {
        Does::Succeeds => "acts".into(),
        Does::Returns(value) => format!("acts, answering {value}"),
        Does::Declines => "declines, so the executor raises NotExecuted".into(),
        Does::ActsThenHangsUp => "acts, then hangs up".into(),
        Does::Raises(failure) => format!("acts, but the executor raises {failure:?}"),
        Does::Fails(mishap) => mishap.words().into(),
        Does::Suspends(_) => "has the executor suspend".into(),
        Does::Redirects(steps) => {
            let ways: Vec<_> = steps.iter().map(|step| step.via).collect();
            format!("has the executor send HTTP requests: {ways:?}")
        }
    };
    format!("is called by {}{late}{with}, and {does}", step.worker)
}

/// None for an event that needs no line.
fn grader(event: &Event, worker: impl Fn(&StepId) -> Option<String>) -> Option<String> {
    Some(match event {
        Event::LeftWaiting(id) => format!("leaves {} waiting, and starts another", worker(id)?),
        Event::ProviderChanged(id, hook, now) => {
            let hook = format!("{hook:?}").to_lowercase();
            format!("changes the {hook} provider of {}, which now {}", worker(id)?, provides(now))
        }
        Event::Paused(id, Hook::Execute) => format!("keeps {} at the remote", worker(id)?),
        Event::Paused(id, Hook::AnchorMake) => format!("keeps {} at the provider", worker(id)?),
        Event::Paused(id, hook) => {
            format!("keeps {} at its {} hook", worker(id)?, format!("{hook:?}").to_lowercase())
        }
        Event::Held(id, window) => format!("holds {} before its store write {window}", worker(id)?),
        Event::Released(id, Release::AsPlanned) => format!("lets {} go on", worker(id)?),
        Event::Released(id, Release::BlockedRival) => {
            format!("sees the rival wait for a lock of {}, and lets that go on first", worker(id)?)
        }
        Event::TearPlanned(Tear { write, loss }) => match loss {
            Loss::Request => format!("will drop write {write}, and the connection"),
            Loss::Reply => format!("will drop the reply to write {write}, and the connection"),
            Loss::Late => format!("will keep write {write} back, and drop the connection"),
            Loss::Refused => format!("will have the store refuse write {write}"),
        },
        Event::Struck(worker, statement) => format!("did that to {worker} at: {statement}"),
        Event::DeliveredLate(worker) => format!("delivers the write of {worker} that it kept back"),
        Event::Severed(worker) => format!("ends every connection of {worker} to the store"),
        Event::Killed(worker) => format!("kills {worker} with SIGKILL"),
        Event::ClockSet(now) => format!("sets the clock to {now}"),
        Event::Waited(time) => format!("waits {time:#}"),
        Event::Configured(it) => return change(it),
        Event::StoreEdited(edit) => format!("edits the store: {edit}"),
        Event::WritesRefused(table) => format!("makes every write to {table} fail"),
        Event::OthersCalled(calls) => format!("has {calls} other calls made, which are not shown"),
        Event::WritesAccepted => "lets writes through again".into(),
        _ => return None,
    })
}

fn change(change: &Change) -> Option<String> {
    Some(match change {
        Change::Restart => "has new kernels built".into(),
        Change::Policy { difference, .. } => format!("installs a policy in which {difference}"),
        Change::Environment(name) => format!("moves to the environment {}", json!(name)),
        Change::Identity(Identity::Remote) => "gives kernels an identity provider".into(),
        Change::Identity(Identity::Jwt(_)) => "has kernels verify bearer tokens".into(),
        Change::VerifiesApprovers(true) => "has kernels verify approvers".into(),
        Change::VerifiesApprovers(false) => "has kernels verify no approver".into(),
        Change::RequiresApprovedPolicy(true) => "requires an approved policy".into(),
        Change::RequiresApprovedPolicy(false) => "requires no approved policy".into(),
        Change::Lease(lease) => format!("sets the lease to {lease:#}"),
        Change::RealClock(shift) => format!("sets the clock of new kernels {shift:#} from its own"),
        Change::Upstream(Some(name)) => format!("names the upstream of kernels {name}"),
        Change::Upstream(None) => "gives kernels no upstream".into(),
        Change::Wired => return None,
    })
}

fn issuer(event: &IssuerEvent) -> String {
    match event {
        IssuerEvent::Signed { claims } => format!("signs a token with {claims}"),
        IssuerEvent::Published { line } => format!("publishes {line}"),
        IssuerEvent::EmptiedFeed => "empties the feed".into(),
        IssuerEvent::RemovedFeed => "removes the feed".into(),
    }
}
