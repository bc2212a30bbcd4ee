//! Anchors, prunes and holds, beyond what the grader's scenarios ask of every kernel.

use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::time::Duration;

use ctrlrun_kernel::retention::{Anchor, AnchorKind, AnchorProvider, Prune, Pruned, Retention};
use ctrlrun_kernel::store::{Filter, LedgerRow, ReceiptRow};
use ctrlrun_kernel::*;
use jiff::Timestamp;

use super::{Backend, builder, call, gate, options, run, spend};

const WINDOW: Duration = Duration::from_secs(3600);
const PAST_THE_WINDOW: Duration = Duration::from_secs(3601);

type Interruption = Box<dyn FnOnce() -> Result<(), BoxError> + Send>;

/// A provider in memory.
#[derive(Default)]
struct Notary {
    anchors: Mutex<Vec<Anchor>>,
    /// Runs once, when the next anchor has been recorded and before it is answered.
    interruption: Mutex<Option<Interruption>>,
}

impl AnchorProvider for Notary {
    fn make(
        &self,
        seq: i64,
        hash: &str,
        kind: AnchorKind,
    ) -> Result<(String, Timestamp), BoxError> {
        let (token, at) = (format!("{kind}-{seq}"), Timestamp::UNIX_EPOCH);
        self.anchors.lock().unwrap().push(Anchor::new(seq, hash, &token, kind, at));
        let interruption = self.interruption.lock().unwrap().take();
        interruption.map_or(Ok(()), |it| it()).map(|()| (token, at))
    }

    fn check(&self, seq: i64, hash: &str, token: &str) -> Result<bool, BoxError> {
        Ok(self.since(seq)?.iter().any(|it| (it.seq, &*it.hash, &*it.token) == (seq, hash, token)))
    }

    fn since(&self, seq: i64) -> Result<Vec<Anchor>, BoxError> {
        Ok(self.anchors.lock().unwrap().iter().filter(|it| it.seq >= seq).cloned().collect())
    }

    fn latest(&self) -> Result<Option<(i64, String)>, BoxError> {
        Ok(self.since(0)?.into_iter().map(|it| (it.seq, it.token)).max())
    }
}

struct Rig {
    url: String,
    gate: Gate,
    clock: Arc<ManualClock>,
    retention: Retention,
    notary: Arc<Notary>,
}

fn on_each_store(story: impl Fn(&Rig)) {
    for backend in [Some(Backend::sqlite()), Backend::postgres()].into_iter().flatten() {
        story(&Rig::new(&backend));
    }
}

impl Rig {
    fn new(backend: &Backend) -> Self {
        let url = backend.url();
        let store = options().open(&url).unwrap();
        let (gate, clock) = gate(store.clone());
        let retention = Retention::new(store, clock.clone()).unwrap();
        Self { url, gate, clock, retention, notary: Arc::default() }
    }

    /// A gate with connections of its own.
    fn another_gate(&self) -> Gate {
        builder(options().open(&self.url).unwrap()).clock(self.clock.clone()).build().unwrap()
    }

    fn write(&self, receipts: usize) {
        for _ in 0..receipts {
            run(&self.gate, call("pay", &rand::random::<u64>().to_string())).unwrap();
        }
    }

    fn prune(&self, through: i64) -> Result<Pruned, Error> {
        // A machine under load may take longer than the default to start the provider's thread.
        let prune = Prune::new(through, WINDOW).provider_deadline(Duration::from_secs(60));
        self.retention.prune(&prune, self.notary.clone())
    }

    fn interrupt(&self, with: impl FnOnce() -> Result<(), BoxError> + Send + 'static) {
        *self.notary.interruption.lock().unwrap() = Some(Box::new(with));
    }

    fn places(&self) -> Vec<i64> {
        let rows = self.gate.records().all::<ReceiptRow>(&Filter::default()).unwrap();
        rows.iter().filter_map(|row| row.seq).collect()
    }

    fn breaks(&self) -> Vec<String> {
        let report = self.retention.check_anchors(&*self.notary).unwrap();
        report.breaks.iter().map(|it| format!("{}:{}", it.kind, it.seq.unwrap_or(0))).collect()
    }

    #[track_caller]
    fn is_well(&self) {
        assert_eq!(self.gate.records().check_chain().unwrap().breaks, []);
        assert_eq!(self.breaks(), [""; 0]);
    }
}

