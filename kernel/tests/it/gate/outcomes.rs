//! An outcome is stored in the end, once, and every error says whether the executor ran.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ctrlrun_kernel::store::*;
use ctrlrun_kernel::*;

use super::{Backend, builder, call, gate, run, spend, state};

#[derive(Clone, Copy)]
enum Trouble {
    Locked,
    Refuses,
    /// The commit is reported as unknown, and has or has not happened.
    Unknown {
        lands: bool,
    },
    PanicsAfterCommit,
}

/// Meets each transaction with the next of its troubles, and then with a lock while it is shut.
struct Troubled {
    inner: Arc<dyn Store>,
    troubles: Mutex<VecDeque<Trouble>>,
    is_shut: AtomicBool,
}

impl Store for Troubled {
    fn transact(&self, wanted: &Wanted, rules: &mut dyn Rules) -> Result<(), StoreError> {
        let next = self.troubles.lock().unwrap().pop_front();
        let unknown = Err(StoreError::UnknownCommit("cut off".into()));
        match next.or(self.is_shut.load(SeqCst).then_some(Trouble::Locked)) {
            None => self.inner.transact(wanted, rules),
            Some(Trouble::Locked) => Err(StoreError::Unavailable("locked".into())),
            Some(Trouble::Refuses) => Err(StoreError::Rejected("no".into())),
            Some(Trouble::Unknown { lands: false }) => unknown,
            Some(Trouble::Unknown { lands: true }) => {
                self.inner.transact(wanted, rules).and(unknown)
            }
            Some(Trouble::PanicsAfterCommit) => panic!("{:?}", self.inner.transact(wanted, rules)),
        }
    }

    fn read(&self, wanted: &Wanted) -> Result<Snapshot, StoreError> {
        self.inner.read(wanted)
    }

    fn scan(
        &self,
        table: Table,
        filter: &Filter,
        visit: &mut dyn FnMut(Row) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        self.inner.scan(table, filter, visit)
    }
}

fn troubled(backend: &Backend) -> (Gate, Arc<Troubled>) {
    let store = Arc::new(Troubled {
        inner: backend.store(),
        troubles: Mutex::default(),
        is_shut: false.into(),
    });
    (gate(store.clone()).0, store)
}

#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(300), "it never came about");
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn results(gate: &Gate) -> Vec<String> {
    let receipts = gate.records().all::<ReceiptRow>(&Filter::default()).unwrap();
    receipts.into_iter().flat_map(|row| row.result).collect()
}

#[test]
fn a_wrapped_store_cannot_be_pruned() {
    let backend = Backend::sqlite();
    let refusal = retention::Retention::new(troubled(&backend).1, Arc::new(SystemClock));
    assert!(refusal.unwrap_err().to_string().contains("only the SQLite and Postgres stores"));
}

#[test]
fn an_outcome_that_the_store_fails_to_take_is_stored_once_in_the_end() {
    use Trouble::*;
    let (lost, landed) = (Unknown { lands: false }, Unknown { lands: true });
    let series: [&[Trouble]; 6] = [
        &[Locked],
        &[Refuses],
        &[landed],
        &[PanicsAfterCommit],
        &[lost, Locked],
        &[Locked, lost, landed],
    ];
    for backend in [Some(Backend::sqlite()), Backend::postgres()].into_iter().flatten() {
        for (troubles, ending) in
            series.iter().flat_map(|it| ["committed", "failed", "ambiguous"].map(|end| (it, end)))
        {
            let (gate, store) = troubled(&backend);
            let executor = |_: &Action| {
                store.troubles.lock().unwrap().extend(*troubles);
                match ending {
                    "committed" => Ok(()),
                    "failed" => Err(NotExecuted::new("declined").into()),
                    _ => Err("timed out".into()),
                }
            };
            let error = gate.call_blocking(spend(10, "k"), executor).unwrap_err();
            assert!(error.executor_ran() && error.to_string().contains("the executor ran"));
            assert!(
                matches!(error, Error::Store(StoreError::OutcomeNotStored { outcome, .. }) if outcome.as_str() == ending)
            );
            until(|| gate.unstored_outcomes() == 0);
            assert_eq!((state(&gate, "k"), results(&gate)), (ending, vec![ending.to_owned()]));
            assert_eq!(run(&gate, spend(1, "next")).is_ok(), ending == "failed");
        }
    }
}

#[test]
fn the_same_trouble_before_the_executor_says_that_nothing_ran() {
    let backend = Backend::sqlite();
    let (gate, store) = troubled(&backend);
    store.is_shut.store(true, SeqCst);
    let error = gate.call_blocking::<()>(call("pay", "k"), |_| unreachable!()).unwrap_err();
    assert!(!error.executor_ran() && matches!(error, Error::Store(StoreError::Unavailable(_))));
    assert_eq!(gate.unstored_outcomes(), 0);
}

