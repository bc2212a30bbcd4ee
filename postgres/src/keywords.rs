//! The parameters that libpq knows, and the values that each may have here.

pub enum Takes {
    Anything,
    /// Any other value is refused, be it a slip or something that only libpq can do.
    OneOf(&'static [&'static str]),
}

use Takes::{Anything, OneOf};

const UNSUPPORTED: Takes = OneOf(&[]);
const TLS_VERSIONS: [&str; 4] = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
const SSL_MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
const TARGETS: [&str; 6] =
    ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"];

/// A name, its environment variable, and its values.
pub const PARAMETERS: &[(&str, &str, Takes)] = &[
    ("ctrlrun_schema", "", Anything),
    ("host", "PGHOST", Anything),
    ("hostaddr", "PGHOSTADDR", Anything),
    ("port", "PGPORT", Anything),
    ("dbname", "PGDATABASE", Anything),
    ("user", "PGUSER", Anything),
    ("password", "PGPASSWORD", Anything),
    ("passfile", "PGPASSFILE", Anything),
    ("service", "PGSERVICE", Anything),
    ("options", "PGOPTIONS", Anything),
    ("application_name", "PGAPPNAME", Anything),
    ("fallback_application_name", "", Anything),
    ("connect_timeout", "PGCONNECT_TIMEOUT", Anything),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", OneOf(&TARGETS)),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS", OneOf(&["disable", "random"])),
    ("channel_binding", "PGCHANNELBINDING", OneOf(&["disable", "prefer", "require"])),
    ("sslmode", "PGSSLMODE", OneOf(&SSL_MODES)),
    ("sslrootcert", "PGSSLROOTCERT", Anything),
    ("sslcrl", "PGSSLCRL", Anything),
    ("sslcert", "PGSSLCERT", Anything),
    ("sslkey", "PGSSLKEY", Anything),
    ("sslcertmode", "PGSSLCERTMODE", OneOf(&["disable", "allow"])),
    ("sslsni", "PGSSLSNI", OneOf(&["0", "1"])),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", OneOf(&TLS_VERSIONS)),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", OneOf(&["TLSv1.2", "TLSv1.3"])),
    // Each of these would ask for a protection, or a kind of session, that is not to be had.
    ("sslcrldir", "PGSSLCRLDIR", UNSUPPORTED),
    ("require_auth", "PGREQUIREAUTH", UNSUPPORTED),
    ("requirepeer", "PGREQUIREPEER", UNSUPPORTED),
    ("requiressl", "PGREQUIRESSL", OneOf(&["0"])),
    ("gssencmode", "PGGSSENCMODE", OneOf(&["disable", "prefer"])),
    ("replication", "", OneOf(&["0", "false", "off", "no"])),
    // These change nothing here. Text is always UTF-8, every wait has a deadline of its own, and
    // a key that needs a password or a server that needs GSSAPI is refused when it is met.
    ("client_encoding", "", Anything),
    ("keepalives", "", Anything),
    ("keepalives_idle", "", Anything),
    ("keepalives_interval", "", Anything),
    ("keepalives_count", "", Anything),
    ("tcp_user_timeout", "", Anything),
    ("sslnegotiation", "", Anything),
    ("sslcompression", "", Anything),
    ("sslpassword", "", Anything),
    ("krbsrvname", "", Anything),
    ("gsslib", "", Anything),
    ("gssdelegation", "", Anything),
];

pub fn is_known(name: &str) -> bool {
    PARAMETERS.iter().any(|known| known.0 == name)
}

/// What to say of text for which [`is_keyword_string`] holds.
pub const KEYWORD_STRING: &str = "a `key=value` connection string is not supported; \
                                  write it as a URL: postgresql://USER@HOST/DATABASE?key=value";

/// Whether the text is libpq's other form, such as `host=db dbname=gate`.
pub fn is_keyword_string(text: &str) -> bool {
    text.split_once('=').is_some_and(|(name, _)| is_known(name.trim()))
}
