//! What arrives too late: a success, a suspension, a resolution or a hook's answer.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use ctrlrun_kernel::store::{Filter, LedgerRow, ReceiptRow};
use ctrlrun_kernel::*;

use super::{Backend, builder, call, gate, run, spend, state};

const PAST_THE_LEASE: Duration = Duration::from_secs(301);
const PAST_THE_WINDOW: Duration = Duration::from_secs(3601);
const KEY: &str = "k";

type Ending = Result<(), BoxError>;

/// Two gates on one store and one clock.
#[derive(Clone)]
struct Rig {
    gate: Gate,
    other: Gate,
    clock: Arc<ManualClock>,
}

fn on_each_store(story: impl Fn(&Rig)) {
    for backend in [Some(Backend::sqlite()), Backend::postgres()].into_iter().flatten() {
        let store = backend.store();
        let (gate, clock) = gate(store.clone());
        story(&Rig { gate, other: builder(store).clock(clock.clone()).build().unwrap(), clock });
    }
}

/// A call whose executor has started and waits to be told how to end.
struct Held(mpsc::Sender<Ending>, JoinHandle<Result<(), Error>>);

impl Held {
    fn end(self, ending: Ending) -> Error {
        self.0.send(ending).unwrap();
        self.1.join().unwrap().unwrap_err()
    }

    fn succeed(self) -> Option<Reason> {
        self.end(Ok(())).reason()
    }
}

fn declined() -> Ending {
    Err(NotExecuted::new("declined").into())
}

fn timed_out() -> Ending {
    Err("timeout".into())
}

fn suspended(continuation: &str) -> Ending {
    Err(Suspended::new(continuation).into())
}

impl Rig {
    fn hold(&self, call: Call) -> Held {
        let (gate, (started, has_started), (end, ending)) =
            (self.gate.clone(), mpsc::channel(), mpsc::channel());
        let executor = move |_: &_| {
            started.send(()).unwrap();
            ending.recv().unwrap()
        };
        let thread = std::thread::spawn(move || gate.call_blocking(call, executor).map(drop));
        has_started.recv().unwrap();
        Held(end, thread)
    }

    /// An attempt that costs `amount`, whose lease has been found lapsed.
    fn lapsed(&self, amount: u32) -> Held {
        let held = self.hold(spend(amount, KEY));
        self.clock.advance(PAST_THE_LEASE);
        assert_eq!(block_on(self.gate.reserve(KEY)).unwrap_err().reason(), Some(Reason::Ambiguous));
        held
    }

    fn written_off(&self, amount: u32) -> Held {
        let held = self.lapsed(amount);
        self.resolve(Resolution::Failed);
        held
    }

    fn resolve(&self, to: Resolution) {
        block_on(self.gate.operator().resolve(KEY, to, "ops")).unwrap();
    }

    fn attempt(&self, amount: u32, ending: Ending) {
        let _ = self.gate.call_blocking(spend(amount, KEY), |_| ending);
    }

    fn ledger(&self) -> Vec<LedgerRow> {
        let of_key = Filter { effect_key: Some(KEY.into()), ..Filter::default() };
        self.gate.records().all(&of_key).unwrap()
    }

    /// The key's state, and the attempts whose charges count.
    #[track_caller]
    fn shows(&self, expected: &str, charged: &[u32]) {
        let held = self.ledger().into_iter().filter(|row| row.released_at.is_none());
        let held: Vec<_> = held.map(|row| row.attempt).collect();
        assert_eq!((state(&self.gate, KEY), &held[..]), (expected, charged));
    }

    fn error(&self) -> String {
        self.gate.records().effect(KEY).unwrap().unwrap().error.unwrap()
    }

    /// The call was told that its outcome is unknown, and its last event and receipt say so.
    #[track_caller]
    fn ended_ambiguous(&self, error: Error, why: &str) {
        assert!(matches!(error, Error::Ambiguous(_)), "{error:?}");
        assert!(error.to_string().contains(why), "{error}");
        let (records, all) = (self.gate.records(), Filter::default());
        let event = records.all::<Event>(&all).unwrap().pop().unwrap();
        let receipt = records.all::<ReceiptRow>(&all).unwrap().pop().unwrap().document().unwrap();
        assert_eq!(event.kind, EventKind::ExecutionAmbiguous);
        assert_eq!(event.action_id.as_deref(), receipt["action_id"].as_str());
        assert_eq!(receipt["result"], "ambiguous");
        assert!(receipt["error"].as_str().unwrap().contains(why), "{receipt}");
    }
}