#[track_caller]
fn is_refused<T: std::fmt::Debug>(result: Result<T, Error>, saying: &str) {
    let error = result.unwrap_err();
    assert!(matches!(&error, Error::InvalidArgument(_)), "{error:?}");
    assert!(error.to_string().contains(saying), "{error}");
}

#[test]
fn an_empty_or_idle_chain_is_not_anchored_and_an_old_anchor_of_none_passes() {
    on_each_store(|rig| {
        is_refused(rig.retention.anchor(&*rig.notary), "empty");
        rig.notary.make(0, &Digest::GENESIS.to_string(), AnchorKind::Interval).unwrap();
        rig.write(1);
        assert_eq!(rig.retention.anchor(&*rig.notary).unwrap().seq, 1);
        is_refused(rig.retention.anchor(&*rig.notary), "nothing new");
        rig.is_well();
    });
}

#[test]
fn an_anchor_whose_answer_was_lost_gets_its_row_from_the_next_anchor_or_prune() {
    on_each_store(|rig| {
        let mends: [&dyn Fn(); 2] =
            [&|| drop(rig.retention.anchor(&*rig.notary).unwrap()), &|| {
                drop(rig.prune(5).unwrap())
            }];
        for (mend, seq) in mends.into_iter().zip([2, 5]) {
            rig.write(2);
            rig.interrupt(|| Err("the reply was lost".into()));
            is_refused(rig.retention.anchor(&*rig.notary), "anchor_unavailable");
            rig.write(1);
            assert_eq!(rig.breaks(), [format!("anchor_missing:{seq}")]);
            mend();
            rig.is_well();
        }
    });
}

#[test]
fn an_anchor_that_the_chain_does_not_bear_out_gets_no_row() {
    on_each_store(|rig| {
        rig.write(3);
        rig.notary.make(2, &Digest::GENESIS.to_string(), AnchorKind::Interval).unwrap();
        rig.retention.anchor(&*rig.notary).unwrap();
        assert_eq!(rig.breaks(), ["anchor_broken:2", "anchor_missing:2"]);
        is_refused(rig.prune(2), "anchor_broken:2");
    });
}

#[test]
fn a_prune_leaves_a_silent_provider_behind_and_the_next_one_uses_its_anchor() {
    on_each_store(|rig| {
        rig.write(3);
        let ((asked, is_asked), (answer, may_answer)) = (mpsc::channel(), mpsc::channel::<()>());
        rig.interrupt(move || Ok(asked.send(()).map(|()| may_answer.recv())??));
        let hasty = Prune::new(2, WINDOW).provider_deadline(Duration::from_millis(50));
        is_refused(rig.retention.prune(&hasty, rig.notary.clone()), "no answer within");
        is_asked.recv().unwrap();
        rig.write(1);
        assert_eq!(rig.places(), [1, 2, 3, 4]);
        drop(answer);

        assert_eq!(rig.prune(2).unwrap().receipts, 2);
        assert_eq!(rig.notary.since(0).unwrap().len(), 1);
        rig.is_well();
    });
}

/// Answers `make` as it is told to.
struct Erratic<'a>(&'a Notary, &'static str, Timestamp);

impl AnchorProvider for Erratic<'_> {
    fn make(&self, _: i64, _: &str, _: AnchorKind) -> Result<(String, Timestamp), BoxError> {
        Ok((self.1.to_owned(), self.2))
    }

    fn check(&self, seq: i64, hash: &str, token: &str) -> Result<bool, BoxError> {
        self.0.check(seq, hash, token)
    }

    fn since(&self, seq: i64) -> Result<Vec<Anchor>, BoxError> {
        self.0.since(seq)
    }

    fn latest(&self) -> Result<Option<(i64, String)>, BoxError> {
        self.0.latest()
    }
}

#[test]
fn an_answer_that_cannot_follow_the_stored_anchors_gets_no_row() {
    on_each_store(|rig| {
        rig.write(1);
        let first = rig.retention.anchor(&*rig.notary).unwrap();
        rig.write(1);
        for (token, at, saying) in [
            ("", first.at, "provider's token"),
            ("interval-1", first.at, "that of its anchor at 1"),
            ("new", first.at - WINDOW, "before that of an earlier anchor"),
        ] {
            is_refused(rig.retention.anchor(&Erratic(&rig.notary, token, at)), saying);
        }
        rig.is_well();
    });
}

