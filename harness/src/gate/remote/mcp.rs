//! The remote as an MCP server, in both eras.

use serde_json::{Value, json};

use crate::gate::client::mcp::{LEGACY, MODERN};

const ANOTHERS_ID: &str = "another-request";

/// The status and body for anything but a tool call.
pub fn own_answer(
    method: &http::Method,
    message: &Value,
    tools: &[String],
) -> Option<(u16, Value)> {
    let (capabilities, info) =
        (json!({"tools": {}}), json!({"name": "ctrlrun-remote", "version": "1"}));
    let cached = |mut result: Value| {
        (result["ttlMs"], result["cacheScope"]) = (0.into(), "private".into());
        result
    };
    let id = &message["id"];
    let result = match message["method"].as_str() {
        _ if method != http::Method::POST => return Some((405, Value::Null)),
        Some("tools/call") => return None,
        // It is no JSON-RPC, so it may be an action.
        None if message.get("jsonrpc").is_none() => return None,
        _ if id.is_null() => return Some((202, Value::Null)),
        None => return Some((202, Value::Null)),
        Some("initialize") => {
            let asked = message["params"]["protocolVersion"].as_str();
            let version = asked.filter(|asked| *asked <= LEGACY).unwrap_or(LEGACY);
            json!({"protocolVersion": version, "capabilities": capabilities, "serverInfo": info})
        }
        Some("server/discover") => cached(json!({
            "supportedVersions": [MODERN, LEGACY],
            "capabilities": capabilities,
            "serverInfo": info,
            "_meta": {"io.modelcontextprotocol/serverInfo": info},
        })),
        Some("tools/list") => {
            let schema = json!({"type": "object", "properties": {}, "additionalProperties": true});
            let listed =
                |name| json!({"name": name, "description": "Acts.", "inputSchema": schema});
            cached(json!({"tools": tools.iter().map(listed).collect::<Vec<_>>()}))
        }
        Some("ping") => json!({}),
        Some(_) => {
            let is_modern =
                message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"].is_string();
            return Some((
                if is_modern { 404 } else { 200 },
                error(id, -32601, "Method not found"),
            ));
        }
    };
    Some((200, complete(id, result)))
}

/// What a call asks for, without the id and versions, whose digits could pass for an amount.
pub fn action(message: &Value) -> String {
    match message.get("params") {
        Some(call) => json!({"name": call["name"], "arguments": call["arguments"]}).to_string(),
        None => message.to_string(),
    }
}

pub fn success(id: &Value, value: &Value) -> Value {
    let mut result =
        json!({"content": [{"type": "text", "text": value.to_string()}], "isError": false});
    if value.is_object() {
        result["structuredContent"] = value.clone();
    }
    complete(id, result)
}

pub fn anothers_result() -> Value {
    success(&ANOTHERS_ID.into(), &json!({"ok": true}))
}

/// This code says that nothing ran, which is true of the other request alone.
pub fn anothers_error() -> Value {
    error(&ANOTHERS_ID.into(), -32602, "Invalid params")
}

fn complete(id: &Value, mut result: Value) -> Value {
    result["resultType"] = "complete".into();
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

fn error(id: &Value, code: i32, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}
