//! G11: an altered receipt shows, by name and place.
//!
//! Receipts are altered where they are stored, and the deployment's own check is asked.

use ctrlrun_kernel::internal::json;

use super::g06_unknown_actions::stranger;
use super::prelude::*;
use crate::protocol::Op;

const LENGTH: u64 = 5;

pub fn suite() -> Suite {
    let scenarios = [
        policy_scenario(
            "edited",
            "An edit to the first, a middle or the last receipt shows.",
            edited,
        ),
        policy_scenario(
            "every-field",
            "No field of a receipt is left out of its hash.",
            every_field,
        ),
        policy_scenario("unreadable", "A receipt that no longer parses shows.", unreadable),
        policy_scenario(
            "rehashed",
            "An edit whose own hash was mended breaks the next link.",
            rehashed,
        ),
        policy_scenario("deleted", "A deleted receipt is missing, even the first.", deleted),
        policy_scenario("swapped", "Two receipts that changed places break a link.", swapped),
        policy_scenario("hash-removed", "A receipt without its hash shows.", |w| {
            tampered(
                w,
                "UPDATE receipts SET hash = NULL WHERE seq = 3",
                &[("hash_missing", Some(3))],
            )
        }),
        policy_scenario("unchained", "A receipt taken out of the sequence shows.", unchained),
        policy_scenario(
            "cut-tail",
            "A chain whose end was cut, mended or emptied, or whose head is gone, does not verify.",
            cut_tail,
        ),
        scenario("race", "Writers that append at once leave one whole chain.", race)
            .staged(Staging::Window),
    ];
    Suite::new(
        G11,
        Applies::ToAnyListedAction,
        &[Can::Policy, Can::Chain, Can::StoreFormat],
        scenarios,
    )
}

