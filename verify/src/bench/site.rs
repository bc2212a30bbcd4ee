//! Where scratch stores are made. Each is gone when dropped.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, io};

use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{AssertSqlSafe, Connection};
use tempfile::TempDir;

use crate::failure::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const FILE: &str = "state.db";

pub enum Site {
    Sqlite(PathBuf),
    Postgres(Box<Server>),
}

pub struct Server {
    /// Without `ctrlrun_schema`, and ready for one more parameter.
    url: String,
    options: PgConnectOptions,
}

pub enum Scratch<'a> {
    Folder(TempDir),
    Schema(&'a Server, String),
}

impl Site {
    pub fn parse(url: &str) -> Result<Site, Failure> {
        match url.split_once("://") {
            None if url == "sqlite" => Ok(Site::Sqlite(std::env::temp_dir())),
            Some(("sqlite", folder)) if Path::new(folder).is_dir() => {
                Ok(Site::Sqlite(folder.into()))
            }
            Some(("postgres" | "postgresql", _)) => {
                let (base, query) = url.split_once('?').unwrap_or((url, ""));
                let kept =
                    query.split('&').filter(|p| !p.is_empty() && !p.starts_with("ctrlrun_schema="));
                let url = kept.fold(format!("{base}?"), |url, parameter| url + parameter + "&");
                let options: PgConnectOptions = url
                    .parse()
                    .map_err(|why| Failure::usage(format!("--store-url is not valid: {why}")))?;
                // A transaction pooler refuses this startup parameter.
                let options = options.extra_float_digits(None);
                Ok(Site::Postgres(Box::new(Server { url, options })))
            }
            _ => Err(Failure::usage(
                "--store-url is `sqlite`, `sqlite://` and a folder that exists, or a postgresql:// URL",
            )),
        }
    }

    pub fn is_sqlite(&self) -> bool {
        matches!(self, Site::Sqlite(_))
    }

    pub fn scratch(&self) -> Result<Scratch<'_>, Failure> {
        let refused = |why: &dyn fmt::Display| {
            Failure::usage(format!("cannot make a scratch store for {self}: {why}"))
        };
        match self {
            Site::Sqlite(folder) => TempDir::with_prefix_in("ctrlrun-bench-", folder)
                .map(Scratch::Folder)
                .map_err(|why| refused(&why)),
            Site::Postgres(server) => {
                let name = format!("ctrlrun_bench_{:016x}", rand::random::<u64>());
                server.execute(format!("CREATE SCHEMA {name}")).map_err(|why| refused(&why))?;
                Ok(Scratch::Schema(server, name))
            }
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Site::Sqlite(folder) => write!(f, "sqlite in {}", folder.display()),
            Site::Postgres(server) => {
                write!(f, "postgres at {}:{}", server.options.get_host(), server.options.get_port())
            }
        }
    }
}

impl Server {
    fn execute(&self, statement: String) -> sqlx::Result<()> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let connecting = PgConnection::connect_with(&self.options);
            let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
            let mut connection = connected.map_err(io::Error::from)??;
            sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await?;
            connection.close().await
        })
    }
}

impl Scratch<'_> {
    pub fn url(&self) -> String {
        match self {
            Scratch::Folder(folder) => format!("sqlite://{}", folder.path().join(FILE).display()),
            Scratch::Schema(server, name) => format!("{}ctrlrun_schema={name}", server.url),
        }
    }

    /// Moves a SQLite store out. Its last connection has closed, so it is one file.
    pub fn save(&self, target: &Path) -> io::Result<()> {
        let Scratch::Folder(folder) = self else { return Err(io::ErrorKind::Unsupported.into()) };
        let source = folder.path().join(FILE);
        fs::hard_link(&source, target).or_else(|_| {
            io::copy(&mut fs::File::open(&source)?, &mut fs::File::create_new(target)?).map(drop)
        })
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if let Scratch::Schema(server, name) = self
            && let Err(why) = server.execute(format!("DROP SCHEMA {name} CASCADE"))
        {
            tracing::warn!("cannot drop the scratch schema {name}: {why}");
        }
    }
}
