//! Evidence in the forms in which it is handed over.

use std::fs;
use std::io::Write;
use std::path::Path;

use ctrlrun_audit::Audit;
use ctrlrun_testbed::fixture;
use flate2::write::GzEncoder;
use tempfile::{TempDir, tempdir};
use zip::write::SimpleFileOptions;

use crate::support::{Sample, assert_clean, rules};

type Files<'a> = &'a [(&'a str, &'a [u8])];

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(bytes).unwrap();
    packed.finish().unwrap()
}

fn folder(files: Files) -> TempDir {
    let folder = tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

fn zipped(files: Files) -> TempDir {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in files {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    folder(&[("all.zip", zip.finish().unwrap().get_ref())])
}

fn refusal(path: impl AsRef<Path>) -> String {
    Audit::new().file(path).unwrap_err().to_string()
}

#[test]
fn a_store_is_read_with_its_log_from_every_package() {
    let sample = Sample::rich();
    let writer = sample.connect();
    writer.execute_batch("UPDATE receipts SET hash = NULL WHERE seq = 5").unwrap();
    let read = |name| fs::read(sample.folder.path().join(name)).unwrap();
    let (store, log) = (read("honest-rich.db"), read("honest-rich.db-wal"));
    let export = fs::read(Sample::new("honest-export.jsonl").path).unwrap();
    let project: Files = &[
        ("shop/.ctrlrun/state.db", &store),
        ("shop/.ctrlrun/state.db-wal", &log),
        ("shop/.ctrlrun/receipts.jsonl", &export),
        ("__MACOSX/shop/._state.db", b"\0\x05\x16\x07"),
    ];
    for (package, name) in [
        (folder(project), ""),
        (zipped(project), "all.zip"),
        (folder(&[("s.db.gz", &gzipped(&store)), ("s.db-wal.gz", &gzipped(&log))]), "s.db.gz"),
        (folder(&[("s.db.gz", &gzipped(&store)), ("s.db-wal", &log)]), ""),
        (folder(&[("s.db", &store), ("s.db-wal.gz", &gzipped(&log))]), "s.db"),
    ] {
        let report = Audit::new().file(package.path().join(name)).unwrap();
        assert_eq!(rules(&report), ["hash_missing"].into(), "{}", report.source.location);
        assert!(!report.limits.concat().contains("-wal"));
    }
    let report = Audit::new().file(zipped(&project[..1]).path().join("all.zip")).unwrap();
    assert_clean(&report);
    assert!(report.limits.concat().contains("No -wal file"));
}

#[test]
fn an_export_is_read_from_every_package() {
    let packed = fs::read(fixture("stores/honest-export.jsonl.gz")).unwrap();
    let files: Files = &[("events.jsonl", br#"{"event_id":1}"#), ("receipts.jsonl.gz", &packed)];
    for report in [
        Audit::new().file(fixture("stores/honest-export.jsonl.gz")),
        Audit::new().export(&packed[..], "piped"),
        Audit::new().file(folder(files).path()),
        Audit::new().file(zipped(files).path().join("all.zip")),
    ] {
        let report = report.unwrap();
        assert_clean(&report);
        assert_eq!(report.source.rows["lines"], 89);
    }
}

#[test]
fn what_cannot_be_audited_as_it_is_says_what_to_do() {
    let store = fs::read(fixture("stores/honest-rich.db.gz")).unwrap();
    let export = fs::read(fixture("stores/honest-export.jsonl.gz")).unwrap();
    let dump = fs::read(Sample::new("honest-postgres.sql").path).unwrap();
    let mut tar = vec![0; 512];
    tar[257..262].copy_from_slice(b"ustar");
    let cases: [(Files, &str, &str); 10] = [
        (&[("a.db.gz", &store), ("b/c.db.gz", &store)], "", "2 databases; name one of them"),
        (&[("notes.txt", b"hello")], "", "no SQLite database"),
        (&[("a.db.gz", &store[..store.len() - 9])], "a.db.gz", "cut or damaged"),
        (&[("a.gz", &export[..export.len() - 9])], "a.gz", "cut or damaged"),
        (&[("my dump.sql", &dump)], "my dump.sql", "psql -X -q -d evidence -f '"),
        (&[("d.sql.gz", &gzipped(&dump))], "", "d.sql.gz | psql"),
        (&[("all.sql", b"--\n-- PostgreSQL database cluster dump")], "all.sql", "-d postgres -f"),
        (&[("d.dump", b"PGDMP\x01\x0e")], "d.dump", "pg_restore --no-owner"),
        (&[("a.tgz", &gzipped(&tar))], "a.tgz", "tar -xf"),
        (&[("a.zip", b"PK\x03\x04 and no more")], "a.zip", "zip file cannot be read"),
    ];
    for (files, name, advice) in cases {
        let said = refusal(folder(files).path().join(name));
        assert!(said.contains(advice), "{advice}: {said}");
    }
}