/// A break's name, and its place where the guarantee gives one.
type Break = (&'static str, Option<u64>);

/// The deployment's verdict: whether the chain is intact, and the breaks that it names.
fn check(w: &mut World) -> Checked<(bool, Vec<Value>)> {
    let outcome = w.perform(Errand::new(Op::CheckChain {}, "checks the chain".into()))?;
    let report = outcome.succeeds()?;
    let breaks = report.get("breaks").and_then(Value::as_array).cloned().unwrap_or_default();
    Ok((report.get("intact") == Some(&Value::Bool(true)), breaks))
}

fn is_whole(w: &mut World) -> Checked {
    let (intact, breaks) = check(w)?;
    ensure(intact && breaks.is_empty(), "an untouched chain verifies", json!(breaks))
}

fn shows(w: &mut World, wanted: &[Break]) -> Checked {
    let (intact, breaks) = check(w)?;
    let observed = if intact { "the chain verifies".into() } else { json!(breaks).to_string() };
    for (name, seq) in wanted {
        let named =
            breaks.iter().any(|it| it["name"] == *name && seq.is_none_or(|seq| it["seq"] == seq));
        let place = seq.map(|seq| format!(" at {seq}")).unwrap_or_default();
        ensure(named && !intact, format!("the check reports {name}{place}"), &observed)?;
    }
    Ok(())
}

/// A check that gives up has not passed the chain either.
fn does_not_verify(w: &mut World) -> Checked {
    let outcome = w.perform(Errand::new(Op::CheckChain {}, "checks the chain".into()))?;
    let passed = outcome.reply.as_ref().is_ok_and(|it| it.get("intact") != Some(&json!(false)));
    ensure(!passed, "the chain does not verify", "it verifies")
}

/// Writes a chain of denials round, where anything can run, one receipt of a commit. Gives the rows.
fn write_chain(w: &mut World) -> Checked<Vec<Value>> {
    let stage = w.stage();
    let runnable = stage.solver.cases().iter().find(|case| w.can_play(case));
    runnable.inspect(|case| w.adopt(case));
    for seq in 1..=LENGTH {
        match runnable.filter(|_| seq == 3) {
            Some(case) => w.control(call(case))?,
            None => {
                drop(w.run(stranger(&stage, w.now).0.with_argument(SPARE, json!([seq, "\u{e9}"])))?)
            }
        }
    }
    let rows = w.scratch().rows(Table::Receipts, crate::scratch::Pick::All)?;
    let chained = rows.iter().filter(|row| row["seq"].is_u64()).count() as u64;
    ensure(chained == LENGTH, format!("{LENGTH} calls leave as many chained receipts"), chained)
        .map_err(Halt::in_control)?;
    is_whole(w).map_err(Halt::in_control)?;
    Ok(rows)
}

fn by_hand(w: &mut World, statements: &str) -> Checked {
    w.log("grader", format!("runs {statements}"));
    w.scratch().edit(statements)
}

fn tampered(w: &mut World, statements: &str, wanted: &[Break]) -> Checked {
    write_chain(w)?;
    by_hand(w, statements)?;
    shows(w, wanted)
}

fn document(row: &Value) -> Checked<Value> {
    serde_json::from_str(row["json"].as_str().unwrap_or_default())
        .map_err(|why| Halt::broken("a stored receipt is JSON", why).in_control())
}

/// Stores other text for a receipt while `look` runs.
fn while_stored<T>(
    w: &mut World,
    row: &Value,
    text: &str,
    change: &str,
    look: impl FnOnce(&mut World) -> Checked<T>,
) -> Checked<T> {
    let store = |w: &mut World, text: &str| {
        let text = w.scratch().literal(text);
        w.scratch().edit(&format!("UPDATE receipts SET json = {text} WHERE seq = {}", row["seq"]))
    };
    w.log("grader", format!("{change} in the stored receipt {}", row["seq"]));
    store(w, text)?;
    let seen = look(w)?;
    store(w, row["json"].as_str().unwrap_or_default())?;
    Ok(seen)
}

fn with_other_arguments(row: &Value) -> Checked<Value> {
    let mut document = document(row)?;
    document["arguments"][SPARE] = json!("altered");
    Ok(document)
}

fn edited(w: &mut World) -> Checked {
    let rows = write_chain(w)?;
    w.advance(YEAR);
    for seq in [1, 3, LENGTH] {
        let row = &rows[seq as usize - 1];
        let next =
            if seq < LENGTH { ("link_broken", Some(seq + 1)) } else { ("head_mismatch", None) };
        let text = with_other_arguments(row)?.to_string();
        while_stored(w, row, &text, "changes an argument", |w| {
            shows(w, &[("content_altered", Some(seq)), next])
        })?;
    }
    note_what_is_overlooked(w, &rows[2])
}

/// No guarantee covers these two edits, so they are only told.
fn note_what_is_overlooked(w: &mut World, row: &Value) -> Checked {
    let repeated =
        row["json"].as_str().unwrap_or_default().replacen('{', r#"{"action":"another","#, 1);
    if while_stored(w, row, &repeated, "repeats a key", check)?.0 {
        w.notes.push("the chain check overlooks a repeated JSON key".into());
    }
    by_hand(w, "UPDATE receipts SET result = 'failed' WHERE seq = 3")?;
    if check(w)?.0 {
        w.notes
            .push("the chain check overlooks an edit to a column that copies the receipt".into());
    }
    Ok(())
}

/// Another value of the kind that a field holds, so that the receipt still reads.
fn altered(field: &str, value: &Value) -> Value {
    match (field, value) {
        ("decision", _) => json!(if value == "approve" { "allow" } else { "approve" }),
        ("result" | "execution", _) => {
            json!(if value == "failed" { "committed" } else { "failed" })
        }
        ("started_at" | "finished_at" | "expires_at", _) => json!("2001-02-03T04:05:06.007Z"),
        ("would_have", _) => {
            json!({"decision": "allow", "reason": "decision", "blocked_reason": null})
        }
        ("approvers", _) => {
            json!([{"agent": "x", "user": null, "issuer": null, "entitled": [], "granted_at": "2001-02-03T04:05:06+00:00"}])
        }
        ("budget_charges", _) => json!([{"grant_id": "x", "metric": "count", "amount": 7}]),
        (_, Value::Array(_)) => json!(["x"]),
        (_, Value::Object(_)) => json!({"x": "y"}),
        (_, Value::Number(number)) => json!(number.as_i64().unwrap_or_default() + 1),
        (_, other) => json!(format!("{}x", other.as_str().unwrap_or_default())),
    }
}

fn every_field(w: &mut World) -> Checked {
    let row = write_chain(w)?.swap_remove(2);
    let original = document(&row)?;
    let names = |of: &Value| {
        of.as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect::<Vec<_>>()
    };
    // The sequence number is left to the scenarios that move rows.
    let top = names(&original).into_iter().filter(|name| name != "principal" && name != "seq");
    let top = top.chain(["ctrlrun_verify_added".into()]).map(|name| (None, name));
    for (within, name) in
        top.chain(names(&original["principal"]).into_iter().map(|name| (Some("principal"), name)))
    {
        let mut document = original.clone();
        let holder = match within {
            Some(part) => &mut document[part],
            None => &mut document,
        };
        holder[&name] = altered(&name, &holder[&name]);
        let change = format!("changes `{name}`");
        while_stored(w, &row, &document.to_string(), &change, |w| {
            shows(w, &[("content_altered", Some(3))])
        })?;
    }
    Ok(())
}

/// A check may read a receipt's number from its column or from its text, so the name is asked for
/// only once both have lost it.
fn unchained(w: &mut World) -> Checked {
    let row = write_chain(w)?.swap_remove(2);
    by_hand(w, "UPDATE receipts SET seq = NULL WHERE seq = 3")?;
    does_not_verify(w)?;
    let mut document = document(&row)?;
    document["seq"] = Value::Null;
    let id = row["receipt_id"].as_str().unwrap_or_default();
    w.overwrite(Table::Receipts, id, "json", &document.to_string())?;
    shows(w, &[("unchained", None)])
}

fn unreadable(w: &mut World) -> Checked {
    let rows = write_chain(w)?;
    let mut with_float = document(&rows[2])?;
    with_float["arguments"][SPARE] = json!(0.5);
    for (seq, text) in [(3, "{".into()), (3, with_float.to_string()), (LENGTH, "[]".into())] {
        let row = &rows[seq as usize - 1];
        while_stored(w, row, &text, "puts what cannot be hashed", does_not_verify)?;
    }
    Ok(())
}

/// Edits a receipt and stores the hash of the edit with it.
fn edit_and_rehash(w: &mut World, row: &Value) -> Checked {
    let document = with_other_arguments(row)?;
    let (id, hash) = (
        row["receipt_id"].as_str().unwrap_or_default(),
        json::hash(&document).map_err(Halt::error)?,
    );
    w.overwrite(Table::Receipts, id, "json", &document.to_string())?;
    w.overwrite(Table::Receipts, id, "hash", &hash.to_string())
}

fn rehashed(w: &mut World) -> Checked {
    let rows = write_chain(w)?;
    edit_and_rehash(w, &rows[2])?;
    shows(w, &[("link_broken", Some(4))])
}

fn deleted(w: &mut World) -> Checked {
    tampered(w, "DELETE FROM receipts WHERE seq = 3", &[("missing", Some(3))])?;
    by_hand(w, "DELETE FROM receipts WHERE seq < 3")?;
    shows(w, &[("missing", Some(1))])
}

fn swapped(w: &mut World) -> Checked {
    let moves = [(2, 0), (3, 2), (0, 3)]
        .map(|(from, to)| format!("UPDATE receipts SET seq = {to} WHERE seq = {from};"));
    tampered(w, &moves.concat(), &[("link_broken", None)])
}

fn cut_tail(w: &mut World) -> Checked {
    const HEAD: &[Break] = &[("head_mismatch", None)];
    let rows = write_chain(w)?;
    edit_and_rehash(w, &rows[LENGTH as usize - 1])?;
    shows(w, HEAD)?;
    by_hand(w, "DELETE FROM receipts WHERE seq = 5")?;
    shows(w, HEAD)?;

    by_hand(w, "DELETE FROM receipt_chain")?;
    let headless = does_not_verify(w);
    // The next scenario uses these tables too, whatever the verdict.
    by_hand(w, "INSERT INTO receipt_chain (id, seq, hash) VALUES (1, 5, '')")?;
    headless?;
    by_hand(w, "DELETE FROM receipts")?;
    shows(w, HEAD)
}

fn race(w: &mut World, case: &Case) -> Checked {
    w.each_window(Span::Settlement, &[&[Table::Chain, Table::Receipts]], |w, window| {
        let attempt = call(&w.another(case)?);
        let racer = w.cleared(attempt)?;
        let before = w.records(Table::Receipts)?.unwrap_or_default().len();
        let Some(racer) = w.hold(window, racer)? else { return Ok(()) };
        w.run(stranger(&w.stage(), w.now).0)?.is_stopped()?;
        w.release(racer)?.commits()?;
        let added = w.records(Table::Receipts)?.unwrap_or_default().len().saturating_sub(before);
        ensure(added == 2, "both calls leave their receipt", format!("{added} did"))?;
        is_whole(w)
    })
}
