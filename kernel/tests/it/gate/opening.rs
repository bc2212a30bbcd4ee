//! Creating, migrating and refusing stores.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use ctrlrun_kernel::store::*;
use ctrlrun_kernel::{BreakKind, Event, Records};
use rusqlite::Connection;

use super::{Backend, builder, call, run, spend};

/// Every row of every table, with only the columns that `like` has.
fn dump(path: &Path, like: &Path) -> Vec<String> {
    let (db, like) = (Connection::open(path).unwrap(), Connection::open(like).unwrap());
    let tables = "SELECT t.name, group_concat(c.name) FROM sqlite_master t, pragma_table_info(t.name) c \
                  WHERE t.type = 'table' AND t.name NOT IN ('schema_version', 'sqlite_sequence') GROUP BY 1";
    let mut tables = like.prepare(tables).unwrap();
    let select = |row: &rusqlite::Row| {
        Ok(format!(
            "SELECT json_array({}) FROM {}",
            row.get::<_, String>(1)?,
            row.get::<_, String>(0)?
        ))
    };
    let rows = |sql: rusqlite::Result<String>| -> Vec<String> {
        db.prepare(&sql.unwrap())
            .unwrap()
            .query_map([], |row| row.get(0))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    };
    tables.query_map([], select).unwrap().flat_map(rows).collect()
}

fn refusal(options: Options, url: &str) -> String {
    match options.open(url) {
        Err(StoreError::Open(why)) => why,
        other => panic!("expected a refusal, got {:?}", other.map(drop)),
    }
}

#[test]
fn a_store_of_every_release_is_read_as_it_is_and_migrates_with_no_row_lost() {
    for release in ["0.1.0", "0.4.0", "0.7.0", "0.9.0", "0.12.2"] {
        let [folder, spare] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let packed = format!("stores/honest-release-{release}.db.gz");
        let [path, original] =
            [&folder, &spare].map(|it| ctrlrun_testbed::unpack(&packed, it.path()));
        let list = |store| {
            let (records, all) = (Records::new(store), Filter::default());
            let rows = (
                records.all::<Effect>(&all),
                records.all::<Approval>(&all),
                records.all::<Delegation>(&all),
            );
            (
                rows.0.unwrap(),
                rows.1.unwrap(),
                rows.2.unwrap(),
                records.all::<Event>(&all).unwrap(),
                records.check_chain().unwrap(),
            )
        };

        let before = list(Options::new().access(Access::ReadOnly).open_file(&path).unwrap());
        assert!(
            std::fs::read(&path).unwrap() == std::fs::read(&original).unwrap(),
            "{release} was changed"
        );
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
        assert!(
            !before.0.is_empty() && before.1.iter().all(|approval| approval.action().is_some())
        );

        let store = Options::new().open_file(&path).unwrap();
        assert!(dump(&path, &original) == dump(&original, &original), "{release} lost rows");
        assert!(list(store.clone()) == before, "{release} reads differently");

        let gate = builder(store).build().unwrap();
        run(&gate, spend(1, "after the migration")).unwrap();
        let chain = gate.records().check_chain().unwrap();
        assert_eq!(chain.verified, before.4.verified + 1);
        assert!(chain.breaks.iter().all(|it| it.kind == BreakKind::Unchained));
    }
}

#[test]
fn a_sqlite_file_of_another_format_is_refused_untouched() {
    for (edit, why) in [
        ("INSERT INTO schema_version VALUES ('0009_future', '', '')", "newer format"),
        ("DELETE FROM schema_version WHERE migration_id LIKE '0003%'", "lacks 0003"),
        ("DROP TABLE schema_version; DROP TABLE effects", "other tables"),
    ] {
        let backend = Backend::sqlite();
        let url = backend.url();
        let path = url.strip_prefix("sqlite://").unwrap();
        drop(open(&url).unwrap());
        Connection::open(path)
            .unwrap()
            .execute_batch(&format!("{edit}; PRAGMA journal_mode = DELETE"))
            .unwrap();
        let before = std::fs::read(path).unwrap();
        for access in [Access::Create, Access::Existing, Access::ReadOnly] {
            assert!(refusal(Options::new().access(access), &url).contains(why), "{edit}");
        }
        assert!(std::fs::read(path).unwrap() == before);
    }
}

