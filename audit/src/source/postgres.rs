//! Reads a Postgres schema in one read-only snapshot. `USAGE` and `SELECT` are enough.

use std::time::Duration;

use ctrlrun_postgres::{Address, Connection, Patience, Purpose};

use super::rows::{Batch, Cell, MAX_VALUE_BYTES, too_large};
use super::snapshot::Snapshot;
use super::tables::Table;
use crate::error::AuditError;
use crate::words::Quoted;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// With `row_security` off, a policy that would hide rows is an error. With no search path, nothing
/// in the store can stand in for a built-in function. An index could be made to leave rows out.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL row_security = off; SET LOCAL search_path = pg_catalog;
    SET LOCAL enable_indexscan = off; SET LOCAL enable_indexonlyscan = off;
    SET LOCAL timezone = 'UTC'; SET LOCAL datestyle = 'ISO'; SET LOCAL lock_timeout = '30s'";

/// The URL without its password.
pub fn shown(address: &Address) -> String {
    let (user, place, database) = (address.user(), address.place(), address.database());
    format!("postgresql://{user}@{place}/{database}?ctrlrun_schema={}", address.schema())
}

pub fn refused(why: ctrlrun_postgres::Error) -> AuditError {
    AuditError::Database(why.to_string())
}

/// Only this crate's names, numbers and the checked schema name are put into its statements.
pub struct Reader {
    connection: Connection,
    schema: String,
}

impl Reader {
    pub fn open(address: &Address) -> Result<Reader, AuditError> {
        let patience = Patience::of(CONNECT_TIMEOUT);
        let mut connection =
            Connection::open(address, Purpose::Reading, &patience).map_err(refused)?;
        // Sorting a large table takes as long as it takes.
        connection.wait_at_most(Duration::MAX);
        let mut reader = Reader { connection, schema: address.schema().to_owned() };
        reader.strings(BEGIN.to_owned())?;
        let sql = format!("SELECT nspname FROM pg_namespace WHERE nspname = '{}'", reader.schema);
        if reader.strings(sql)?.is_empty() {
            let cause = format!("there is no schema {}{}", address.schema(), reader.elsewhere()?);
            return Err(AuditError::NotEvidence(cause));
        }
        Ok(reader)
    }

    fn strings(&mut self, sql: String) -> Result<Vec<String>, AuditError> {
        let outcomes = self.connection.run(&sql).map_err(refused)?;
        Ok(outcomes
            .iter()
            .flat_map(|it| &it.rows)
            .filter_map(|row| row.text(0))
            .map(Into::into)
            .collect())
    }

    /// The columns of a real table that meet a condition on `pg_attribute`.
    fn columns_where(&mut self, table: &Table, condition: &str) -> Result<Vec<String>, AuditError> {
        self.strings(format!(
            "SELECT attname FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
             JOIN pg_namespace n ON n.oid = relnamespace
             WHERE nspname = '{}' AND relname = '{}' AND relkind IN ('r', 'p')
             AND attnum > 0 AND NOT attisdropped AND {condition}",
            self.schema, table.name
        ))
    }
}

impl Snapshot for Reader {
    fn columns(&mut self, table: &Table) -> Result<Vec<String>, AuditError> {
        self.columns_where(table, "true")
    }

    fn may_read(&mut self, table: &Table) -> Result<bool, AuditError> {
        let readable =
            self.columns_where(table, "has_column_privilege(c.oid, attnum, 'SELECT')")?;
        Ok(table.columns.iter().all(|column| readable.iter().any(|name| name == column)))
    }

    fn elsewhere(&mut self) -> Result<String, AuditError> {
        let schemas = self.strings(
            "SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relname IN ('receipts', 'effects') AND relkind IN ('r', 'p')
             GROUP BY nspname HAVING count(*) = 2 ORDER BY nspname LIMIT 50"
                .to_owned(),
        )?;
        let names: Vec<_> = schemas.iter().map(|name| Quoted(name).to_string()).collect();
        Ok(match &names[..] {
            [] => "; no schema of this database holds a store".to_owned(),
            [first, ..] => format!(
                "; these schemas hold a store: {}. Name one in the URL, as in ?ctrlrun_schema={first}",
                names.join(", ")
            ),
        })
    }

    fn size(&mut self, table: &Table) -> Result<u64, AuditError> {
        let count =
            self.strings(format!("SELECT count(*) FROM \"{}\".{}", self.schema, table.name));
        Ok(count?.first().and_then(|count| count.parse().ok()).unwrap_or(0))
    }

    fn scan(
        &mut self,
        table: &'static Table,
        after_seq: Option<i64>,
        sink: &mut dyn FnMut(Batch),
    ) -> Result<(), AuditError> {
        // It stands for a value that is too large: as a value itself, it would be no less wrong.
        const HUGE: &str = "\u{1}huge";
        let integers =
            self.columns_where(table, "atttypid::regtype::text ~ '^(.*int|integer)$'")?;
        let texts = self.columns_where(table, "atttypid = 'text'::regtype")?;
        let among = |names: &[String], column: &str| names.iter().any(|name| name == column);
        let list = table.select_list(&self.columns(table)?, |column| match among(&texts, column) {
            true => format!(
                "CASE WHEN octet_length(\"{column}\") > {MAX_VALUE_BYTES} THEN '{HUGE}'
                 ELSE \"{column}\" END"
            ),
            false => format!("\"{column}\""),
        });
        let is_integer: Vec<_> = table.columns.iter().map(|name| among(&integers, name)).collect();
        // In the order of its key, so that a restored dump gives the same digest.
        let rest = after_seq.map_or("ORDER BY 1".to_owned(), |seq| format!("WHERE seq > {seq}"));
        let sql = format!("SELECT {list} FROM \"{}\".{} {rest}", self.schema, table.name);

        let mut batch = Batch::new(table);
        let read = self.connection.each_row(&sql, |row| {
            for (index, is_integer) in is_integer.iter().enumerate() {
                match row.bytes(index).map(str::from_utf8) {
                    None => batch.push(Cell::Null),
                    Some(Ok(HUGE)) => {
                        return Err(too_large(&format_args!("a value in `{}`", table.name)));
                    }
                    Some(Ok(digits)) if *is_integer => {
                        batch.push(digits.parse().map_or(Cell::OtherType, Cell::Integer));
                    }
                    Some(Ok(text)) => batch.push_text(text.as_bytes()),
                    Some(Err(_)) => batch.push(Cell::NotUtf8),
                }
            }
            batch.end_row(sink);
            Ok(())
        });
        read.map_err(|why| {
            AuditError::Database(format!("the table `{}` cannot be read: {why}", table.name))
        })??;
        sink(batch);
        Ok(())
    }
}