#[test]
fn a_prune_accepts_only_breaks_that_its_receipts_can_list() {
    let backend = Backend::sqlite();
    let rig = Rig::new(&backend);
    rig.write(2);
    let accepting = |name: String| Prune::new(1, WINDOW).accept_break(name);
    let try_it = |prune: Prune| rig.retention.prune(&prune, rig.notary.clone());
    is_refused(try_it(accepting("missing:1".into())), "must be recorded");
    is_refused(try_it(accepting("x".repeat(16 << 20)).recorded("ann", "yearly")), "so many breaks");
    assert_eq!(rig.places(), [1, 2]);
}

#[test]
fn a_hold_needs_a_fresh_id_and_receipts_that_are_still_there() {
    on_each_store(|rig| {
        let place = |id, from| rig.retention.place_hold(id, from, None, "a lawsuit", "ann");
        rig.write(4);
        rig.prune(2).unwrap();
        is_refused(place("late", 2), "have been pruned");
        let placed = place("case", 3).unwrap();
        assert_eq!(rig.retention.holds().unwrap(), [placed]);
        is_refused(rig.prune(3), "\"case\" keeps the receipts from 3: \"a lawsuit\"");
        rig.retention.release_hold("case", "bob").unwrap();
        is_refused(rig.retention.release_hold("case", "bob"), "no live hold");
        is_refused(place("case", 3), "\"case\" is taken");
        assert_eq!(rig.retention.holds().unwrap()[0].released_by.as_deref(), Some("bob"));
        rig.prune(3).unwrap();
    });
}

#[test]
fn a_success_that_comes_after_its_charge_was_pruned_is_charged_again() {
    on_each_store(|rig| {
        let late = rig.gate.call_blocking(spend(10, "late"), |_| {
            rig.clock.advance(Duration::from_secs(301));
            run(&rig.another_gate(), spend(10, "late")).unwrap_err();
            block_on(rig.gate.operator().resolve("late", Resolution::Failed, "ann"))?;
            rig.write(1);
            let last = rig.places().pop().unwrap();
            assert_eq!(rig.prune(last - 1)?.ledger_rows, 1);
            Ok(())
        });
        assert_eq!(late.unwrap_err().reason(), Some(Reason::Ambiguous));
        let next = run(&rig.gate, spend(1, "next"));
        assert_eq!(next.unwrap_err().reason(), Some(Reason::BudgetExhausted));
    });
}

#[test]
fn so_is_one_that_had_read_its_charge_before_the_prune_committed() {
    let Some(backend @ Backend::Postgres(server)) = Backend::postgres() else { return };
    let (rig, (go, may_go)) = (&Rig::new(&backend), mpsc::channel());
    let ((started, has_started), gate) = (mpsc::channel(), rig.another_gate());
    let executor = move |_: &_| Ok(started.send(()).map(|()| may_go.recv())??);
    let late = std::thread::spawn(move || gate.call_blocking(spend(10, "late"), executor));
    has_started.recv().unwrap();
    rig.clock.advance(Duration::from_secs(301));
    run(&rig.gate, spend(10, "late")).unwrap_err();
    block_on(rig.gate.operator().resolve("late", Resolution::Failed, "ann")).unwrap();
    rig.write(1);
    let schema = rig.url.rsplit('=').next().unwrap().to_owned();
    rig.interrupt(move || {
        go.send(())?;
        server.wait_until(&format!(
            "EXISTS (SELECT FROM pg_locks WHERE relation = '{schema}.receipt_chain'::regclass \
             AND cardinality(pg_blocking_pids(pid)) > 0)"
        ));
        Ok(())
    });
    assert_eq!(rig.prune(rig.places().pop().unwrap() - 1).unwrap().ledger_rows, 1);
    assert_eq!(late.join().unwrap().unwrap_err().reason(), Some(Reason::Ambiguous));
    assert_eq!(
        run(&rig.gate, spend(1, "next")).unwrap_err().reason(),
        Some(Reason::BudgetExhausted)
    );
}

