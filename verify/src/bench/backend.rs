//! Where scratch stores are made. Each is gone when dropped.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use ctrlrun_scenarios::internal::{Link, Server};
use tempfile::TempDir;

use crate::failure::Failure;

const FILE: &str = "state.db";

pub enum Backend {
    Sqlite(PathBuf),
    Postgres(Box<Server>),
}

pub enum Scratch<'a> {
    Folder(TempDir),
    Schema(&'a Server, String),
}

impl Backend {
    pub fn reach(url: &str) -> Result<Backend, Failure> {
        match url.split_once("://") {
            None if url == "sqlite" => Ok(Backend::Sqlite(std::env::temp_dir())),
            Some(("sqlite", folder)) if Path::new(folder).is_dir() => {
                Ok(Backend::Sqlite(folder.into()))
            }
            Some(("postgres" | "postgresql", _)) => {
                Ok(Backend::Postgres(Box::new(Server::reach(url).map_err(Failure::usage)?)))
            }
            _ => Err(Failure::usage(
                "--store-url is `sqlite`, `sqlite://` and a folder that exists, or a postgresql:// URL",
            )),
        }
    }

    pub fn is_sqlite(&self) -> bool {
        matches!(self, Backend::Sqlite(_))
    }

    pub fn scratch(&self) -> Result<Scratch<'_>, Failure> {
        let refused = |why: &dyn fmt::Display| {
            Failure::usage(format!("cannot make a scratch store for {self}: {why}"))
        };
        match self {
            Backend::Sqlite(folder) => TempDir::with_prefix_in("ctrlrun-bench-", folder)
                .map(Scratch::Folder)
                .map_err(|why| refused(&why)),
            Backend::Postgres(server) => {
                let name = format!("ctrlrun_bench_{:016x}", rand::random::<u64>());
                execute(server, &format!("CREATE SCHEMA {name}")).map_err(|why| refused(&why))?;
                Ok(Scratch::Schema(server, name))
            }
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Backend::Sqlite(folder) => write!(f, "sqlite in {}", folder.display()),
            Backend::Postgres(server) => {
                write!(f, "postgres at {}:{}", server.options.get_host(), server.options.get_port())
            }
        }
    }
}

fn execute(server: &Server, statement: &str) -> Result<(), String> {
    let executed = Link::open(server).and_then(|mut link| link.texts(statement));
    executed.map(drop).map_err(|why| why.to_string())
}

impl Scratch<'_> {
    pub fn url(&self) -> String {
        match self {
            Scratch::Folder(folder) => format!("sqlite://{}", folder.path().join(FILE).display()),
            Scratch::Schema(server, name) => server.url(name, None),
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
            && let Err(why) = execute(server, &format!("DROP SCHEMA {name} CASCADE"))
        {
            tracing::warn!("cannot drop the scratch schema {name}: {why}");
        }
    }
}