#[test]
fn an_outcome_outlives_its_gate() {
    let backend = Backend::sqlite();
    let (gate, store) = troubled(&backend);
    let shut = |_: &Action| {
        store.is_shut.store(true, SeqCst);
        Ok(())
    };
    gate.call_blocking(call("pay", "k"), shut).unwrap_err();
    assert_eq!(gate.unstored_outcomes(), 1);
    drop(gate);
    store.is_shut.store(false, SeqCst);
    let (other, _) = super::gate(store.inner.clone());
    until(|| state(&other, "k") == "committed");
}

#[test]
fn a_suspension_that_is_not_stored_ends_ambiguous() {
    let landed = Trouble::Unknown { lands: true };
    for (trouble, continuation) in
        [(Trouble::Locked, "later"), (landed, "later"), (landed, "not\nvalid")]
    {
        let backend = Backend::sqlite();
        let (gate, store) = troubled(&backend);
        let suspend = |_: &Action| {
            store.troubles.lock().unwrap().push_back(trouble);
            Err(Suspended::new(continuation).into())
        };
        assert!(gate.call_blocking::<()>(call("pay", "k"), suspend).unwrap_err().executor_ran());
        until(|| state(&gate, "k") == "ambiguous");
        let resumed = block_on(gate.resume::<(), _>("later", |_| async { unreachable!() }));
        assert!(!resumed.unwrap_err().executor_ran());
        assert_eq!(results(&gate), ["ambiguous"]);
    }
}

/// A gate whose clock jumps past any lease once a call has taken the key `k`.
fn stalling(
    backend: &Backend,
    is_due: impl Fn(&Effect, &[Event]) -> bool + Send + Sync + 'static,
) -> Gate {
    let url = backend.url();
    let (store, records) =
        (super::options().open(&url).unwrap(), Records::new(open(&url).unwrap()));
    let clock = move || {
        let events = records.all(&Filter::default()).unwrap();
        let is_late = records.effect("k").unwrap().is_some_and(|effect| is_due(&effect, &events));
        format!("2030-01-0{}T00:00:00Z", 1 + u8::from(is_late)).parse().unwrap()
    };
    builder(store).clock(Arc::new(clock)).build().unwrap()
}

pub fn stalled() -> Reason {
    let backend = Backend::sqlite();
    let gate = stalling(&backend, |_, _| true);
    let error = gate.call_blocking::<()>(spend(10, "k"), |_| unreachable!()).unwrap_err();
    assert_eq!((error.executor_ran(), state(&gate, "k")), (false, "failed"));
    run(&gate, spend(10, "k")).unwrap();
    error.reason().unwrap()
}

#[test]
fn a_call_that_stalls_past_its_lease_does_not_run_and_gives_back_its_key_and_charge() {
    assert_eq!(stalled(), Reason::LeaseLapsed);
}

#[test]
fn a_resumption_that_stalls_past_its_lease_does_not_run_and_stays_in_doubt() {
    let backend = Backend::sqlite();
    let gate = stalling(&backend, |_, events| {
        events.iter().any(|it| it.kind == EventKind::ExecutionResumed)
    });
    gate.call_blocking::<()>(call("pay", "k"), |_| Err(Suspended::new("c").into())).unwrap_err();
    let error = block_on(gate.resume::<(), _>("c", |_| async { unreachable!() })).unwrap_err();
    assert_eq!((error.reason(), state(&gate, "k")), (Some(Reason::Ambiguous), "ambiguous"));
    assert!(!error.executor_ran());
}

/// The error of a call whose lapsed lease is resolved while it runs.
fn resolved_meanwhile(ending: Result<(), BoxError>) -> Error {
    let backend = Backend::sqlite();
    let (gate, clock) = gate(backend.store());
    let slow = |_: &Action| {
        let resolve =
            || block_on(gate.operator().resolve_attempt("k", 1, Resolution::Failed, "ops"));
        assert!(!resolve().unwrap_err().executor_ran(), "a live lease is not resolved away");
        clock.advance(Duration::from_secs(3600));
        assert!(resolve().unwrap().error.unwrap().contains("lease expired"));
        ending
    };
    gate.call_blocking(call("pay", "k"), slow).unwrap_err()
}

pub fn overtaken() -> Reason {
    let error = resolved_meanwhile(Err(NotExecuted::new("declined").into()));
    assert!(error.executor_ran());
    error.reason().unwrap()
}

#[test]
fn the_refusal_of_a_late_outcome_says_that_the_executor_ran() {
    assert_eq!(overtaken().kind(), ErrorKind::InvalidArgument);
    let error = resolved_meanwhile(Ok(()));
    assert!(error.executor_ran() && error.to_string().starts_with("the executor ran"), "{error}");
    assert_eq!(error.reason(), Some(Reason::Ambiguous));
}
