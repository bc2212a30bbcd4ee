//! The gate and its stores.

mod traces;

use std::sync::Arc;

use ctrlrun_kernel::store::{self, Durability, Options, Store};
use tempfile::TempDir;

/// Makes the URLs of empty stores of one kind.
pub enum Backend {
    Sqlite(TempDir),
    Postgres(&'static ctrlrun_testbed::Postgres),
}

impl Backend {
    pub fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    pub fn postgres() -> Option<Self> {
        ctrlrun_testbed::postgres().filter(|_| cfg!(feature = "postgres")).map(Self::Postgres)
    }

    pub fn url(&self) -> String {
        match self {
            Self::Sqlite(folder) => {
                format!("sqlite://{}/{:x}.db", folder.path().display(), rand::random::<u64>())
            }
            Self::Postgres(server) => server.store_url(&server.create_schema()),
        }
    }

    pub fn store(&self) -> Arc<dyn Store> {
        options().open(&self.url()).unwrap()
    }
}

/// No test here cuts the power.
pub fn options() -> store::Options {
    Options::new().durability(Durability::Normal)
}
