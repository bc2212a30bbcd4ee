//! Finds the store or the export in what was handed over.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use ctrlrun_kernel::internal::untouched::{PARTS, beside};
use ctrlrun_postgres::Address;
use ctrlrun_reports::internal::Input;

use super::form::{Content, Form};
use super::package::Package;
use super::postgres;
use super::store::Store;
use crate::error::AuditError;

/// What an audit is to read.
pub struct Evidence<'a> {
    /// How the report names it.
    pub(crate) location: String,
    pub(crate) records: Records<'a>,
    files: Vec<PathBuf>,
}

pub enum Records<'a> {
    Store(Store),
    /// Receipts alone. One that was unpacked from a zip file comes with its digests.
    Export(Box<dyn Read + 'a>, Vec<Input>),
}

/// The kinds of evidence, where the rules must tell them apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    Sqlite,
    Postgres,
    Export,
}

impl Medium {
    pub fn name(self) -> &'static str {
        ["sqlite", "postgres", "jsonl"][self as usize]
    }
}

impl<'a> Evidence<'a> {
    /// A SQLite store or an export: as it is, compressed, or in a folder or a zip file.
    pub fn path(path: &Path) -> Result<Evidence<'a>, AuditError> {
        let location = path.display().to_string();
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            return Evidence::within(Package::folder(path));
        }
        // A pipe can be read only once.
        if metadata.is_file() {
            let form = Content::of(&file)?.form;
            match (form, path.parent(), path.file_name().and_then(|name| name.to_str())) {
                (Form::Zip, ..) => return Evidence::within(Package::zip(path)?),
                (Form::Database, Some(folder), Some(name)) => {
                    return Evidence::database(Package::folder(folder), name);
                }
                (Form::Database, ..) => return Evidence::in_place(path),
                _ => file.rewind()?,
            }
        }
        Ok(Evidence { files: vec![path.to_owned()], ..Evidence::export(file, &location) })
    }

    /// The schema that the URL's `ctrlrun_schema` names, or `public`.
    pub fn postgres(url: &str) -> Result<Evidence<'a>, AuditError> {
        let address = Box::new(Address::parse(url).map_err(postgres::refused)?);
        let location = postgres::shown(&address);
        Ok(Evidence { location, records: Records::Store(Store::Postgres(address)), files: vec![] })
    }

    /// Receipts in JSON lines, which may be compressed. `name` stands for them in the report.
    pub fn export(input: impl Read + 'a, name: &str) -> Evidence<'a> {
        let records = Records::Export(Box::new(input), Vec::new());
        Evidence { location: name.to_owned(), records, files: Vec::new() }
    }

    /// Whether it is receipts alone.
    pub fn is_export(&self) -> bool {
        self.medium() == Medium::Export
    }

    /// The files that it is read from, which no report may replace.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    pub(crate) fn medium(&self) -> Medium {
        match self.records {
            Records::Store(Store::Postgres(_)) => Medium::Postgres,
            Records::Store(_) => Medium::Sqlite,
            Records::Export(..) => Medium::Export,
        }
    }

    fn within(mut package: Package) -> Result<Evidence<'a>, AuditError> {
        let (member, form) = package.choose()?;
        if form == Form::Database {
            return Evidence::database(package, &member);
        } else if !package.is_zip() {
            return Evidence::path(&package.file_of(&member));
        }
        let mut copy = tempfile::tempfile().map_err(AuditError::Scratch)?;
        let mut digests = package.digests([member.as_str()].into_iter())?;
        digests.push(package.unpack(&member, &mut copy)?);
        copy.rewind()?;
        let records = Records::Export(Box::new(copy), digests);
        Ok(Evidence { location: package.name_of(&member), records, files: vec![package.path] })
    }

    fn database(mut package: Package, member: &str) -> Result<Evidence<'a>, AuditError> {
        let parts = package.parts_of(member);
        if !package.is_compressed(member)? && !parts[1..].iter().any(|it| it.0.ends_with(".gz")) {
            return Evidence::in_place(&package.file_of(member));
        }
        let files = parts.iter().map(|(part, _)| package.file_of(part)).collect();
        let location = package.name_of(member);
        Ok(Evidence { location, records: Records::Store(Store::Packed(package, parts)), files })
    }

    fn in_place(path: &Path) -> Result<Evidence<'a>, AuditError> {
        let (location, real) = (path.display().to_string(), path.canonicalize()?);
        let files = PARTS.iter().chain(&["-shm"]).map(|suffix| beside(&real, suffix)).collect();
        let records = Records::Store(Store::Sqlite { name: location.clone(), real });
        Ok(Evidence { location, records, files })
    }
}
