//! The SHA-256 of each input, so that a report says what it is about.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use ctrlrun_kernel::internal::untouched::{Stamp, stamp};
use ctrlrun_reports::internal::{Input, InputRole};
use ring::digest::{Context, SHA256};

use super::rows::Batch;

/// Hashes what is read through it.
pub struct Hashing<R> {
    inner: R,
    context: Context,
}

impl<R: Read> Hashing<R> {
    pub fn new(inner: R) -> Self {
        Hashing { inner, context: Context::new(&SHA256) }
    }

    /// Reads whatever is left, and names the whole.
    pub fn finish(mut self, role: InputRole, name: &str) -> io::Result<Input> {
        io::copy(&mut BufReader::with_capacity(1 << 18, &mut self), &mut io::sink())?;
        Ok(Input::new(role, name, hex::encode(self.context.finish())))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.context.update(&buffer[..length]);
        Ok(length)
    }
}

/// A file of a SQLite store. It must stay open as long as the store does: on Unix, closing a file
/// drops all of the process's locks on it.
pub struct StoreFile {
    name: String,
    path: PathBuf,
    file: File,
    before: Stamp,
}

impl StoreFile {
    pub fn open(name: String, path: &Path) -> io::Result<StoreFile> {
        Ok(StoreFile { name, before: stamp(path), file: File::open(path)?, path: path.to_owned() })
    }

    pub fn digest(&self) -> io::Result<Input> {
        Hashing::new(&self.file).finish(InputRole::Store, &self.name)
    }

    pub fn has_changed(&self) -> bool {
        stamp(&self.path) != self.before
    }
}

/// A server has no file to hash, so the rows that were read stand for it.
pub struct RowDigest {
    context: Context,
    table: &'static str,
}

impl Default for RowDigest {
    fn default() -> Self {
        RowDigest { context: Context::new(&SHA256), table: "" }
    }
}

impl RowDigest {
    pub fn add(&mut self, batch: &Batch) {
        if std::mem::replace(&mut self.table, batch.table.name) != batch.table.name {
            self.context.update(format!("[{}]", self.table).as_bytes());
        }
        batch.encode(|bytes| self.context.update(bytes));
    }

    pub fn finish(self) -> Input {
        Input::new(InputRole::Store, "the rows that were read", hex::encode(self.context.finish()))
    }
}
