//! A database that can be opened, and opened again.

use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;

use ctrlrun_kernel::internal::untouched::{COPY, PARTS, beside};
use ctrlrun_reports::internal::Input;
use tempfile::TempDir;

use super::digest::StoreFile;
use super::package::Package;
use super::postgres;
use super::snapshot::Snapshot;
use super::sqlite;
use crate::error::AuditError;

pub enum Store {
    Sqlite {
        /// As the user wrote it.
        name: String,
        /// SQLite keeps its side files beside the file that a link points to.
        real: PathBuf,
    },
    /// A SQLite database that must be unpacked first, from these members.
    Packed(Package, Vec<(String, &'static str)>),
    Postgres(Box<ctrlrun_postgres::Address>),
}

/// A view of a store, and what identifies it.
pub struct Opened {
    // It is dropped first, while the files are still open.
    pub snapshot: Box<dyn Snapshot>,
    /// The files that are read in place, and are yet to be hashed.
    pub files: Vec<StoreFile>,
    pub digests: Vec<Input>,
}

impl Store {
    pub fn open(&mut self) -> Result<Opened, AuditError> {
        let (mut files, mut digests) = (Vec::new(), Vec::new());
        let snapshot: Box<dyn Snapshot> = match self {
            Store::Sqlite { name, real } => {
                for suffix in PARTS {
                    match StoreFile::open(format!("{name}{suffix}"), &beside(real, suffix)) {
                        Err(error) if error.kind() == ErrorKind::NotFound => {}
                        file => files.push(file?),
                    }
                }
                Box::new(sqlite::Reader::open(real)?)
            }
            Store::Packed(package, parts) => {
                let folder = TempDir::with_prefix("ctrlrun-audit-").map_err(AuditError::Scratch)?;
                digests = package.digests(parts.iter().map(|(member, _)| member.as_str()))?;
                for (member, suffix) in parts {
                    let target = File::create(folder.path().join(format!("{COPY}{suffix}")));
                    digests
                        .push(package.unpack(member, &mut target.map_err(AuditError::Scratch)?)?);
                }
                Box::new(sqlite::Reader::of_copy(folder)?)
            }
            Store::Postgres(address) => Box::new(postgres::Reader::open(address)?),
        };
        Ok(Opened { snapshot, files, digests })
    }

    /// Whether it came with a write-ahead log, which holds a SQLite store's latest records.
    pub fn has_log(&self) -> bool {
        match self {
            Store::Sqlite { real, .. } => beside(real, "-wal").exists(),
            Store::Packed(_, parts) => parts.iter().any(|(_, suffix)| *suffix == "-wal"),
            Store::Postgres(_) => false,
        }
    }

    /// Whether a writer may be at work.
    pub fn may_be_live(&self) -> bool {
        match self {
            Store::Sqlite { .. } => self.has_log(),
            Store::Packed(..) => false,
            Store::Postgres(_) => true,
        }
    }

    /// What `--store-url` takes for it, if a command could change it. It holds no password.
    pub fn url(&self) -> Option<String> {
        match self {
            Store::Sqlite { name, .. } => Some(format!("sqlite://{name}")),
            Store::Packed(..) => None,
            Store::Postgres(address) => Some(postgres::shown(address)),
        }
    }
}
