//! Who is calling.

mod endpoint;
mod events;
mod jwt;
mod keys;
mod revocation;
mod segment;

use std::pin::Pin;

pub use endpoint::Endpoint;
pub use jwt::JwtIdentity;
pub use keys::Keys;
pub use revocation::Revocations;

use crate::Principal;

/// What an [`IdentityProvider`] answers: a principal, nobody, or a refusal of the credential.
pub type Resolving<'a> =
    Pin<Box<dyn Future<Output = Result<Option<Principal>, IdentityError>> + Send + 'a>>;

/// Turns a call's credentials into a principal. Its answer wins over the caller's own claim.
///
/// A function from [`IdentityContext`] to the answer is a provider too.
pub trait IdentityProvider: Send + Sync {
    /// `Ok(None)` means that no credential was presented; a bad one is an error.
    fn resolve<'a>(&'a self, context: &'a IdentityContext) -> Resolving<'a>;
}

impl<F> IdentityProvider for F
where
    F: Fn(&IdentityContext) -> Result<Option<Principal>, IdentityError> + Send + Sync,
{
    fn resolve<'a>(&'a self, context: &'a IdentityContext) -> Resolving<'a> {
        Box::pin(async move { self(context) })
    }
}

/// What a provider may know of a call.
#[derive(Clone)]
#[non_exhaustive]
pub struct IdentityContext {
    /// The action's name.
    pub action: String,
    /// The gate's environment.
    pub environment: String,
    /// The headers that came with the call, as names and values.
    pub headers: Vec<(String, String)>,
}

impl IdentityContext {
    /// A call that came with no headers.
    pub fn new(action: impl Into<String>, environment: impl Into<String>) -> Self {
        Self { action: action.into(), environment: environment.into(), headers: Vec::new() }
    }

    /// The same call with one more header.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The first header of that name, in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        Some(value)
    }
}

/// Header values are credentials, so they stay out of logs.
impl std::fmt::Debug for IdentityContext {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let names: Vec<_> = self.headers.iter().map(|(name, _)| name).collect();
        f.debug_struct("IdentityContext")
            .field("action", &self.action)
            .field("environment", &self.environment)
            .field("headers", &names)
            .finish()
    }
}

/// A credential was presented and refused, or could not be checked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct IdentityError(String);

impl IdentityError {
    /// The caller sees `message`, so it must not hold the credential.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    fn because(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string())
    }
}