#[test]
fn a_success_closes_a_key_that_later_attempts_left_open() {
    on_each_store(|rig| {
        let first = rig.written_off(4);
        rig.attempt(1, declined());
        rig.attempt(1, timed_out());
        rig.resolve(Resolution::Failed);
        assert_eq!(first.succeed(), Some(Reason::Ambiguous));
        rig.shows("ambiguous", &[1]);
        assert_eq!(run(&rig.other, spend(1, KEY)).unwrap_err().reason(), Some(Reason::Ambiguous));

        let before = rig.ledger();
        rig.clock.advance(PAST_THE_LEASE);
        rig.resolve(Resolution::Failed);
        rig.shows("failed", &[]);
        assert_eq!(rig.ledger()[1..], before[1..], "a release keeps its time");
        run(&rig.other, spend(10, KEY)).unwrap();
    });
}

#[test]
fn a_success_takes_the_key_from_a_running_attempt_whatever_that_then_says() {
    for ending in [declined, timed_out, || Ok(()), || suspended("c")] {
        on_each_store(|rig| {
            let (first, second) = (rig.written_off(4), rig.hold(spend(1, KEY)));
            assert_eq!(first.succeed(), Some(Reason::Ambiguous));
            let kind = second.end(ending()).kind();
            assert!(matches!(kind, ErrorKind::AmbiguousEffect | ErrorKind::Executor), "{kind}");
            rig.shows("ambiguous", &[1, 2]);
            assert!(rig.error().contains("success was reported late by attempt 1"));
            rig.resolve(Resolution::Failed);
            rig.shows("failed", &[]);
        });
    }
}

#[test]
fn a_success_keeps_a_suspended_attempt_from_resuming() {
    on_each_store(|rig| {
        let first = rig.written_off(4);
        rig.attempt(1, suspended("c"));
        assert_eq!(first.succeed(), Some(Reason::Ambiguous));
        let resumed = block_on(rig.other.resume("c", |_| async { declined() }));
        assert_eq!(resumed.unwrap_err().reason(), Some(Reason::Ambiguous));
        rig.shows("ambiguous", &[1, 2]);
    });
}

#[test]
fn each_success_is_charged_once_and_a_commit_stands() {
    on_each_store(|rig| {
        let (first, second) = (rig.written_off(4), rig.written_off(2));
        assert_eq!(first.succeed(), Some(Reason::Ambiguous));
        rig.resolve(Resolution::Committed);
        rig.shows("committed", &[1]);
        assert_eq!(second.succeed(), Some(Reason::Committed));
        rig.shows("committed", &[1, 2]);
    });
}

#[test]
fn a_success_on_an_ambiguous_key_is_shown_to_whoever_resolves_it() {
    on_each_store(|rig| {
        assert_eq!(rig.lapsed(4).succeed(), Some(Reason::Ambiguous));
        rig.shows("ambiguous", &[1]);
        assert!(rig.error().starts_with("success was reported late by attempt 1"));
        rig.resolve(Resolution::Failed);
        rig.shows("failed", &[]);
    });
}

#[test]
fn only_a_success_overrules_a_resolution() {
    for ending in [declined, timed_out, || suspended("c")] {
        on_each_store(|rig| {
            let first = rig.written_off(4);
            rig.attempt(1, declined());
            first.end(ending());
            rig.shows("failed", &[]);
        });
    }
}

#[test]
fn a_restored_charge_counts_for_a_gate_that_summed_the_budget_without_it() {
    let (soon, after_the_window) = (Duration::ZERO, PAST_THE_WINDOW);
    for (second, wait, room) in [
        (declined as fn() -> Ending, soon, 1),
        (declined, after_the_window, 1),
        (timed_out, after_the_window, 1),
        (|| Ok(()), soon, 1),
        // The key is settled, so the charge has aged out.
        (|| Ok(()), after_the_window, 9),
    ] {
        on_each_store(|rig| {
            let first = rig.written_off(8);
            rig.attempt(0, second());
            rig.clock.advance(wait);
            run(&rig.other, spend(1, "meanwhile")).unwrap();
            first.succeed();
            let over = run(&rig.other, spend(room + 1, "over")).unwrap_err();
            assert_eq!(over.reason(), Some(Reason::BudgetExhausted));
            run(&rig.other, spend(room, "fits")).unwrap();
        });
    }
}

#[test]
fn a_hook_cannot_reopen_a_key_with_an_answer_from_before_a_success() {
    for is_written_off in [false, true] {
        on_each_store(|rig| {
            let (first, seen) = (std::sync::Mutex::new(Some(rig.lapsed(4))), rig.clone());
            let stale = move |_| {
                if is_written_off {
                    seen.resolve(Resolution::Failed);
                }
                first.lock().unwrap().take().unwrap().succeed();
                async { Ok(Finding::NotExecuted) }
            };
            let retry = run(&rig.other, spend(1, KEY).reconcile(stale));
            assert_eq!(retry.unwrap_err().reason(), Some(Reason::Ambiguous));
            rig.shows("ambiguous", &[1]);
            run(&rig.other, spend(1, KEY).reconcile(|_| async { Ok(Finding::NotExecuted) }))
                .unwrap();
            rig.shows("committed", &[2]);
        });
    }
}

