//! What a request to the remote is: an effect of which step, a replay, or neither.

use std::collections::BTreeSet;
use std::time::Instant;

use ctrlrun_model::internal::protocol::Hook;
use ctrlrun_model::internal::{Arrival, Event, StepId};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{KEY_LENGTH, Recorder, Rerun};
use crate::gate::Placeholder;
use crate::gate::remote::{Answer, Caller, Received, amount};
use crate::gate::sandbox::moves::{Act, arguments};
use crate::gate::template::Values;

impl Recorder {
    fn keys_in(&self, received: &Received) -> Vec<String> {
        let in_part = |part: &String| {
            let words = (0..part.len()).filter_map(|at| part.get(at..at + KEY_LENGTH));
            let words = words
                .filter(|word| word.starts_with(&self.prefix) && self.keys.contains_key(*word));
            words.map(String::from).collect::<BTreeSet<_>>()
        };
        received
            .parts()
            .iter()
            .map(in_part)
            .find(|keys| !keys.is_empty())
            .into_iter()
            .flatten()
            .collect()
    }

    pub(super) fn take_request(&mut self, received: Received, caller: Caller) {
        let keys = self.keys_in(&received);
        let is_question = received.method.is_safe() && !self.acts_on_get;
        if keys.is_empty() || is_question {
            let is_known = keys.iter().all(|key| self.effects_under(key) > 0);
            let reply = self.reply(keys.first().map_or("", String::as_str), 0.into());
            let _ = caller.send(if is_known { reply } else { Answer::NotFound });
            self.keyless.extend(keys.is_empty().then(|| received.route()));
            self.ignored = Some((received, !keys.is_empty()));
            return;
        }
        let token = self.gate.remote.dedupes.as_ref().and_then(|name| received.headers.get(name));
        let is_replay = token.is_some_and(|token| !self.deduplicated.insert(token.clone()));
        // A request that names several keys is a batch, and acts for each.
        let mut caller = Some(caller);
        for key in keys {
            self.take_action(&key, &received, is_replay, caller.take());
        }
    }

    fn take_action(
        &mut self,
        key: &str,
        received: &Received,
        is_replay: bool,
        caller: Option<Caller>,
    ) {
        let steps = self.keys[key].1.iter().map(|id| (*id, &self.sent[id]));
        let amounts: Vec<_> = steps
            .clone()
            .flat_map(|(_, it)| [it.step.action.amount, it.step.permitted().amount])
            .collect();
        let text = format!("{} {}", received.body, received.path).to_lowercase().replace(key, " ");
        let amount = amount(&text, &self.gate.amount_names(), &amounts)
            .filter(|_| self.gate.uses(Placeholder::Amount));
        // The remote cannot see which step a request is for, so it takes the likeliest. That decides
        // how the timeline reads; two effects are two whichever step they are put down to.
        let likeliest = steps.filter(|(_, it)| it.may_run).max_by_key(|(id, it)| {
            let permitted = it.step.permitted();
            let fits =
                permitted.key == key && amount.as_ref().is_none_or(|it| *it == permitted.amount);
            let is_under_way = it.response.is_none() && !it.is_held && !it.is_at_remote();
            (fits, !matches!(it.step.act, Act::Ask), is_under_way, it.effects.is_empty(), *id)
        });
        let Some((id, sent)) = likeliest else { return };
        let said = amount.clone().unwrap_or(sent.step.permitted().amount.into());
        let mishap = sent.step.mishap.filter(|_| !is_replay);
        let answer = mishap.map_or_else(|| self.reply(key, said.clone()), Answer::Fails);
        if is_replay {
            self.record(id, Event::Deduplicated(id));
            return caller.into_iter().zip([answer]).for_each(|(to, it)| drop(to.send(it)));
        }
        let (at, arguments) = (Timestamp::now(), Some(Value::Object(arguments(key, said))));
        let (history, (ended, worker, has_short_lease)) = (self.sent[&id].history, self.last_start);
        if history < ended && !self.reruns.contains_key(&history) {
            self.reruns.insert(
                history,
                Rerun { events: self.histories[history].events.len(), has_short_lease },
            );
            self.record(id, Event::Restarted(worker));
        }
        self.record(id, Event::Received(received.words()));
        self.record(id, Event::Arrived(Arrival { step: id, at, arguments, tokens: Vec::new() }));
        let sent = self.step(id);
        sent.shows_amount = amount.is_some();
        sent.effects.push((Instant::now(), received.clone()));
        sent.paused.push((caller.unwrap_or_else(|| tokio::sync::oneshot::channel().0), answer));
        if sent.step.pauses {
            self.record(id, Event::Paused(id, Hook::Execute));
        } else {
            self.answer(id);
        }
    }

    fn reply(&self, key: &str, amount: Value) -> Answer {
        let usual = json!({"id": key, "ok": true, "status": "succeeded"});
        let values =
            Values::default().with(Placeholder::Key, key).with(Placeholder::Amount, amount);
        Answer::Succeeds(self.gate.remote.reply.as_ref().map_or(usual, |reply| reply.fill(&values)))
    }

    /// Has the remote answer the step's requests, now and from now on.
    pub fn answer(&mut self, id: StepId) {
        const MOST_MISHAPS: usize = 3;
        let sent = self.step(id);
        sent.step.pauses = false;
        // A gate that sends until it succeeds has shown that by now.
        if sent.effects.len() >= MOST_MISHAPS {
            sent.step.mishap = None;
        }
        for (caller, answer) in std::mem::take(&mut sent.paused) {
            if matches!(answer, Answer::Fails(_)) {
                self.last_mishap = Some(Instant::now());
            }
            let _ = caller.send(answer);
            self.record(id, Event::RemoteAnswered(id));
        }
    }
}
