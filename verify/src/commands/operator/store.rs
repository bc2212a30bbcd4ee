//! Finds the store that an operator means.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;

use ctrlrun_kernel::retention::Retention;
use ctrlrun_kernel::store::{Access, Options, Store, StoreError};
use ctrlrun_kernel::{Gate, Operator, Records, SystemClock};

use crate::failure::Failure;
use crate::policy_file;

#[derive(clap::Args)]
pub struct StoreArgs {
    /// sqlite://PATH or postgres://…[?ctrlrun_schema=NAME]. Default: the file that CTRLRUN_STATE
    /// names, else .ctrlrun/state.db beside the policy
    #[arg(long, value_name = "URL", env = "CTRLRUN_STORE_URL", hide_env_values = true)]
    // An audit prints commands that name its own store, which may be a copy.
    #[arg(overrides_with = "store_url")]
    store_url: Option<String>,
}

impl StoreArgs {
    /// For a command that only reads.
    pub fn records(&self) -> Result<Records, Failure> {
        Ok(Records::new(self.open(Access::ReadOnly)?))
    }

    /// For a command that changes rows and needs no policy.
    pub fn operator(&self) -> Result<Operator, Failure> {
        Ok(Operator::new(self.open(Access::Existing)?, Arc::new(SystemClock))?)
    }

    pub fn retention(&self, access: Access) -> Result<Retention, Failure> {
        Ok(Retention::new(self.open(access)?, Arc::new(SystemClock))?)
    }

    /// For a command that acts under the policy.
    pub fn gate(&self, access: Access) -> Result<Gate, Failure> {
        Ok(Gate::new(super::policy()?, self.open(access)?)?)
    }

    /// What a printed command needs to reach the same store. A Postgres URL is not repeated.
    pub fn as_option(&self) -> String {
        let inherited = env::var("CTRLRUN_STORE_URL").ok();
        match self
            .store_url
            .as_ref()
            .filter(|url| !url.is_empty() && inherited.as_ref() != Some(url))
        {
            None => String::new(),
            Some(url) if url.starts_with("sqlite://") => {
                format!(" --store-url {}", super::show::shell_word(url))
            }
            Some(_) => " --store-url URL".to_owned(),
        }
    }

    /// Opens the store. Only the default file is ever created: a mistyped URL must not make one.
    pub fn open(&self, access: Access) -> Result<Arc<dyn Store>, Failure> {
        Ok(match self.store_url.as_deref().filter(|url| !url.is_empty()) {
            Some(url) if access == Access::Create => {
                Options::new().access(Access::Existing).open(url)?
            }
            Some(url) => Options::new().access(access).open(url)?,
            None => {
                let file = default_file()?;
                Options::new().access(access).open_file(&file).map_err(|error| match file.try_exists() {
                    Ok(false) => Failure::refused(format!(
                        "{error}\n  help: a gate makes its store at its first call; if yours is elsewhere, give --store-url"
                    )),
                    _ => error.into(),
                })?
            }
        })
    }
}

pub fn default_file() -> Result<PathBuf, Failure> {
    match env::var_os("CTRLRUN_STATE") {
        Some(path) if path.to_string_lossy().trim().is_empty() => {
            Err(Failure::refused("CTRLRUN_STATE is blank; set it to a store's path, or unset it"))
        }
        Some(path) => Ok(path.into()),
        None => Ok(policy_file::locate(None)
            .map_err(Failure::into_refusal)?
            .with_file_name(".ctrlrun/state.db")),
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Failure::refused(error)
    }
}
