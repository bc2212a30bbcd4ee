//! One action's history.

use ctrlrun_kernel::store::{Approval, Filter, ReceiptRow};
use ctrlrun_kernel::{Event, EventKind, Records};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{View, lookup};
use crate::commands::operator::approvals::permitted;
use crate::commands::operator::resolve;
use crate::commands::operator::show::{self, field, plain};
use crate::commands::operator::store::StoreArgs;
use crate::failure::Failure;

pub fn view(records: &Records, given: &str, store: &StoreArgs) -> Result<View, Failure> {
    let (id, named_effect) = lookup::action(records, given)?;
    let of_action = Filter { action_id: Some(id.to_owned()), ..Filter::default() };
    let events: Vec<Event> = records.all(&of_action)?;
    let receipts: Vec<ReceiptRow> = records.all(&of_action)?;
    let receipt = receipts.iter().find_map(ReceiptRow::document).unwrap_or_default();

    let key = (receipt["effect_key"].as_str().map(str::to_owned))
        .or_else(|| events.iter().find_map(|event| event.effect_key.clone()));
    let effect = named_effect.or(key.map(|key| records.effect(&key)).transpose()?.flatten());
    let approvals = approvals(records, &receipt, &events)?;

    let mut text = vec![id.to_owned()];
    if receipt.is_null() {
        let asked = approvals.iter().find_map(permitted);
        text.extend(asked.iter().flat_map(|action| show::action_lines(&show::action_json(action))));
        text.push(field("receipt", "none yet"));
    } else {
        let pair = |first: &str, second: &str| {
            format!("{}  {}", plain(&receipt[first]), plain(&receipt[second]))
        };
        text.extend(show::action_lines(&receipt));
        text.push(field("decision", pair("decision", "decision_reason")));
        text.push(field("receipt", pair("receipt_id", "result")));
        text.extend(receipt["error"].as_str().map(|error| field("error", error)));
    }
    text.extend(approvals.iter().map(|it| {
        let by =
            it.approver.as_ref().map(|name| format!(", answered by {name}")).unwrap_or_default();
        field("approval", format!("{}  {}{by}", it.id, it.status.as_str()))
    }));
    text.extend(effect.iter().map(|it| {
        field("effect", format!("{}  {}  attempt {}", it.key, it.state.as_str(), it.attempt))
    }));
    // Another attempt's late success is in no receipt of this action, and a resolver must see it.
    let cause = effect.as_ref().and_then(|it| it.error.as_deref());
    text.extend(cause.filter(|it| receipt["error"] != *it).map(|it| field("because", it)));
    text.extend(effect.iter().flat_map(|it| resolve::advice(it, store, Timestamp::now())));
    text.push(String::new());

    let events: Vec<_> = events.iter().map(show::event_json).collect();
    text.extend(events.iter().map(event_line));
    let document = json!({
        "schema": "ctrlrun.inspection/v2",
        "action_id": id,
        "receipt": receipt,
        "effect": effect.as_ref().map(show::effect_json),
        "approvals": approvals.iter().map(show::approval_json).collect::<Value>(),
        "events": events,
    });
    Ok((document, text))
}

/// An approval binds a hash, not an action id, so it may have been requested by an earlier call.
fn approvals(
    records: &Records,
    receipt: &Value,
    events: &[Event],
) -> Result<Vec<Approval>, Failure> {
    let proposed =
        events.iter().find(|event| event.kind == EventKind::ActionProposed).map(Event::data);
    let hash =
        [receipt].into_iter().chain(&proposed).find_map(|source| source["action_hash"].as_str());
    let Some(hash) = hash else { return Ok(Vec::new()) };
    let of_hash = Filter { action_hash: Some(hash.to_owned()), ..Filter::default() };
    Ok(records.all(&of_hash)?)
}

fn event_line(event: &Value) -> String {
    let data =
        event["data"].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let data: Vec<_> = data.map(|(key, value)| format!("{key}={}", plain(value))).collect();
    let [id, at, kind] = ["event_id", "ts", "type"].map(|key| plain(&event[key]));
    format!("{id:>6}  {at}  {kind:<26}  {}", data.join(" ")).trim_end().to_owned()
}