#[test]
fn a_hook_s_answer_does_not_reach_the_next_attempt() {
    for (finding, is_eager) in
        [(Finding::NotExecuted, false), (Finding::Committed, false), (Finding::NotExecuted, true)]
    {
        on_each_store(|rig| {
            let seen = rig.clone();
            let asking = spend(1, KEY).reconcile(move |_| {
                seen.resolve(Resolution::Failed);
                seen.attempt(1, timed_out());
                async move { Ok(finding) }
            });
            if !is_eager {
                rig.attempt(1, timed_out());
            }
            let asking = if is_eager { asking.reconcile_eagerly() } else { asking };
            rig.other.call_blocking(asking, |_| timed_out()).unwrap_err();
            rig.shows("ambiguous", &[2]);
        });
    }
}

#[test]
fn a_suspension_without_authority_ends_ambiguous() {
    on_each_store(|rig| {
        let soon = || rig.clock.now() + Duration::from_secs(1);
        let delegate = |agent: &str| {
            let grant = format!(
                "{{subject: {{agent: {agent}}}, actions: [pay], expires_at: '{}'}}",
                soon()
            );
            let (grant, by) = (Grant::from_yaml(&grant).unwrap(), Principal::new("bot"));
            block_on(rig.other.delegate("free", &grant, &by)).unwrap().id
        };
        let refused = |who: Principal, why: &str, meanwhile: &dyn Fn()| {
            let held = rig.hold(call("pay", why).principal(who));
            meanwhile();
            rig.ended_ambiguous(held.end(suspended("c")), why);
            assert_eq!(state(&rig.gate, why), "ambiguous");
        };
        let expire = || rig.clock.advance(Duration::from_secs(2));

        let id = delegate("kid");
        let revoke = || assert!(block_on(rig.other.revoke(&id, "ops")).unwrap());
        refused(Principal::new("kid"), "authority_revoked", &revoke);
        delegate("temp");
        refused(Principal::new("temp"), "authority_expired", &expire);
        let mut mortal = Principal::new("bot");
        mortal.expires_at = Some(soon());
        refused(mortal, "principal_expired", &expire);
    });
}

#[test]
fn a_suspension_without_its_key_or_a_usable_continuation_ends_ambiguous() {
    on_each_store(|rig| {
        rig.hold(call("pay", "paused")).end(suspended("taken"));
        for (continuation, why) in [("taken", "same continuation"), ("é", "ASCII"), ("", "empty")]
        {
            rig.ended_ambiguous(rig.hold(call("pay", why)).end(suspended(continuation)), why);
            assert_eq!(state(&rig.gate, why), "ambiguous");
        }
        block_on(rig.gate.resume("taken", |_| async { Ok(()) })).unwrap();

        let unnoticed = rig.hold(spend(1, KEY));
        rig.clock.advance(PAST_THE_LEASE);
        rig.ended_ambiguous(unnoticed.end(suspended("c")), "no longer holds");
        rig.shows("ambiguous", &[1]);
        rig.resolve(Resolution::Failed);

        let replaced = rig.written_off(1);
        rig.attempt(1, Ok(()));
        rig.ended_ambiguous(replaced.end(suspended("c")), "already been committed");
        rig.shows("committed", &[3]);
    });
}

#[test]
fn a_resolution_speaks_for_the_attempt_that_it_names() {
    on_each_store(|rig| {
        let resolve =
            |attempt, to| block_on(rig.other.operator().resolve_attempt(KEY, attempt, to, "ops"));
        rig.attempt(1, timed_out());
        resolve(1, Resolution::Failed).unwrap();
        rig.attempt(1, timed_out());
        let events = || rig.gate.records().all::<Event>(&Filter::default()).unwrap();
        let before = events();
        for (attempt, to) in
            [(1, Resolution::Failed), (1, Resolution::Committed), (3, Resolution::Failed)]
        {
            let refused = resolve(attempt, to).unwrap_err();
            assert_eq!(refused.kind(), ErrorKind::InvalidArgument);
            assert!(refused.to_string().contains(&format!("at attempt 2, not {attempt}")));
        }
        rig.shows("ambiguous", &[2]);
        assert_eq!(events(), before);
        resolve(2, Resolution::Committed).unwrap();
        rig.shows("committed", &[2]);
    });
}

#[test]
fn released_charges_may_add_up_past_the_largest_integer() {
    let policy = super::POLICY.replace("limit: 10", &format!("limit: {}", i64::MAX));
    for backend in [Some(Backend::sqlite()), Backend::postgres()].into_iter().flatten() {
        let gate = Gate::builder(Policy::from_yaml(&policy).unwrap(), backend.store());
        let gate = gate.environment("production").build().unwrap();
        for _ in 0..5 {
            let most = Call::new("pay", serde_json::json!({"amount": i64::MAX - 1}));
            let most = most.principal(Principal::new("spender")).effect_key(KEY);
            let error = gate.call_blocking(most, |_| declined()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NotExecuted, "{error}");
        }
    }
}
