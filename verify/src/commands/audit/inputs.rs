//! Finds the evidence and the policies that an audit is given.

use std::path::{Path, PathBuf};
use std::{env, io};

use ctrlrun_audit::AuditError;
use ctrlrun_audit::internal::Evidence;
use ctrlrun_kernel::Policy;
use ctrlrun_kernel::internal::yaml::Source;
use ctrlrun_postgres::{KEYWORD_STRING, is_keyword_string};
use ctrlrun_reports::internal::{Input, InputRole};

use crate::commands::operator::default_file;
use crate::failure::Failure;
use crate::policy_file;

/// How a message names it, and the evidence or why there is none.
pub fn evidence(
    given: Option<PathBuf>,
) -> Result<(String, Result<Evidence<'static>, AuditError>), Failure> {
    let inherited =
        || env::var_os("CTRLRUN_STORE_URL").filter(|url| !url.is_empty()).map(Into::into);
    let store =
        given.or_else(inherited).map_or_else(default_file, Ok).map_err(Failure::into_usage)?;
    let text = store.to_string_lossy();
    let is_postgres = ["postgres://", "postgresql://"].iter().any(|start| text.starts_with(start));
    Ok(match &*text {
        "-" => ("standard input".into(), Ok(Evidence::export(io::stdin(), "standard input"))),
        // Not the URL: one that does not parse may hold its password anywhere.
        url if is_postgres => ("the Postgres store".into(), Evidence::postgres(url)),
        text if is_keyword_string(text) && !store.exists() => {
            return Err(Failure::usage(KEYWORD_STRING));
        }
        name => {
            (name.into(), Evidence::path(name.strip_prefix("sqlite://").map_or(&store, Path::new)))
        }
    })
}

/// The policies, and the digests of their files.
pub fn policies(
    paths: &[PathBuf],
    authorities: &[PathBuf],
) -> Result<(Vec<Policy>, Vec<Input>), Failure> {
    let mut digests = Vec::new();
    let mut read = |role, path: &Path| {
        let (source, digest) = Source::read_with_digest(path)?;
        let sha256 = digest.to_string().replace("sha256:", "");
        digests.push(Input::new(role, source.name(), sha256));
        Ok::<_, Failure>(source)
    };
    let mut own = Vec::new();
    for path in paths {
        own.push(Policy::from_source(&read(
            InputRole::Policy,
            &policy_file::existing(Some(path))?,
        )?)?);
    }
    let authorities = authorities.iter().map(|path| read(InputRole::Authority, path));
    let authorities = authorities.collect::<Result<Vec<_>, _>>()?;

    let mut policies = Vec::new();
    for policy in own {
        if authorities.is_empty() || policy.authority().is_some() {
            policies.push(policy);
            continue;
        }
        // A receipt's hash says which pair it was decided under, so each pair is offered.
        for authority in &authorities {
            policies.push(policy.clone().with_authority_source(authority)?);
        }
    }
    Ok((policies, digests))
}
