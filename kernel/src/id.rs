//! Random ids: a prefix that names the kind, then 32 lowercase hex digits.

/// A new action id, `act_…`.
pub fn action() -> String {
    random("act_")
}

/// A new approval id, `apr_…`.
pub fn approval() -> String {
    random("apr_")
}

/// A new receipt id, `ctr_…`.
pub fn receipt() -> String {
    random("ctr_")
}

/// A new delegation id, `dlg_…`.
pub fn delegation() -> String {
    random("dlg_")
}

/// The prefix and 128 bits from a cryptographic generator: an approval id must not be guessable.
pub fn random(prefix: &str) -> String {
    format!("{prefix}{:032x}", rand::random::<u128>())
}

/// Whether the text is this prefix and 32 lowercase hex digits.
pub fn is_well_formed(prefix: &str, text: &str) -> bool {
    text.strip_prefix(prefix).is_some_and(|digits| {
        digits.len() == 32 && digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    })
}
