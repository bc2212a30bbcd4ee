//! Finds and loads the policy that a command works on.
//!
//! It is the one named on the command line, else by `CTRLRUN_CONFIG`, else `./ctrlrun.yaml`.

use std::env;
use std::path::{Path, PathBuf};

use ::console::measure_text_width;
use ctrlrun_kernel::{DocumentError, Policy};

use crate::failure::Failure;

const DEFAULT: &str = "ctrlrun.yaml";

/// Where the policy would be, whether or not it is there.
pub fn locate(argument: Option<&Path>) -> Result<PathBuf, Failure> {
    match (argument, env::var_os("CTRLRUN_CONFIG")) {
        (Some(path), _) => Ok(path.into()),
        (None, Some(path)) if path.to_string_lossy().trim().is_empty() => {
            Err(Failure::usage("CTRLRUN_CONFIG is blank; set it to a policy's path, or unset it"))
        }
        (None, Some(path)) => Ok(path.into()),
        (None, None) => Ok(DEFAULT.into()),
    }
}

/// The policy's path, or how to start if nothing is there.
pub fn existing(argument: Option<&Path>) -> Result<PathBuf, Failure> {
    let path = locate(argument)?;
    if matches!(path.try_exists(), Ok(false)) {
        return Err(Failure::usage(format!(
            "there is no policy at {}\n  \
             help: name one as an argument or in CTRLRUN_CONFIG, write a first one with `ctrlrun init`,\n        \
             see a run with `ctrlrun verify --example`, or grade a service with `ctrlrun verify --gate FILE`",
            path.display()
        )));
    }
    Ok(path)
}

/// The policy's path, and the policy with the grants of a standalone `authority` file.
pub fn load(
    argument: Option<&Path>,
    authority: Option<&Path>,
) -> Result<(PathBuf, Policy), Failure> {
    let path = existing(argument)?;
    let mut policy = Policy::from_path(&path)?;
    if let Some(authority) = authority {
        policy = policy.with_authority_path(authority)?;
    }
    Ok((path, policy))
}

/// The environment in force: `CTRLRUN_ENVIRONMENT`, else the policy's, else `production`.
pub fn environment(policy: &Policy) -> Result<String, Failure> {
    policy.resolve_environment(None).map_err(Failure::usage)
}

/// Exit 2, with the line that the fault is on.
impl From<DocumentError> for Failure {
    fn from(error: DocumentError) -> Self {
        let Some((at, excerpt)) = error.location().zip(error.excerpt()) else {
            return Failure::usage(error);
        };
        let (line, column) = (at.line.to_string(), at.column);
        let before: String = excerpt.chars().take(column as usize - 1).collect();
        let (gutter, indent) = (" ".repeat(line.len()), " ".repeat(measure_text_width(&before)));
        let help = error.hint().map(|hint| format!("\n  help: {hint}")).unwrap_or_default();
        Failure::usage(format!(
            "{}:{line}:{column}: {}\n  {line} | {excerpt}\n  {gutter} | {indent}^{help}",
            error.file(),
            error.cause(),
        ))
    }
}