/// On SQLite, a prune of most of a large table takes another way than one of a few rows.
#[test]
fn a_prune_of_nearly_everything_keeps_the_other_rows_as_they_were() {
    let backend = Backend::sqlite();
    let rig = Rig::new(&backend);
    let db = rusqlite::Connection::open(rig.url.trim_start_matches("sqlite://")).unwrap();
    // Twice, since the first must leave nothing in the way of the next.
    for through in [2300, 4700] {
        for number in 0..2400 {
            let ending = if number % 2 == 0 { Ok(()) } else { Err(NotExecuted::new("no").into()) };
            drop(rig.gate.call_blocking(spend(1, &format!("{through}/{number}")), |_| ending));
            rig.clock.advance(PAST_THE_WINDOW);
        }
        let strays = format!(
            "INSERT INTO receipts (receipt_id, json) VALUES ('unchained {through}', '{{}}'); \
             UPDATE budget_ledger SET effect_key = 'of no receipt ' || id WHERE id % 100 = 7"
        );
        db.execute_batch(&strays).unwrap();
        let rest = |receipts: &str, charges: &str| {
            let queries = [
                format!("SELECT * FROM receipts WHERE {receipts} ORDER BY rowid"),
                format!("SELECT * FROM budget_ledger WHERE {charges} ORDER BY id"),
                "SELECT * FROM sqlite_master".into(),
                "SELECT * FROM sqlite_sequence".into(),
            ];
            queries.map(|query| {
                let mut query = db.prepare(&query).unwrap();
                let rows = query.query_map([], |row| Ok(format!("{row:?}"))).unwrap();
                Vec::from_iter(rows.map(Result::unwrap))
            })
        };
        let before = rest(
            &format!("seq IS NULL OR seq > {through}"),
            &format!("id > {through} OR id % 100 = 7"),
        );
        let going = rig.places().iter().filter(|seq| **seq <= through).count() as u64;
        let pruned = rig.prune(through).unwrap();
        assert_eq!((pruned.receipts, pruned.ledger_rows), (going, going - going / 100));
        assert_eq!(rest("true", "true"), before);
    }
    assert_eq!((rig.places(), rig.breaks()), (Vec::from_iter(4701..=4800), Vec::new()));
}

/// Whichever way each race goes, these things hold.
#[test]
fn a_prune_that_races_eight_writers_and_a_hold_loses_no_held_receipt_and_frees_no_budget() {
    const WRITERS: usize = 8;
    on_each_store(|rig| {
        let writers = [(); WRITERS].map(|()| rig.another_gate());
        for round in 0..10 {
            let key = |writer, turn| format!("{round}/{writer}/{turn}");
            // The range holds a charge that has aged, and a failure of each writer's first key.
            rig.clock.advance(PAST_THE_WINDOW);
            run(&rig.gate, spend(10, &key(WRITERS, 0))).unwrap();
            rig.clock.advance(PAST_THE_WINDOW);
            for writer in 0..WRITERS {
                let declined = |_: &_| Err(NotExecuted::new("declined").into());
                rig.gate.call_blocking::<()>(spend(1, &key(writer, 0)), declined).unwrap_err();
            }
            rig.write(1);
            let through = rig.places().pop().unwrap() - 1;

            let (start, id) = (&Barrier::new(WRITERS + 2), round.to_string());
            let (paid, held, pruned) = std::thread::scope(|threads| {
                let paying = writers.iter().enumerate().map(|(writer, gate)| {
                    threads.spawn(move || {
                        start.wait();
                        [0, 1, 2].map(|turn| run(gate, spend(1, &key(writer, turn))))
                    })
                });
                let paying = Vec::from_iter(paying);
                // Every other hold comes while the prune has its lock.
                let (go, may_go) = mpsc::channel::<()>();
                rig.interrupt(move || go.send(()).or(Ok(())));
                let id = &id;
                let holding = threads.spawn(move || {
                    start.wait();
                    let _ = (round % 2 == 1).then(|| may_go.recv());
                    rig.retention.place_hold(id, through, None, "a lawsuit", "ann")
                });
                start.wait();
                let pruned = rig.prune(through);
                rig.notary.interruption.lock().unwrap().take();
                let paid = Vec::from_iter(paying.into_iter().flat_map(|it| it.join().unwrap()));
                (paid, holding.join().unwrap(), pruned)
            });

            assert!(held.is_ok() != pruned.is_ok(), "{held:?} {pruned:?}");
            assert_eq!(rig.places().contains(&through), held.is_ok());
            let refusals = paid.iter().filter_map(|it| it.as_ref().err().map(Error::reason));
            assert_eq!(Vec::from_iter(refusals), [Some(Reason::BudgetExhausted); WRITERS * 3 - 10]);
            let ledger = rig.gate.records().all::<LedgerRow>(&Filter::default()).unwrap();
            let counts =
                |it: &&LedgerRow| it.released_at.is_none() && it.consumed_at == rig.clock.now();
            assert_eq!(ledger.iter().filter(counts).count(), 10);
            assert_eq!(rig.gate.records().check_chain().unwrap().breaks, []);
            held.iter().for_each(|_| rig.retention.release_hold(&id, "ann").unwrap());
        }
        rig.retention.anchor(&*rig.notary).unwrap();
        rig.is_well();
    });
}