#[test]
fn only_a_gate_creates_a_store() {
    let folder = tempfile::tempdir().unwrap();
    let url = |name: &str| format!("sqlite://{}/{name}", folder.path().display());
    std::fs::write(folder.path().join("empty"), "").unwrap();
    std::fs::write(folder.path().join("text"), "this is no database, however long one looks at it")
        .unwrap();
    for access in [Access::Existing, Access::ReadOnly] {
        for name in ["absent", "empty", "text"] {
            assert!(refusal(Options::new().access(access), &url(name)).contains(name));
        }
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 2);
    assert!(open(&url("new/folder/state.db")).is_ok());
}

#[test]
fn an_older_postgres_store_migrates_and_a_newer_one_is_refused() {
    let Some(Backend::Postgres(server)) = Backend::postgres() else { return };
    let schema = server.create_schema();
    let (url, sql) = (server.store_url(&schema), |sql: &str| {
        server.sql(&format!("SET search_path = {schema}; {sql}"))
    });
    assert!(refusal(Options::new().access(Access::Existing), &url).contains("holds no store"));
    run(&builder(open(&url).unwrap()).build().unwrap(), call("pay", "old")).unwrap();

    // What release 0.7 left.
    sql("DELETE FROM schema_version WHERE migration_id >= '0006';
         DROP TABLE budget_ledger, budget_anchor, anchors, prune_checkpoint, holds;
         ALTER TABLE approvals DROP approvers, DROP required_roles, DROP approvals_required");
    assert!(refusal(Options::new().access(Access::ReadOnly), &url).contains("older format"));
    let gate = builder(open(&url).unwrap()).build().unwrap();
    run(&gate, spend(1, "new")).unwrap();
    super::approve(&gate, call("refund", "r"));
    assert_eq!(gate.records().check_chain().unwrap().verified, 2);

    sql("INSERT INTO schema_version VALUES ('0009_future', '', '')");
    assert!(refusal(Options::new(), &url).contains("newer format"));
}

#[test]
fn a_store_that_cannot_be_opened_says_why_and_shows_no_password() {
    let Some(Backend::Postgres(server)) = Backend::postgres() else { return };
    let (password, managed) = (ctrlrun_testbed::Postgres::PASSWORD, server.managed_url());
    for (url, why) in [
        (managed.replace(password, &format!("{password}-not")), "password authentication failed"),
        (format!("{managed}&ctrlrun_schema=absent"), "does not exist"),
        (format!("{managed}&ctrlrun_schema={}", server.create_schema()), "permission denied"),
        (format!("{managed}&ctrlrun_schema=a%22b"), "letters, digits"),
        (managed.replace(password, &format!("1/{password}")), "malformed"),
        (managed.replace(password, &format!("{password}#")), "password authentication failed"),
        (format!("host=127.0.0.1 password={password}"), "`key=value`"),
        (managed.replace("postgres://", "mysql://"), "starts with"),
    ] {
        let said = refusal(Options::new(), &url);
        assert!(said.contains(why) && !said.contains(password), "{said}");
    }
}

/// The test starts itself as each process.
#[test]
fn sixteen_processes_create_one_store_at_once() {
    const URL: &str = "CTRLRUN_TEST_OPEN";
    if let Ok(url) = std::env::var(URL) {
        eprintln!("ready");
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        let gate = builder(open(&url).unwrap()).build().unwrap();
        return run(&gate, call("pay", &std::process::id().to_string())).unwrap();
    }
    for backend in [Some(Backend::sqlite()), Backend::postgres()].into_iter().flatten() {
        let url = backend.url();
        let start = |_| {
            Command::new(std::env::current_exe().unwrap())
                .args([
                    "--exact",
                    "gate::opening::sixteen_processes_create_one_store_at_once",
                    "--nocapture",
                ])
                .env(URL, &url)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap()
        };
        let mut children: Vec<_> = (0..16).map(start).collect();
        for child in &mut children {
            BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        }
        children.iter_mut().for_each(|child| child.stdin = None);
        for child in children {
            let output = child.wait_with_output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        assert_eq!(Records::new(open(&url).unwrap()).check_chain().unwrap().verified, 16);
    }
}
