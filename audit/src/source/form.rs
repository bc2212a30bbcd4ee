//! What a file holds, told from its first bytes.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::bufread::MultiGzDecoder;

use crate::error::AuditError;

const HEAD_BYTES: u64 = 4096;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Database,
    Export,
    Zip,
    Tar,
    /// SQL, for `psql`.
    PlainDump,
    /// SQL from `pg_dumpall`, which makes its own databases.
    ClusterDump,
    /// The custom and tar formats, for `pg_restore`.
    ArchivedDump,
    Other,
}

/// A file's content, out of its gzip wrapper if it has one.
pub struct Content<'a> {
    pub form: Form,
    pub is_gzipped: bool,
    pub bytes: Box<dyn BufRead + 'a>,
}

impl<'a> Content<'a> {
    /// It reads the input only once, so that may be a pipe.
    pub fn of(input: impl Read + 'a) -> io::Result<Content<'a>> {
        let (mut head, mut bytes) = peek(input)?;
        let is_gzipped = head.starts_with(GZIP_MAGIC);
        if is_gzipped {
            (head, bytes) = peek(Gunzip(MultiGzDecoder::new(bytes)))?;
        }
        Ok(Content { form: Form::of(&head), is_gzipped, bytes })
    }

    /// Says how to get at the evidence in a form that cannot be audited as it is.
    /// `unpack` is a command that must come first.
    pub fn check_is_readable(&self, name: &str, unpack: Option<String>) -> Result<(), AuditError> {
        let file = shlex::try_quote(name).unwrap_or_default();
        let restore = |program: &str, flag: &str| match self.is_gzipped {
            true => format!("gunzip -c {file} | {program}"),
            false => format!("{program} {flag}{file}"),
        };
        let mut commands = Vec::from_iter(unpack);
        let (create, audit) = ("createdb evidence", "ctrlrun audit postgresql://localhost/");
        commands.extend(match self.form {
            Form::PlainDump => vec![
                create.into(),
                restore("psql -X -q -d evidence", "-f "),
                format!("{audit}evidence"),
            ],
            Form::ClusterDump => vec![
                restore("psql -X -q -d postgres", "-f "),
                format!("{audit}THE_STORES_DATABASE"),
            ],
            Form::ArchivedDump => vec![
                create.into(),
                restore("pg_restore --no-owner --no-acl -d evidence", ""),
                format!("{audit}evidence"),
            ],
            Form::Tar => {
                return Err(AuditError::NotEvidence(format!(
                    "it is a tar archive; unpack it with `tar -xf {file}`, and audit the folder"
                )));
            }
            Form::Database | Form::Export | Form::Zip | Form::Other => return Ok(()),
        });
        let commands = commands.join("\n  ");
        Err(AuditError::NotEvidence(format!(
            "it is a pg_dump file. A dump can run commands, so restore it on a throwaway machine:\n  \
             {commands}\n\
             If the store is not in the schema `public`, the audit names the one that holds it."
        )))
    }
}

fn peek<'a>(mut input: impl Read + 'a) -> io::Result<(Vec<u8>, Box<dyn BufRead + 'a>)> {
    let mut head = Vec::new();
    (&mut input).take(HEAD_BYTES).read_to_end(&mut head)?;
    let whole = Cursor::new(head.clone()).chain(input);
    Ok((head, Box::new(BufReader::with_capacity(1 << 16, whole))))
}

/// Its errors say that the compressed file is at fault.
struct Gunzip<R>(MultiGzDecoder<R>);

impl<R: BufRead> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            io::Error::new(error.kind(), format!("the compressed file is cut or damaged: {error}"))
        })
    }
}

impl Form {
    fn of(head: &[u8]) -> Form {
        let text = String::from_utf8_lossy(head);
        let text = text.trim_start_matches('\u{feff}').trim_start();
        let first_line = text.lines().next().unwrap_or_default();
        match head {
            _ if head.starts_with(b"SQLite format 3\0") => Form::Database,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Form::Zip,
            _ if head.starts_with(b"PGDMP") || head.starts_with(b"toc.dat\0") => Form::ArchivedDump,
            _ if head.get(257..262) == Some(b"ustar") => Form::Tar,
            _ if text.starts_with("--") && text.contains("PostgreSQL database cluster") => {
                Form::ClusterDump
            }
            _ if text.starts_with("--") && text.contains("PostgreSQL database") => Form::PlainDump,
            _ if first_line.starts_with('{') && is_of_a_receipt(first_line) => Form::Export,
            _ => Form::Other,
        }
    }
}

/// With sorted keys, long arguments can push `receipt_id` past the head.
fn is_of_a_receipt(line: &str) -> bool {
    line.contains(r#""receipt_id""#) || line.starts_with(r#"{"action":"#)
}
