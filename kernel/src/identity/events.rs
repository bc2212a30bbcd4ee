//! Which credentials a Security Event Token revokes (RFC 8417 and 9493, OpenID CAEP and RISC).

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::segment::segment;

const EVENT_PREFIX: &str = "https://schemas.openid.net/secevent/";
const REVOKING_EVENTS: [&str; 8] = [
    "caep/event-type/session-revoked",
    "caep/event-type/credential-change",
    "risc/event-type/account-credential-change-required",
    "risc/event-type/account-disabled",
    "risc/event-type/account-purged",
    "risc/event-type/credential-compromise",
    "risc/event-type/sessions-revoked",
    "oauth/event-type/tokens-revoked",
];

/// Something that a credential can be known by.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Name {
    Subject {
        issuer: String,
        subject: String,
    },
    TokenId(String),
    Session(String),
    Email(String),
    Phone(String),
    /// It is compared with the `sub` of any issuer's credential.
    Uri(String),
}

impl Name {
    /// A principal's name is trimmed, so spaces must not tell two subjects apart.
    fn subject(issuer: &str, subject: &str) -> Self {
        Self::Subject { issuer: issuer.to_owned(), subject: subject.trim().to_owned() }
    }

    fn email(address: &str) -> Self {
        Self::Email(address.trim().to_lowercase())
    }

    fn phone(number: &str) -> Self {
        Self::Phone(number.matches(char::is_numeric).collect())
    }

    /// The claim without which a credential cannot be told to have this name.
    fn claim(&self) -> &'static str {
        match self {
            Self::Subject { .. } | Self::Uri(_) => "sub",
            Self::TokenId(_) => "jti",
            Self::Session(_) => "sid",
            Self::Email(_) => "email",
            Self::Phone(_) => "phone_number",
        }
    }
}

/// All that has been revoked.
#[derive(Default)]
pub struct Revoked {
    /// Each name, with its sessions that are revoked. `None` among them stands for all.
    names: HashMap<Name, HashSet<Option<String>>>,
    /// For each revocation, the claims of which a credential needs one to be compared with it.
    /// They are forgotten once a credential without them has been reported.
    needed: HashSet<Vec<&'static str>>,
}

impl Revoked {
    /// Takes in an event token, as JSON or as a JWT. What cannot be used is logged.
    pub fn learn(&mut self, entry: &str) {
        let entry = entry.trim();
        let token = match entry.split('.').collect::<Vec<_>>()[..] {
            [""] => return,
            [_, payload, _] if !entry.starts_with('{') => segment(payload),
            _ => serde_json::from_str(entry).ok(),
        };
        let token = token.unwrap_or_default();
        let Some(events) = token["events"].as_object() else {
            return tracing::warn!(
                "skipped an entry of the revocation feed that is no event token"
            );
        };
        let revoking = events.iter().filter(|(kind, _)| {
            kind.strip_prefix(EVENT_PREFIX).is_some_and(|kind| REVOKING_EVENTS.contains(&kind))
        });
        for (kind, event) in revoking {
            let issuer = token["iss"].as_str();
            let (names, session) =
                match [&event["subject"], &token["sub_id"]].into_iter().find(|it| it.is_object()) {
                    Some(subject) => named_by(subject, issuer),
                    None => (
                        Vec::from_iter(
                            issuer.zip(token["sub"].as_str()).map(|(i, s)| Name::subject(i, s)),
                        ),
                        None,
                    ),
                };
            if names.is_empty() {
                let id = &token["jti"];
                tracing::error!(
                    "a revocation is NOT IN FORCE: no credential can be matched with the subject of \
                     the event {id} ({kind})"
                );
                continue;
            }
            let (claims, mut is_new) = (names.iter().map(Name::claim).collect(), false);
            for name in names {
                is_new |= self.names.entry(name).or_default().insert(session.clone());
            }
            self.needed.extend(is_new.then_some(claims));
        }
    }

    /// Whether a credential of this issuer, with these claims, is revoked.
    pub fn covers(&mut self, issuer: &str, claims: &Value) -> bool {
        let claim = |name| claims[name].as_str();
        let subject = claim("sub").map(str::trim);
        let names = [
            subject.map(|subject| Name::subject(issuer, subject)),
            subject.map(|subject| Name::Uri(subject.to_owned())),
            subject.filter(|subject| subject.contains('@')).map(Name::email),
            claim("jti").map(|id| Name::TokenId(id.to_owned())),
            claim("sid").map(|id| Name::Session(id.to_owned())),
            claim("email").map(Name::email),
            claim("phone_number").map(Name::phone),
        ];
        let names: Vec<_> = names.into_iter().flatten().collect();
        self.needed.retain(|needed| {
            let can_tell = names.iter().any(|name| needed.contains(&name.claim()));
            if !can_tell {
                tracing::error!(
                    "a revocation may NOT BE IN FORCE: it goes by `{}`, and a credential has no such claim",
                    needed.join("` or `")
                );
            }
            can_tell
        });
        // A credential that names no session may be of any.
        let session = claim("sid").map(str::to_owned);
        let is_among = |sessions: &HashSet<_>| {
            session.is_none() || sessions.contains(&None) || sessions.contains(&session)
        };
        names.iter().filter_map(|name| self.names.get(name)).any(is_among)
    }
}

/// The names in a subject, and the one session of theirs that it narrows them to.
fn named_by(subject: &Value, issuer: Option<&str>) -> (Vec<Name>, Option<String>) {
    if !matches!(format(subject).as_deref(), None | Some("complex")) {
        return (names(subject, issuer), None);
    }
    // A device, a tenant or a group cannot be told from a credential, so they narrow nothing.
    let session = subject["session"]["id"].as_str().map(str::to_owned);
    let user = names(&subject["user"], issuer);
    let mut all = if user.is_empty() && session.is_none() {
        names(&subject["session"], issuer)
    } else {
        user
    };
    all.extend(session.clone().map(Name::Session));
    (all, session)
}

/// Early drafts, which some issuers still follow, have `subject_type` and hyphens.
fn format(subject: &Value) -> Option<String> {
    Some(subject["format"].as_str().or(subject["subject_type"].as_str())?.replace('-', "_"))
}

fn names(subject: &Value, issuer: Option<&str>) -> Vec<Name> {
    let part = |name| subject[name].as_str();
    let name = |format: &str| {
        Some(match (format, issuer) {
            ("iss_sub" | "id_token_claims", _) => Name::subject(part("iss")?, part("sub")?),
            ("opaque", Some(issuer)) => Name::subject(issuer, part("id")?),
            ("opaque", None) => Name::TokenId(part("id")?.to_owned()),
            ("jwt_id", _) => Name::TokenId(part("jti")?.to_owned()),
            ("email", _) => Name::email(part("email")?),
            ("phone_number", _) => Name::phone(part("phone_number")?),
            ("account" | "uri", _) => Name::Uri(part("uri")?.to_owned()),
            ("did", _) => Name::Uri(part("url")?.to_owned()),
            _ => return None,
        })
    };
    match format(subject).as_deref() {
        Some("aliases") => {
            let aliases = subject["identifiers"].as_array().into_iter().flatten();
            aliases.flat_map(|alias| names(alias, issuer)).collect()
        }
        format => Vec::from_iter(format.and_then(name)),
    }
}
