//! The Postgres server that a run was pointed at, and the grader's own connections to it.
//!
//! Every query is a simple one and no session state is kept, so a transaction pooler will do.

use std::str::FromStr;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{AssertSqlSafe, ConnectOptions, Row};
use tokio::runtime::Runtime;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A server on which scratch schemas can be made.
pub struct Server {
    /// The user's URL up to its query.
    base: String,
    /// The parameters as they were typed, without `ctrlrun_schema`.
    parameters: Vec<String>,
    /// How to connect to it.
    pub options: PgConnectOptions,
    /// Whether a transaction pooler stands in front of the server.
    pub pooled: bool,
}

impl Server {
    /// Connects, and checks that scratch schemas can be made. The error never holds a password.
    pub fn reach(url: &str) -> Result<Self, String> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let parameters =
            query.split('&').filter(|p| !p.is_empty() && name_of(p) != "ctrlrun_schema");
        let parameters: Vec<String> = parameters.map(Into::into).collect();
        let options = PgConnectOptions::from_str(&format!("{base}?{}", parameters.join("&")))
            .map_err(|why| format!("the store URL cannot be read: {why}"))?
            .extra_float_digits(None)
            .disable_statement_logging();
        let place = format!("{}:{}", options.get_host(), options.get_port());
        let mut server = Self { base: base.into(), parameters, options, pooled: false };
        let unusable = |why| format!("cannot use the Postgres server at {place}: {why}");
        let mut link = Link::open(&server).map_err(unusable)?;
        let may = "SELECT has_database_privilege(current_database(), 'CREATE')::text";
        if link.texts(may).map_err(unusable)? != ["true"] {
            return Err(format!(
                "the role {} lacks the CREATE privilege on the database at {place}, which scratch \
                 schemas need",
                server.options.get_username()
            ));
        }
        server.pooled = server.shares_backends(&mut link).map_err(unusable)?;
        Ok(server)
    }

    /// Without a pooler, each connection has one backend of its own for life.
    fn shares_backends(&self, first: &mut Link) -> sqlx::Result<bool> {
        let ask = "SELECT pg_backend_pid()::text";
        let mut second = Link::open(self)?;
        let (before, other, after) = (first.texts(ask)?, second.texts(ask)?, first.texts(ask)?);
        Ok(before == other || before != after)
    }

    /// The URL that a driver is given for a schema, directly or through a proxy on a local port.
    pub fn url(&self, schema: &str, proxy: Option<u16>) -> String {
        let mut parameters: Vec<&str> = self.parameters.iter().map(String::as_str).collect();
        let mut base = self.base.clone();
        if let Some(port) = proxy {
            // The password may have come from a file, under the server's own address.
            let known: Url = self.options.clone().host("127.0.0.1").to_url_lossy();
            let password = known.password().map(|word| format!(":{word}")).unwrap_or_default();
            base = format!(
                "postgres://{}{password}@127.0.0.1:{port}{}",
                known.username(),
                known.path()
            );
            parameters.retain(|parameter| {
                let name = name_of(parameter);
                !name.starts_with("ssl")
                    && !["host", "hostaddr", "port", "channel_binding"].contains(&name)
            });
            parameters.push("sslmode=disable");
        }
        let schema = format!("ctrlrun_schema={schema}");
        parameters.push(&schema);
        format!("{base}?{}", parameters.join("&"))
    }

    /// A text that may quote a store URL, with the password taken out.
    pub fn redact(&self, text: &str) -> String {
        let typed = self.base.rsplit_once('@').and_then(|(login, _)| login.splitn(3, ':').nth(2));
        let known = self.options.clone().host("localhost").to_url_lossy();
        let mut text = text.to_owned();
        for password in typed.into_iter().chain(known.password()) {
            text = text.replace(&format!(":{password}@"), ":***@");
        }
        for parameter in self.parameters.iter().filter(|p| name_of(p).ends_with("password")) {
            text = text.replace(parameter, "password=***");
        }
        text
    }
}

fn name_of(parameter: &str) -> &str {
    parameter.split_once('=').map_or(parameter, |(name, _)| name)
}

/// A blocking connection.
pub struct Link {
    // Declared first, so that it is dropped while its runtime lives.
    connection: PgConnection,
    runtime: Runtime,
}

impl Link {
    /// Connects, or gives up after a few seconds.
    pub fn open(server: &Server) -> sqlx::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connection = runtime.block_on(async {
            let connecting = tokio::time::timeout(CONNECT_TIMEOUT, server.options.connect());
            connecting.await.map_err(std::io::Error::from)?
        })?;
        Ok(Self { connection, runtime })
    }

    /// Runs statements, and gives the first column of the rows that they return.
    pub fn texts(&mut self, statements: &str) -> sqlx::Result<Vec<String>> {
        let query = sqlx::raw_sql(AssertSqlSafe(statements.to_owned()));
        let rows = self.runtime.block_on(query.fetch_all(&mut self.connection))?;
        rows.iter().map(|row| row.try_get_unchecked(0)).collect()
    }
}
