//! Outcomes that the store has not taken, and the thread that keeps offering them.
//!
//! The thread exists only while there are some. It outlives its gate if it has to.

use std::mem::take;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rand::seq::SliceRandom;

use super::batch::{BatchWriter, Failure};
use super::{CAPACITY, Duty, Request};
use crate::mutex::lock;
use crate::store::StoreError;

/// The first and the longest pause between tries, while the store is away.
const ABSENCE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));

/// The same for a store that answers and says no, which takes a person to mend.
const REFUSAL: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

pub struct Backlog {
    writer: Mutex<BatchWriter>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// They failed beside other requests, and their callers still wait.
    untold: Vec<Request>,
    told: Vec<Request>,
    /// How many are in neither list for the moment.
    in_hand: usize,
    /// Whether the thread runs.
    is_served: bool,
    is_hurried: bool,
    /// How many rounds of tries have begun, and how many have ended.
    rounds: (u64, u64),
}

impl Backlog {
    pub fn new(writer: BatchWriter) -> Self {
        Self { writer: Mutex::new(writer), state: Mutex::default(), changed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn len(&self) -> usize {
        let state = self.state();
        state.untold.len() + state.told.len() + state.in_hand
    }

    /// Tells each caller of its failure, and keeps the requests that are owed another try.
    pub(super) fn take_over(self: &Arc<Self>, failures: Vec<Failure>) {
        let may_be_anothers = |it: &Failure| {
            let is_ours = !matches!(it.request.duty, Duty::Ask);
            is_ours && it.had_company && matches!(it.error, StoreError::Unavailable(_))
        };
        let (untold, failures): (Vec<_>, Vec<_>) = failures.into_iter().partition(may_be_anothers);
        // Counted before any caller can look.
        let count = failures.iter().filter(|it| is_owed(&it.request)).count();
        self.state().in_hand += count;
        let told = tell(failures);

        let mut state = self.state();
        state.in_hand -= count;
        state.told.extend(told);
        state.untold.extend(untold.into_iter().map(|it| it.request));
        if state.untold.is_empty() && state.told.is_empty() {
            return;
        }
        self.changed.notify_all();
        if !state.is_served {
            let backlog = self.clone();
            // If no thread can be had, the next batch tries again.
            let thread = super::new_thread().spawn(move || super::as_writer(|| backlog.serve()));
            state.is_served = thread.is_ok();
        }
    }

    /// Waits until all that is here has had one more try.
    pub fn try_now(&self) {
        let mut state = self.state();
        state.is_hurried = true;
        self.changed.notify_all();
        let begun = state.rounds.0;
        drop(self.changed.wait_while(state, |it| it.is_served && it.rounds.1 <= begun));
    }

    fn serve(&self) {
        let mut writer = lock(&self.writer);
        let (mut pause, mut state) = (ABSENCE.0, self.state());
        while !(state.untold.is_empty() && state.told.is_empty()) {
            let can_wait = |it: &mut State| it.untold.is_empty() && !it.is_hurried;
            let waited = self.changed.wait_timeout_while(state, pause, can_wait);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            // Those whose callers wait go first, and apart from any that is known to be stuck.
            let groups = [take(&mut state.untold), take(&mut state.told)];
            let count: usize = groups.iter().map(Vec::len).sum();
            state.in_hand += count;
            (state.is_hurried, state.rounds.0) = (false, state.rounds.0 + 1);
            drop(state);

            let (mut left, mut is_refused) = (Vec::new(), true);
            for mut group in groups {
                while !group.is_empty() {
                    let batch = group.drain(..group.len().min(CAPACITY)).collect();
                    let failures = offer(&mut writer, batch);
                    is_refused &=
                        failures.iter().all(|it| matches!(it.error, StoreError::Rejected(_)));
                    left.extend(tell(failures));
                }
            }
            let (least, most) = if is_refused && !left.is_empty() { REFUSAL } else { ABSENCE };
            pause = (pause * 2).clamp(least, most);

            state = self.state();
            state.in_hand -= count;
            state.told.splice(..0, left);
            state.rounds.1 += 1;
            self.changed.notify_all();
        }
        state.is_served = false;
        self.changed.notify_all();
    }
}

fn is_owed(request: &Request) -> bool {
    matches!(request.duty, Duty::Settle(_))
}

/// Gives the callers their errors, and returns the outcomes among the requests.
fn tell(failures: Vec<Failure>) -> Vec<Request> {
    let tell = |Failure { mut request, error, .. }| {
        request.job.fail(&error);
        request
    };
    failures.into_iter().map(tell).filter(is_owed).collect()
}

/// Stores all of a batch that can be stored.
fn offer(writer: &mut BatchWriter, batch: Vec<Request>) -> Vec<Failure> {
    let (mut unchecked, mut due) = (Vec::<Failure>::new(), Vec::new());
    for request in batch {
        let known_failure = unchecked.last().filter(|_| !request.maybe_at.is_empty());
        match known_failure.map_or_else(|| writer.has_landed(&request), |it| Err(it.error.clone()))
        {
            Ok(true) => {}
            Ok(false) => due.push(request),
            Err(error) => unchecked.push(Failure { request, error, had_company: false }),
        }
    }
    let mut failures = writer.serve(due);
    // Where rows are locked one by one, a half may get by. If neither does, it is the whole store.
    let is_locked_out = |it: &Failure| matches!(it.error, StoreError::Unavailable(_));
    while writer.is_concurrent() && failures.len() > 1 && failures.iter().all(is_locked_out) {
        let mut first: Vec<_> = failures.into_iter().map(|it| it.request).collect();
        first.shuffle(&mut rand::rng());
        let second = first.split_off(first.len() / 2);
        let halves = [first, second].map(|half| writer.serve(half));
        let is_hopeless = halves.iter().all(|failures| !failures.is_empty());
        failures = halves.into_iter().flatten().collect();
        if is_hopeless {
            break;
        }
    }
    failures.append(&mut unchecked);
    failures
}
