//! The sample schemas, read by a role that may only read.

use ctrlrun_audit::Audit;
use ctrlrun_testbed::{Postgres, postgres};

use crate::samples::{Entry, manifest};
use crate::support::{assert_clean, rules};

/// Restores a dump into a new database, and gives its name and the managed role's URL.
fn restore(server: &Postgres, entry: &Entry) -> (String, String) {
    let database = server.create_database();
    server.sql_in(&database, &std::fs::read_to_string(&entry.sample().path).unwrap());
    let grants = format!(
        "REVOKE CREATE ON DATABASE {database} FROM managed; GRANT USAGE ON SCHEMA evidence TO managed;
         GRANT SELECT ON ALL TABLES IN SCHEMA evidence TO managed"
    );
    server.sql_in(&database, &grants);
    let url = server.managed_url().replace("/postgres?", &format!("/{database}?"));
    (database, url + "&ctrlrun_schema=evidence")
}

#[test]
fn dumps_get_their_verdict() {
    let Some(server) = postgres() else { return };
    let dumps: Vec<_> = manifest().into_iter().filter(|entry| entry.format == "pgdump").collect();
    assert_eq!(dumps.len(), 2);
    for entry in dumps {
        let (_, url) = restore(server, &entry);
        entry.check(|audit| audit.postgres(&url).unwrap());
        let report = Audit::new().postgres(&url).unwrap();
        assert!(!format!("{report:?}").contains(Postgres::PASSWORD));
    }
}

#[test]
fn a_hostile_schema_is_a_finding_or_an_error_and_never_a_pass() {
    let Some(server) = postgres() else { return };
    let entry =
        manifest().into_iter().find(|entry| entry.file == "honest-postgres.sql.gz").unwrap();
    let (database, url) = restore(server, &entry);
    let audit = |url: &str| Audit::new().postgres(url);
    let error = |url: &str| audit(url).unwrap_err().to_string();
    assert_clean(&audit(&url).unwrap());
    assert!(
        error(&url.replace("=evidence", "=public")).contains("schemas hold a store: evidence.")
    );
    assert!(error(&url.replace("=evidence", "=absent")).contains("no schema absent"));
    assert!(error(&url.replace("=evidence", "=a%27b")).contains("letters, digits"));

    server.sql_in(
        &database,
        "UPDATE evidence.receipts SET json = repeat('x', 17000) WHERE seq = 3;
         ALTER TABLE evidence.effects ALTER attempt DROP DEFAULT, ALTER attempt TYPE text",
    );
    let report = audit(&url).unwrap();
    assert!(rules(&report).is_superset(&["content_altered", "malformed_row"].into()));

    server.sql_in(&database, "REVOKE SELECT ON evidence.continuations FROM managed");
    assert!(!audit(&url).unwrap().source.rows.contains_key("continuations"));
    server.sql_in(&database, "REVOKE SELECT ON evidence.approvals FROM managed");
    assert!(
        error(&url).ends_with("`approvals` cannot be read: permission denied for table approvals")
    );

    server.sql_in(&database, "ALTER TABLE evidence.events ENABLE ROW LEVEL SECURITY");
    assert!(error(&url).contains("row-level security"));
}
