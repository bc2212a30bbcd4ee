//! Cases that use a store directly.

use std::ops::ControlFlow;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use jiff::Timestamp;

use crate::store::*;
use crate::{Event, EventKind, Receipt, Records, id};

/// Text that breaks careless quoting.
const AWKWARD: &str = "O'Brien \\' \"q\" {a,NULL} ?1 @ $1 %_ ;--\n\t\u{7f} é \u{2028} 🙏\\";

struct Judge<F>(F);

impl<F: FnMut(Snapshot) -> Changes> Rules for Judge<F> {
    fn judge(&mut self, snapshot: Snapshot) -> Changes {
        self.0(snapshot)
    }

    fn seal(&mut self, _: &mut Head, _: Vec<Receipt>) -> Vec<ReceiptRow> {
        Vec::new()
    }
}

fn write(store: &Arc<dyn Store>, wanted: &Wanted, changes: &Changes) {
    store.transact(wanted, &mut Judge(|_| changes.clone())).expect("the write succeeds");
}

fn at(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(1_900_000_000_000_000 + micros).expect("it is in range")
}

fn effect(key: &str, state: EffectState) -> Effect {
    Effect {
        key: key.to_owned(),
        state,
        action_id: id::action(),
        attempt: 1,
        lease_expires_at: None,
        result_json: None,
        error: None,
        created_at: Some(at(0)),
        updated_at: Some(at(1)),
        resolved_by: None,
    }
}

fn event(action_id: &str, kind: EventKind) -> Event {
    let (action_id, data_json) = (Some(action_id.to_owned()), "{}".to_owned());
    Event { id: 0, at: at(0), kind, action_id, effect_key: None, approval_id: None, data_json }
}

