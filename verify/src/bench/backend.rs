//! Where scratch stores are made. Each is gone when dropped.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{fmt, fs, io};

use ctrlrun_harness::internal::{Cleanup, ScratchFolder, Server};
use ctrlrun_postgres::{KEYWORD_STRING, is_keyword_string};

use crate::failure::Failure;

const FILE: &str = "state.db";

pub enum Backend {
    Sqlite(PathBuf),
    Postgres(Arc<Server>),
}

pub enum Scratch {
    Folder(ScratchFolder),
    Schema { url: String, _cleanup: Cleanup },
}

impl Backend {
    pub fn reach(url: &str, interrupted: &Arc<AtomicBool>) -> Result<Backend, Failure> {
        match url.split_once("://") {
            None if url == "sqlite" => Ok(Backend::Sqlite(std::env::temp_dir())),
            Some(("sqlite", folder)) if Path::new(folder).is_dir() => {
                Ok(Backend::Sqlite(folder.into()))
            }
            Some(("postgres" | "postgresql", _)) => Ok(Backend::Postgres(Arc::new(
                Server::reach(url, interrupted).map_err(Failure::usage)?,
            ))),
            _ if is_keyword_string(url) => Err(Failure::usage(KEYWORD_STRING)),
            _ => Err(Failure::usage(
                "--store-url is `sqlite`, `sqlite://` and a folder that exists, or a postgresql:// URL",
            )),
        }
    }

    pub fn is_sqlite(&self) -> bool {
        matches!(self, Backend::Sqlite(_))
    }

    pub fn scratch(&self) -> Result<Scratch, Failure> {
        let refused = |why: &dyn fmt::Display| {
            Failure::usage(format!("cannot make a scratch store for {self}: {why}"))
        };
        match self {
            Backend::Sqlite(folder) => ScratchFolder::new("ctrlrun-bench-", folder)
                .map(Scratch::Folder)
                .map_err(|why| refused(&why)),
            Backend::Postgres(server) => {
                let name = format!("ctrlrun_bench_{:016x}", rand::random::<u64>());
                let _cleanup = server.cleanup(&name);
                server.create_schema(&name).map_err(|why| refused(&why))?;
                Ok(Scratch::Schema { url: server.url(&name, None), _cleanup })
            }
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Backend::Sqlite(folder) => write!(f, "sqlite in {}", folder.display()),
            Backend::Postgres(server) => write!(f, "postgres at {}", server.address.place()),
        }
    }
}

impl Scratch {
    pub fn url(&self) -> String {
        match self {
            Scratch::Folder(folder) => format!("sqlite://{}", folder.path().join(FILE).display()),
            Scratch::Schema { url, .. } => url.clone(),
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
