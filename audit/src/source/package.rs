//! A folder or a zip file, and the one piece of evidence in it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ctrlrun_kernel::internal::untouched::PARTS;
use ctrlrun_reports::internal::{Input, InputRole};
use zip::ZipArchive;

use super::digest::Hashing;
use super::form::{Content, Form};
use crate::error::AuditError;
use crate::words::Quoted;

/// Room for `handover/project/.ctrlrun/state.db`.
const DEEPEST: usize = 4;
const MOST_FILES: usize = 10_000;

/// A store shrinks about tenfold. What grows by far more was made to fill the disk.
const MOST_GROWTH: u64 = 200;
const ALWAYS_UNPACKED_BYTES: u64 = 256 << 20;

pub struct Package {
    pub path: PathBuf,
    zip: Option<ZipArchive<File>>,
}

impl Package {
    pub fn folder(path: &Path) -> Package {
        Package { path: path.to_owned(), zip: None }
    }

    pub fn zip(path: &Path) -> Result<Package, AuditError> {
        let zip = ZipArchive::new(File::open(path)?).map_err(unzippable)?;
        Ok(Package { path: path.to_owned(), zip: Some(zip) })
    }

    pub fn is_zip(&self) -> bool {
        self.zip.is_some()
    }

    /// The file on disk that holds a member.
    pub fn file_of(&self, member: &str) -> PathBuf {
        if self.is_zip() { self.path.clone() } else { self.path.join(member) }
    }

    /// How a report names a member.
    pub fn name_of(&self, member: &str) -> String {
        match self.is_zip() {
            true => format!("{member} in {}", self.path.display()),
            false => self.path.join(member).display().to_string(),
        }
    }

    fn content(&mut self, member: &str) -> Result<Content<'_>, AuditError> {
        Ok(match &mut self.zip {
            Some(zip) => Content::of(zip.by_name(member).map_err(unzippable)?)?,
            None => Content::of(File::open(self.path.join(member))?)?,
        })
    }

    fn members(&self) -> Result<Vec<String>, AuditError> {
        let mut members = Vec::new();
        match &self.zip {
            Some(zip) => {
                for name in zip.file_names() {
                    members.push(name.map_err(unzippable)?.into_owned());
                }
            }
            None => list(&self.path, Path::new(""), &mut members)?,
        }
        if members.len() > MOST_FILES {
            let cause = format!("it holds more than {MOST_FILES} files; name the store itself");
            return Err(AuditError::NotEvidence(cause));
        }
        members.sort_unstable();
        Ok(members)
    }

    /// Its one store or, with no store, its one export.
    pub fn choose(&mut self) -> Result<(String, Form), AuditError> {
        let mut forms = Vec::new();
        for member in self.members()? {
            match self.content(&member).map(|content| content.form) {
                Ok(form) => forms.push((member, form)),
                // It could be a second store, so it cannot be passed over.
                Err(why) => {
                    return Err(AuditError::NotEvidence(format!("{}: {why}", Quoted(&member))));
                }
            }
        }
        let with = |wanted| forms.iter().filter(move |(_, form)| *form == wanted);
        for (wanted, noun) in [(Form::Database, "databases"), (Form::Export, "exports")] {
            match with(wanted).collect::<Vec<_>>()[..] {
                [] => {}
                [only] => return Ok(only.clone()),
                ref several => {
                    let names: Vec<_> =
                        several.iter().take(10).map(|(name, _)| Quoted(name).to_string()).collect();
                    let (count, names) = (several.len(), names.join(", "));
                    let cause = format!("it holds {count} {noun}; name one of them: {names}");
                    return Err(AuditError::NotEvidence(cause));
                }
            }
        }
        if let Some((dump, _)) = [Form::PlainDump, Form::ClusterDump, Form::ArchivedDump]
            .into_iter()
            .flat_map(with)
            .next()
        {
            // A dump in the directory format is restored by naming its folder.
            let name = dump.strip_suffix("toc.dat").unwrap_or(dump);
            let name = if self.is_zip() { name.to_owned() } else { self.name_of(name) };
            let archive = self.path.to_string_lossy();
            let unzip = self
                .is_zip()
                .then(|| format!("unzip {}", shlex::try_quote(&archive).unwrap_or_default()));
            self.content(dump)?.check_is_readable(&name, unzip)?;
        }
        Err(AuditError::not_evidence("it holds no SQLite database and no export of receipts"))
    }

    /// The members that make up a database, each with what its unpacked name ends in.
    pub fn parts_of(&self, database: &str) -> Vec<(String, &'static str)> {
        let holds = |name: &String| match &self.zip {
            Some(zip) => zip.index_for_name(name).is_some(),
            None => self.path.join(name).is_file(),
        };
        let stem = database.strip_suffix(".gz").or(database.strip_suffix(".GZ"));
        let side = |suffix: &&'static str| {
            let plain = format!("{}{suffix}", stem.unwrap_or(database));
            // The log of a live store beside its compressed backup is no part of the backup.
            let is_anothers = stem.is_some_and(|stem| holds(&stem.to_owned()));
            let names = [Some(format!("{plain}.gz")), (!is_anothers).then_some(plain)];
            Some((names.into_iter().flatten().find(holds)?, *suffix))
        };
        [(database.to_owned(), "")].into_iter().chain(PARTS[1..].iter().filter_map(side)).collect()
    }

    pub fn is_compressed(&mut self, member: &str) -> Result<bool, AuditError> {
        Ok(self.is_zip() || self.content(member)?.is_gzipped)
    }

    /// Writes a member out, and gives the digest of what it held.
    pub fn unpack(&mut self, member: &str, target: &mut File) -> Result<Input, AuditError> {
        let packed = fs::metadata(self.file_of(member))?.len();
        let limit = packed.saturating_mul(MOST_GROWTH).max(ALWAYS_UNPACKED_BYTES);
        let name = format!("{}, unpacked", self.name_of(member));
        let mut bytes = Hashing::new(self.content(member)?.bytes);
        if io::copy(&mut (&mut bytes).take(limit), target)? == limit {
            return Err(AuditError::NotEvidence(format!(
                "{} unpacks to more than {MOST_GROWTH} times its size; unpack it yourself if you \
                 trust it",
                Quoted(member)
            )));
        }
        Ok(bytes.finish(InputRole::Store, &name)?)
    }

    /// The digests of the files on disk that hold these members.
    pub fn digests<'a>(&self, members: impl Iterator<Item = &'a str>) -> io::Result<Vec<Input>> {
        let mut files: Vec<_> = members.map(|member| self.file_of(member)).collect();
        files.dedup();
        let digest = |path: &PathBuf| {
            Hashing::new(File::open(path)?).finish(InputRole::Store, &path.display().to_string())
        };
        files.iter().map(digest).collect()
    }
}

fn unzippable(error: zip::result::ZipError) -> AuditError {
    AuditError::NotEvidence(format!("the zip file cannot be read: {error}"))
}

/// Adds the files under `root/inner`, by their paths from `root`.
fn list(root: &Path, inner: &Path, files: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(root.join(inner))? {
        let entry = entry?;
        let path = inner.join(entry.file_name());
        if files.len() > MOST_FILES {
            break;
        } else if entry.path().is_file() {
            files.push(path.to_string_lossy().into_owned());
        } else if entry.file_type()?.is_dir() && path.components().count() < DEEPEST {
            list(root, &path, files)?;
        }
    }
    Ok(())
}
