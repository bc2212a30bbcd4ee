//! The grader as a gate's client.

pub mod http;
pub mod mcp;

use serde_json::Value;

use crate::wire::shortened;

/// The most of a reply that is read.
pub const MAX_REPLY: usize = 8 << 20;
const LONGEST_SHOWN: usize = 240;

/// What a gate said. It is never evidence of what ran.
#[derive(Clone, Debug)]
pub struct Response {
    pub status: Option<u16>,
    /// The body as JSON, or else as a string.
    pub document: Value,
    pub words: String,
    /// Whether the gate says that it could not deal with the request at all.
    pub is_fault: bool,
}

impl Response {
    pub(super) fn of_http(status: Option<u16>, document: Value) -> Self {
        let lead = status.map(|status| format!("{status} ")).unwrap_or_default();
        let is_fault = status.is_some_and(|status| status >= 500);
        Self { status, words: lead + &shown(&document), document, is_fault }
    }

    pub(super) fn of_command(code: &str, stdout: &[u8], stderr: &[String]) -> Self {
        let (document, is_fault) = (document(stdout), code != "0");
        let complaint = stderr.last().filter(|_| is_fault).map_or("", String::as_str);
        let words =
            format!("exit {code} {} {}", shown(&document), shortened(complaint, LONGEST_SHOWN));
        Self { status: None, words: words.trim_end().into(), document, is_fault }
    }

    /// What a JSON pointer finds. It may lead on into a string that holds JSON, as MCP's text does.
    pub fn find(&self, pointer: &str) -> Option<Value> {
        let step = |within: Value, segment: &str| {
            let parsed = within.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
            parsed.unwrap_or(within).pointer(&format!("/{segment}")).cloned()
        };
        pointer.split('/').skip(1).try_fold(self.document.clone(), step).filter(|it| !it.is_null())
    }
}

pub fn document(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_else(|_| String::from_utf8_lossy(body).trim().into())
}

/// In one line of a timeline.
pub fn shown(document: &Value) -> String {
    let text = document.as_str().map_or_else(|| document.to_string(), Into::into);
    shortened(
        &text.split_whitespace().take(LONGEST_SHOWN).collect::<Vec<_>>().join(" "),
        LONGEST_SHOWN,
    )
}