fn delegation(parent_id: &str, agent: &str) -> Delegation {
    let subject = serde_json::json!({"agent": agent, "user": null});
    Delegation {
        id: id::delegation(),
        parent_id: parent_id.to_owned(),
        depth: 1,
        grant_json: format!(r#"{{"actions":["a"],"constraints":{{}},"subject":{subject}}}"#),
        created_by_agent: AWKWARD.to_owned(),
        created_by_user: None,
        created_via: "api".to_owned(),
        created_at: at(0),
        revoked_at: None,
        revoked_by: None,
    }
}

pub fn rows_come_back_as_written(store: &Arc<dyn Store>) {
    let text = || AWKWARD.to_owned();
    let approver = Approver {
        agent: text(),
        entitled: vec![text()],
        granted_at: at(5),
        issuer: None,
        user: Some(text()),
    };
    let mut changes = Changes {
        effects: vec![Effect {
            error: Some("NULL".into()),
            result_json: Some(String::new()),
            ..effect(AWKWARD, EffectState::Failed)
        }],
        approvals: vec![Approval {
            id: text(),
            action_hash: text(),
            status: ApprovalStatus::Pending,
            action_json: text(),
            approver: None,
            created_at: Some(at(0)),
            granted_at: None,
            expires_at: at(999_999),
            consumed_at: None,
            policy_hash: Some(text()),
            precondition_fingerprint: None,
            approvers: vec![approver],
            required_roles: vec![RequiredRole { control: text(), role: text() }],
            approvals_required: 2,
        }],
        continuations: vec![Continuation {
            effect_key: text(),
            action_id: text(),
            action_json: text(),
            value: text(),
            rounds: 3,
            updated_at: Some(at(0)),
        }],
        delegations: vec![delegation("root", "a")],
        ..Changes::default()
    };
    let wanted = Wanted {
        effects: vec![text(), "absent".to_owned()],
        approvals: vec![text()],
        continuations: vec![text()],
        delegations: vec![changes.delegations[0].id.clone()],
        ..Wanted::default()
    };
    assert_eq!(store.read(&wanted), Ok(Snapshot::default()));
    // Once to insert the rows, and once to replace them.
    for _ in 0..2 {
        write(store, &wanted, &changes);
        let found = store.read(&wanted).expect("the read succeeds");
        assert_eq!((&found.effects, &found.approvals), (&changes.effects, &changes.approvals));
        assert_eq!(
            (&found.continuations, &found.delegations),
            (&changes.continuations, &changes.delegations)
        );
        changes.approvals[0].action_json += "\u{1f}\u{1e}";
        changes.effects[0].lease_expires_at = Some(at(7));
        changes.approvals[0].approvers.clear();
        changes.continuations[0].rounds += 1;
        changes.delegations[0].revoked_at = Some(at(9));
    }
    let by_value = Wanted { continuation_values: vec![text()], ..Wanted::default() };
    assert_eq!(store.read(&by_value).expect("the read succeeds").continuations.len(), 1);
}

pub fn rows_written_together_keep_their_own_values(store: &Arc<dyn Store>) {
    for (round, odd) in [AWKWARD, "", "NULL", "\u{1e}", "a\u{1f}b"].into_iter().enumerate() {
        let errors = [Some(odd), None, Some("plain")].map(|error| error.map(str::to_owned));
        let row = |(place, error)| Effect {
            error,
            attempt: place,
            ..effect(&format!("{round}{place}{odd}"), EffectState::Failed)
        };
        let changes =
            Changes { effects: (1..).zip(errors).map(row).collect(), ..Changes::default() };
        let wanted = Wanted {
            effects: changes.effects.iter().map(|effect| effect.key.clone()).collect(),
            ..Wanted::default()
        };
        write(store, &wanted, &changes);
        let mut found = store.read(&wanted).expect("the read succeeds").effects;
        found.sort_by_key(|effect| effect.attempt);
        assert_eq!(found, changes.effects);
    }
}

pub fn scans_filter_and_stop(store: &Arc<dyn Store>) {
    let events =
        (0..4500).map(|number| event(&format!("a{}", number % 3), EventKind::ActionProposed));
    write(store, &Wanted::default(), &Changes { events: events.collect(), ..Changes::default() });
    let records = Records::new(store.clone());
    let list = |filter| records.all::<Event>(&filter).expect("the scan succeeds");

    let all = list(Filter::default());
    assert_eq!(all.len(), 4500);
    assert!(all.is_sorted_by(|a, b| a.id < b.id));
    assert!(
        (0..).zip(&all).all(|(number, event)| event.action_id == Some(format!("a{}", number % 3)))
    );
    assert_eq!(list(Filter { action_id: Some("a1".to_owned()), ..Filter::default() }).len(), 1500);
    assert_eq!(list(Filter { after: Some(all[4497].id), ..Filter::default() }), all[4498..]);

    let mut visits = 0;
    let mut stop = |_| {
        visits += 1;
        ControlFlow::Break(())
    };
    store.scan(Table::Events, &Filter::default(), &mut stop).expect("the scan succeeds");
    assert_eq!(visits, 1);
    assert!(records.check_chain().expect("the scan succeeds").is_whole());
}

pub fn ancestors_are_loaded(store: &Arc<dyn Store>) {
    let top = delegation("root", "top");
    let middle = delegation(&top.id, "middle");
    let (plain, awkward) = (delegation(&middle.id, "é leaf"), delegation(&middle.id, AWKWARD));
    let mut looped = delegation("", "loop");
    looped.parent_id.clone_from(&looped.id);
    let wildcard = delegation("root", "any*");
    let damaged = Delegation { grant_json: "not JSON".to_owned(), ..delegation("root", "") };
    let mut delegations = Vec::from(
        [&top, &middle, &plain, &awkward, &looped, &wildcard, &damaged].map(Clone::clone),
    );
    delegations.sort_by(|a, b| a.id.cmp(&b.id));
    write(store, &Wanted::default(), &Changes { delegations, ..Changes::default() });

    let has = |wanted: Wanted, rows: &[&Delegation]| {
        let found = store.read(&wanted).expect("the read succeeds").delegations;
        assert!(rows.iter().all(|row| found.contains(row)), "{wanted:?} loaded {found:?}");
    };
    let of = |agent: &str| Wanted { delegations_of: vec![agent.to_owned()], ..Wanted::default() };
    has(
        Wanted { delegations: vec![plain.id.clone()], ..Wanted::default() },
        &[&plain, &middle, &top],
    );
    has(of("é leaf"), &[&plain, &middle, &top, &damaged]);
    has(of(AWKWARD), &[&awkward, &middle, &top]);
    has(of("anyone"), &[&wildcard]);
    has(of("loop"), &[&looped]);
}

pub fn no_delegation_that_could_serve_a_task_is_left_out(store: &Arc<dyn Store>) {
    let serving = |tasks: &str| {
        let row = delegation("root", "a");
        Delegation {
            grant_json: row.grant_json.replace("}}", &format!(r#"}},"tasks":{tasks}}}"#)),
            ..row
        }
    };
    let lists =
        ["null", r#"["t:1"]"#, r#"["t:*"]"#, r#"["t:2","t:1"]"#, r#"["t:\u0031"]"#, r#"[ "t:1" ]"#];
    let revoked = Delegation { revoked_at: Some(at(0)), ..serving(r#"["t:2"]"#) };
    let mut delegations = Vec::from(lists.map(serving));
    delegations[0].parent_id.clone_from(&revoked.id);
    delegations.push(revoked);
    delegations.sort_by(|a, b| a.id.cmp(&b.id));
    let changes = Changes { delegations, ..Changes::default() };
    write(store, &Wanted::default(), &changes);

    let (delegations_of, only_tasks) = (vec!["a".to_owned()], Some(vec!["t:1".to_owned()]));
    let found = store.read(&Wanted { delegations_of, only_tasks, ..Wanted::default() });
    let found = found.expect("the read succeeds").delegations;
    assert!(changes.delegations.iter().all(|row| found.contains(row)), "{found:?}");
}

pub fn tallies_add_the_right_rows(store: &Arc<dyn Store>) {
    use EffectState::{Ambiguous, Committed, Executing, Failed};
    // The window starts at 0, and each amount is one bit.
    let rows = [
        ("a", Committed, -1, "g"),
        ("b", Committed, 0, "g"),
        ("c", Committed, 1, "g"),
        ("d", Ambiguous, -1, "g"),
        ("e", Executing, -1_000_000, "g"),
        ("f", Ambiguous, 1, "g"),
        ("g", Failed, 1, "g"),
        ("resolved", Failed, -1, "g"),
        ("z", Ambiguous, -1, "other"),
    ];
    let mut changes = Changes::default();
    for (bit, (key, state, micros, grant_id)) in rows.into_iter().enumerate() {
        changes.effects.push(Effect {
            resolved_by: (key == "resolved").then(|| "ops".into()),
            ..effect(key, state)
        });
        changes.ledger.push(LedgerRow {
            id: 0,
            grant_id: grant_id.to_owned(),
            metric: "amount".to_owned(),
            amount: 1 << bit,
            effect_key: key.to_owned(),
            attempt: 1,
            consumed_at: at(micros),
            released_at: None,
        });
        if state == Failed {
            changes.releases.push(Release {
                effect_key: key.to_owned(),
                attempt: 1,
                released_at: Some(at(2)),
            });
        }
    }
    write(store, &Wanted::default(), &changes);
    let ledger = Records::new(store.clone())
        .all::<LedgerRow>(&Filter::default())
        .expect("the scan succeeds");
    let sum = |rows| {
        let tallies =
            vec![SumQuery { grant_id: "g".to_owned(), metric: "amount".to_owned(), rows }];
        store
            .read(&Wanted { tallies, ..Wanted::default() })
            .expect("the read succeeds")
            .sums
            .remove(0)
    };
    let last_id = ledger[8].id;
    assert_eq!(
        sum(Span::Since(at(0))),
        Sum { amount: 2 + 4 + 32, unsettled: 8 + 16, restorable: 128, last_id }
    );
    let later = sum(Span::After(ledger[4].id));
    assert_eq!((later.amount, later.last_id), (32 + 64 + 128, last_id));

    let releases = vec![Release { effect_key: "g".to_owned(), attempt: 1, released_at: None }];
    write(store, &Wanted::default(), &Changes { releases, ..Changes::default() });
    assert_eq!(sum(Span::Since(at(0))).amount, 2 + 4 + 32 + 64);
}

/// A rival either waits for a lock or makes the first transaction conflict. Both are sound.
pub fn a_write_between_load_and_commit_is_not_lost(store: &Arc<dyn Store>) {
    let wanted = Wanted { effects: vec!["counter".to_owned()], ..Wanted::default() };
    let count = |meanwhile: &mut dyn FnMut()| loop {
        let mut rules = Judge(|snapshot: Snapshot| {
            meanwhile();
            let attempt = snapshot.effects.first().map_or(0, |counter| counter.attempt) + 1;
            Changes {
                effects: vec![Effect { attempt, ..effect("counter", EffectState::Failed) }],
                ..Changes::default()
            }
        });
        match store.transact(&wanted, &mut rules) {
            Err(StoreError::Conflict(_)) => {}
            other => break other.expect("the write succeeds"),
        }
    };
    // Once with no row to load, and once with one.
    for total in [2, 4] {
        std::thread::scope(|scope| {
            let (done, is_done) = mpsc::channel::<()>();
            let mut done = Some(done);
            count(&mut || {
                if let Some(done) = done.take() {
                    scope.spawn(|| (count(&mut || {}), drop(done)));
                    let _ = is_done.recv_timeout(Duration::from_millis(200));
                }
            });
        });
        assert_eq!(store.read(&wanted).expect("the read succeeds").effects[0].attempt, total);
    }
}
