//! Reads a Postgres schema in one read-only snapshot. `USAGE` and `SELECT` are enough.

use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{AssertSqlSafe, Connection, Row, ValueRef};
use tokio::runtime::Runtime;
use url::Url;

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

pub struct Address {
    options: PgConnectOptions,
    schema: String,
    /// The URL without its password.
    pub shown: String,
}

impl Address {
    pub fn parse(text: &str) -> Result<Address, AuditError> {
        let bad = |why: &str| AuditError::Database(format!("the URL is not valid: {why}"));
        let mut url = Url::parse(text).map_err(|error| bad(&error.to_string()))?;
        let mut schema = "public".to_owned();
        let mut pairs: Vec<_> = url.query_pairs().into_owned().collect();
        for (_, name) in pairs.extract_if(.., |(key, _)| key == "ctrlrun_schema") {
            schema = name;
        }
        if schema.is_empty() || !schema.chars().all(|c| c.is_alphanumeric() || c == '_') {
            return Err(bad("`ctrlrun_schema` takes letters, digits and `_`"));
        }
        url.query_pairs_mut().clear().extend_pairs(pairs);
        let options: PgConnectOptions =
            url.as_str().parse().map_err(|error: sqlx::Error| bad(&error.to_string()))?;
        let shown = format!(
            "postgresql://{}@{}:{}/{}?ctrlrun_schema={schema}",
            options.get_username(),
            options.get_host(),
            options.get_port(),
            options.get_database().unwrap_or_default(),
        );
        // A transaction pooler refuses this startup parameter.
        Ok(Address { options: options.extra_float_digits(None), schema, shown })
    }
}

pub struct Reader {
    connection: PgConnection,
    runtime: Runtime,
    schema: String,
}

impl Reader {
    pub fn open(address: &Address) -> Result<Reader, AuditError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connecting = PgConnection::connect_with(&address.options);
        let connection = runtime
            .block_on(async { tokio::time::timeout(CONNECT_TIMEOUT, connecting).await })
            .map_err(|_| AuditError::Database("the server did not answer in time".to_owned()))??;
        let mut reader = Reader { connection, runtime, schema: address.schema.clone() };
        reader.strings(BEGIN.to_owned())?;
        let sql = format!("SELECT nspname FROM pg_namespace WHERE nspname = '{}'", reader.schema);
        if reader.strings(sql)?.is_empty() {
            let cause = format!("there is no schema {}{}", address.schema, reader.elsewhere()?);
            return Err(AuditError::NotEvidence(cause));
        }
        Ok(reader)
    }

    /// Runs a statement unprepared, as a pooler needs. Values arrive as text, a row at a time.
    fn each_row(
        &mut self,
        sql: String,
        mut each: impl FnMut(&sqlx::postgres::PgRow) -> Result<(), AuditError>,
    ) -> Result<(), AuditError> {
        self.runtime.block_on(async {
            // Only this crate's names, numbers and the checked schema name are put into `sql`.
            let mut rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch(&mut self.connection);
            while let Some(row) = rows.try_next().await? {
                each(&row)?;
            }
            Ok(())
        })
    }

    fn strings(&mut self, sql: String) -> Result<Vec<String>, AuditError> {
        let mut strings = Vec::new();
        self.each_row(sql, |row| Ok(row.try_get_unchecked(0).map(|text| strings.push(text))?))?;
        Ok(strings)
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
        self.each_row(sql, |row| {
            for (index, is_integer) in is_integer.iter().enumerate() {
                let value = row.try_get_raw(index)?;
                match value.as_str() {
                    _ if value.is_null() => batch.push(Cell::Null),
                    Ok(HUGE) => {
                        return Err(too_large(&format_args!("a value in `{}`", table.name)));
                    }
                    Ok(digits) if *is_integer => {
                        batch.push(digits.parse().map_or(Cell::OtherType, Cell::Integer));
                    }
                    Ok(text) => batch.push_text(text.as_bytes()),
                    Err(_) => batch.push(Cell::NotUtf8),
                }
            }
            batch.end_row(sink);
            Ok(())
        })
        .map_err(|error| match error {
            AuditError::Database(why) => {
                AuditError::Database(format!("the table `{}` cannot be read: {why}", table.name))
            }
            other => other,
        })?;
        sink(batch);
        Ok(())
    }
}
