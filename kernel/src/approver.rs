//! Who answered a request, as both its row and a receipt record it.

use jiff::Timestamp;

use crate::Principal;

/// A verified principal that answered a request.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Approver {
    /// Its agent.
    pub agent: String,
    /// The controls whose roles it held.
    #[serde(default)]
    pub entitled: Vec<String>,
    /// When it last answered.
    #[serde(serialize_with = "as_column")]
    pub granted_at: Timestamp,
    /// Who vouched for it.
    pub issuer: Option<String>,
    /// Its user.
    pub user: Option<String>,
}

impl Approver {
    pub(crate) fn is(&self, principal: &Principal) -> bool {
        self.agent == principal.agent && self.user == principal.user
    }
}

fn as_column<S: serde::Serializer>(at: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&crate::time::column(*at))
}
