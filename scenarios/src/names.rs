//! A name that no grant gives, and which names a grant can give.

/// An agent, user or task that no policy names.
pub const STRANGER: &str = "ctrlrun-verify-stranger";

/// Whether this text, written as a pattern, matches itself alone.
pub fn is_literal(text: &str) -> bool {
    !text.contains(['*', '?', '[', ']']) && !text.contains("::")
}
