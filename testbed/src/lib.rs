//! What the workspace's tests share: a throwaway Postgres, the fixtures, and the Python package.
//!
//! This is test code, so anything that goes wrong panics with its cause.
//!
//! ```no_run
//! let Some(postgres) = ctrlrun_testbed::postgres() else { return };
//! let schema = postgres.create_schema();
//! let store_url = postgres.store_url(&schema);
//! ```

mod proxy;
mod server;

use std::fs::File;
use std::path::{Path, PathBuf};

pub use proxy::Fate;
pub use server::{Postgres, find, free_port, postgres};

/// The path of a file or folder under `fixtures/`.
pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures").join(path)
}

/// Unpacks a gzip-compressed fixture into `folder` and returns the copy's path.
pub fn unpack(path: &str, folder: &Path) -> PathBuf {
    let packed = fixture(path);
    let copy = folder.join(packed.file_stem().expect("a fixture has a name"));
    let source = File::open(&packed).unwrap_or_else(|e| panic!("{}: {e}", packed.display()));
    let mut target = File::create(&copy).expect("the folder is writable");
    std::io::copy(&mut flate2::read::GzDecoder::new(source), &mut target).expect("it is gzip");
    copy
}

/// The folder of policies that `CTRLRUN_CORPUS` names.
pub fn corpus() -> PathBuf {
    from_environment("CTRLRUN_CORPUS", "a folder of policies")
}

/// The interpreter that `CTRLRUN_PEER_PYTHON` names, which has the Python package.
pub fn peer_python() -> PathBuf {
    from_environment("CTRLRUN_PEER_PYTHON", "a Python that has the `ctrlrun` package")
}

/// The Python package's own `ctrlrun` command.
pub fn peer_command() -> PathBuf {
    peer_python().with_file_name("ctrlrun")
}

fn from_environment(name: &str, meaning: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("set {name} to {meaning}")).into()
}
