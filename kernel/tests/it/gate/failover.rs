//! A primary and its standby.

use ctrlrun_kernel::store::*;
use ctrlrun_testbed::Postgres;

use super::{Backend, call, gate, run, state};

const WAITING: &str = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

fn pair() -> Option<(Postgres, Postgres)> {
    let primary = Backend::postgres().and_then(|_| Postgres::start())?;
    let standby = primary.synchronous_standby();
    Some((primary, standby))
}

fn url(servers: [&Postgres; 2], schema: &str) -> String {
    let [first, second] = servers.map(Postgres::port);
    format!(
        "postgres://postgres@127.0.0.1:{first},127.0.0.1:{second}/postgres?ctrlrun_schema={schema}"
    )
}

#[test]
fn an_outcome_follows_a_failover_to_the_standby() {
    let Some((primary, standby)) = pair() else { return };
    let (gate, _) = gate(open(&url([&standby, &primary], &primary.create_schema())).unwrap());
    let fail_over = |_: &_| {
        primary.stop();
        standby.promote();
        Ok(())
    };
    gate.call_blocking(call("pay", "k"), fail_over).unwrap();
    assert_eq!(state(&gate, "k"), "committed");
}

#[test]
fn connections_to_a_server_that_takes_no_more_writes_are_given_up() {
    let Some((primary, standby)) = pair() else { return };
    let schema = primary.create_schema();
    let (gate, _) = gate(open(&url([&primary, &standby], &schema)).unwrap());
    run(&gate, call("pay", "before")).unwrap();
    standby.promote();
    primary.sql(
        "ALTER SYSTEM RESET synchronous_standby_names;
         ALTER SYSTEM SET default_transaction_read_only = on; SELECT pg_reload_conf()",
    );
    primary.wait_until("current_setting('transaction_read_only')::bool");
    run(&gate, call("pay", "after")).unwrap();
    let count = format!("SELECT count(*) FROM {schema}.effects");
    assert_eq!([primary.sql(&count), standby.sql(&count)], ["1", "2"]);
}

#[test]
fn a_commit_that_the_standby_lacks_dispatches_nothing() {
    let Some((primary, standby)) = pair() else { return };
    // The server's warning is the only sign of a cancelled wait.
    let quiet =
        primary.store_url(&primary.create_schema()) + "&options=-cclient_min_messages%3Derror";
    let (gate, _) = gate(open(&quiet).unwrap());
    standby.stop();
    for how in ["cancel", "terminate"] {
        let error = std::thread::scope(|scope| {
            let caller =
                scope.spawn(|| gate.call_blocking::<()>(call("pay", how), |_| unreachable!()));
            // The wait of the commit is cut short, and then that of each attempt to vouch for it.
            while !caller.is_finished() {
                primary.sql(&format!("SELECT pg_{how}_backend(pid) {WAITING}"));
            }
            caller.join().unwrap().unwrap_err()
        });
        assert!(error.to_string().contains("has not reached the synchronous standby"), "{error}");
    }
}

#[test]
fn an_outcome_that_only_the_primary_has_is_stored_again_after_a_failover() {
    let Some((primary, standby)) = pair() else { return };
    let schema = primary.create_schema();
    let (gate, _) = gate(open(&url([&primary, &standby], &schema)).unwrap());
    let cut_off = |_: &_| {
        standby.sql("ALTER SYSTEM SET primary_conninfo = ''; SELECT pg_reload_conf()");
        primary.wait_until("NOT EXISTS (SELECT FROM pg_stat_replication)");
        Ok(())
    };
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| gate.call_blocking(call("pay", "k"), cut_off).unwrap_err());
        while !caller.is_finished() {
            primary.sql(&format!("SELECT pg_cancel_backend(pid) {WAITING}"));
        }
    });
    // The gate has seen its receipt on the primary by the time that it waits again.
    primary.wait_until(&format!("EXISTS (SELECT {WAITING})"));
    primary.stop();
    standby.promote();
    super::outcomes::until(|| gate.unstored_outcomes() == 0);
    assert_eq!(
        (state(&gate, "k"), gate.records().check_chain().unwrap().verified),
        ("committed", 1)
    );
}
