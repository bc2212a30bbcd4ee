//! Editing stored receipts, and asking the subject whether its chain is whole.

use ctrlrun_model::internal::protocol::Op;

use super::prelude::*;

/// A break's name, and its place where the guarantee gives one.
pub type Break = (&'static str, Option<u64>);

/// The deployment's verdict: whether the chain is intact, and the breaks that it names.
pub fn check(t: &mut Trial) -> Checked<(bool, Vec<Value>)> {
    let outcome = t.perform(Step::new(Op::CheckChain {}))?;
    let report =
        outcome.succeeds().map_err(|_| NotPassed::broken("the check gives a verdict", &outcome))?;
    let breaks = report.get("breaks").and_then(Value::as_array).cloned().unwrap_or_default();
    Ok((report.get("intact") == Some(&Value::Bool(true)), breaks))
}

pub fn is_whole(t: &mut Trial) -> Checked {
    let (intact, breaks) = check(t)?;
    t.expect(intact && breaks.is_empty(), "an untouched chain verifies", json!(breaks))
}

pub fn shows(t: &mut Trial, wanted: &[Break]) -> Checked {
    let (intact, breaks) = check(t)?;
    let observed = if intact { "the chain verifies".into() } else { json!(breaks).to_string() };
    for (name, seq) in wanted {
        let named =
            breaks.iter().any(|it| it["name"] == *name && seq.is_none_or(|seq| it["seq"] == seq));
        let place = seq.map(|seq| format!(" at {seq}")).unwrap_or_default();
        t.expect(named && !intact, format!("the check reports {name}{place}"), &observed)?;
    }
    Ok(())
}

pub fn by_hand(t: &mut Trial, statements: &str) -> Checked {
    Ok(t.sandbox.edit_store(statements, statements.into())?)
}

pub fn document(row: &Value) -> Checked<Value> {
    serde_json::from_str(row["json"].as_str().unwrap_or_default())
        .map_err(|why| NotPassed::broken("a stored receipt is JSON", why).in_control())
}

/// Stores other text for a receipt while `look` runs.
pub fn while_stored<T>(
    t: &mut Trial,
    row: &Value,
    text: &str,
    change: &str,
    look: impl FnOnce(&mut Trial) -> Checked<T>,
) -> Checked<T> {
    let store = |t: &mut Trial, text: &str, change: &str| {
        let text = t.sandbox.store().literal(text);
        let update = format!("UPDATE receipts SET json = {text} WHERE seq = {}", row["seq"]);
        t.sandbox.edit_store(&update, format!("{change} in the stored receipt {}", row["seq"]))
    };
    store(t, text, change)?;
    let seen = look(t)?;
    store(t, row["json"].as_str().unwrap_or_default(), "undoes that")?;
    Ok(seen)
}

pub fn with_other_arguments(row: &Value) -> Checked<Value> {
    let mut document = document(row)?;
    document["arguments"][SPARE] = json!("altered");
    Ok(document)
}
