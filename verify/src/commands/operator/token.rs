//! Who is at the keyboard, proved by a signed token and the operator's identity file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ctrlrun_kernel::identity::{Endpoint, JwtIdentity, Keys, Revocations};
use ctrlrun_kernel::internal::yaml::{Fields, Node, Problem, Source};
use ctrlrun_kernel::{Principal, block_on};

use crate::failure::Failure;
use crate::policy_file;

const KEY_SOURCES: [&str; 4] = ["jwks_url", "jwks_file", "public_key_file", "secret_file"];
const SETTINGS: [&str; 8] = [
    "issuer",
    "audience",
    "algorithms",
    "token_type",
    "agent_claim",
    "user_claim",
    "roles_claim",
    "revocations_file",
];

/// Past the longest token that is accepted, so that an endless input is refused and not awaited.
const MAX_INPUT_BYTES: u64 = 128 << 10;

#[derive(clap::Args)]
pub struct TokenArgs {
    /// Act as the principal that the signed token in this file proves; - reads stdin
    #[arg(long, visible_alias = "token", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// How tokens are verified. Default: ctrlrun.identity.yaml beside the policy
    #[arg(long, value_name = "FILE", env = "CTRLRUN_IDENTITY")]
    identity: Option<PathBuf>,
}

/// A principal whose token was checked.
pub struct Verified {
    pub principal: Principal,
    /// The claim that holds its roles.
    pub roles_claim: String,
}

impl Verified {
    pub fn name(&self) -> String {
        super::show::who(&self.principal.agent, self.principal.user.as_deref())
    }

    pub fn recorded_name(&self) -> String {
        format!("cli:{}", self.name())
    }
}

impl TokenArgs {
    /// Whether this deployment verifies people at all.
    pub fn is_configured(&self) -> Result<bool, Failure> {
        Ok(self.identity.is_some() || !matches!(self.identity_file()?.try_exists(), Ok(false)))
    }

    fn identity_file(&self) -> Result<PathBuf, Failure> {
        match &self.identity {
            Some(path) => Ok(path.clone()),
            None => Ok(policy_file::locate(None)?.with_file_name("ctrlrun.identity.yaml")),
        }
    }

    /// `None` if no token was given.
    pub fn verify(&self) -> Result<Option<Verified>, Failure> {
        let Some(token_file) = &self.token_file else { return Ok(None) };
        let path = self.identity_file()?;
        let (identity, roles_claim) = Source::read(&path)?.parse(|root| identity(root, &path))?;
        // The name is not repeated: someone may have passed the token itself.
        let token = read_token(token_file)
            .map_err(|error| Failure::usage(format!("--token-file cannot be read: {error}")))?;
        let principal = block_on(identity.verify(&token)).map_err(Failure::refused)?;
        Ok(Some(Verified { principal, roles_claim }))
    }
}

fn read_token(path: &Path) -> io::Result<String> {
    let input: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    Ok(trimmed(&io::read_to_string(input.take(MAX_INPUT_BYTES))?).to_owned())
}

fn trimmed(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

/// The provider that an identity file describes, and its roles claim.
fn identity(root: &Node, file: &Path) -> Result<(JwtIdentity, String), Problem> {
    let fields = root.fields("the identity file", &[&SETTINGS[..], &KEY_SOURCES].concat())?;
    let required = |name| fields.required(name)?.non_blank(name);
    let optional = |name| fields.get(name).map(|node| node.non_blank(name)).transpose();

    let (issuer, listed) = (required("issuer")?, fields.required("algorithms")?);
    let algorithms = listed.list("algorithms")?.iter().map(|name| name.text("an algorithm"));
    let algorithms = algorithms.collect::<Result<Vec<_>, _>>()?;
    let roles_claim = optional("roles_claim")?.unwrap_or("roles");
    let mut identity =
        JwtIdentity::new(keys(root, &fields, file)?, &algorithms, issuer, required("audience")?)
            .map_err(|error| listed.problem(error.to_string()))?
            .with_agent_claim(optional("agent_claim")?.unwrap_or("sub"))
            .with_claims([roles_claim]);
    if let Some(token_type) = optional("token_type")? {
        identity = identity.with_token_type(token_type);
    }
    if let Some(claim) = optional("user_claim")? {
        identity = identity.with_user_claim(claim);
    }
    if let Some(feed) = optional("revocations_file")? {
        // One process checks one token, so any limit means: refuse unless the feed can be read now.
        let feed = Revocations::file(file.with_file_name(feed), [issuer])
            .with_max_staleness(Duration::MAX);
        identity = identity.with_revocations(feed);
    }
    Ok((identity, roles_claim.to_owned()))
}

fn keys(root: &Node, fields: &Fields, file: &Path) -> Result<Keys, Problem> {
    let given: Vec<_> =
        KEY_SOURCES.into_iter().filter_map(|name| Some((name, fields.get(name)?))).collect();
    let [(name, node)] = given[..] else {
        return Err(root.problem(format!("give exactly one of {}", KEY_SOURCES.join(", "))));
    };
    let value = node.non_blank(name)?;
    let load = || -> Result<Keys, Box<dyn std::error::Error>> {
        if name == "jwks_url" {
            return Ok(Keys::fetched(Endpoint::new(value)?));
        }
        let text = fs::read_to_string(file.with_file_name(value))?;
        Ok(match name {
            "jwks_file" => Keys::set(trimmed(&text).parse()?)?,
            "public_key_file" => Keys::pem(trimmed(&text)),
            _ => Keys::secret(trimmed(&text))?,
        })
    };
    load().map_err(|error| node.problem(format!("{name}: {error}")))
}
