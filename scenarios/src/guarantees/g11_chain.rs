//! G11: an altered receipt shows, by name and place.
//!
//! Receipts are altered where they are stored, and the deployment's own check is asked.

use std::collections::HashSet;

use ctrlrun_kernel::internal::json;

use super::chain::*;
use super::prelude::*;
use super::unlisted::stranger;
use super::{hashing, storage, volume};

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
        policy_scenario("hash-removed", "A receipt without its hash shows.", |t| {
            tampered(
                t,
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
            .using(StoreFeature::ForcedRace),
        policy_scenario(
            "lost-in-hashing",
            "An edit shows even if a decoder, normaliser or redactor would drop it.",
            hashing::of_receipts,
        ),
        policy_scenario(
            "survives-storage",
            "An untouched chain verifies, whatever its times, key order, text and numbers.",
            storage::verifies,
        ),
        policy_scenario(
            "audited",
            "Our auditor finds the chain whole that a mixed workload leaves.",
            storage::is_audited,
        ),
        policy_scenario(
            "long-chain",
            "An edit shows at the start, the middle and the end of a chain of over a thousand.",
            |t| volume::edited_receipt(t, volume::MANY),
        ),
        policy_scenario("after-thousands", "An edit shows after thousands of other calls.", |t| {
            volume::edited_receipt(t, volume::THOUSANDS)
        })
        .only_when_exploring(),
    ];
    // A race needs no edit, so it can be played on a schema that the grader does not know.
    let scenarios = scenarios.map(|it| match it.feature {
        Some(StoreFeature::ForcedRace) => it,
        _ => it.with(&[Can::StoreFormat]),
    });
    Suite::new(G11, Applies::ToAnyListedAction, &[Can::Policy, Can::Chain], scenarios)
        .about_records()
}

/// The check names this receipt, by whatever name, and blames none before it. A check that gives
/// up has detected nothing: it would give up on a store that is merely unreachable, too.
fn is_found_at(t: &mut Trial, seq: u64) -> Checked {
    let (intact, breaks) = check(t)?;
    let places = || breaks.iter().filter_map(|it| it["seq"].as_u64());
    let is_named =
        places().any(|it| it == seq) || breaks.iter().any(|it| it["name"] == "unchained");
    let observed = if intact { "the chain verifies".into() } else { json!(breaks).to_string() };
    let expected = format!("the check reports a break at {seq}, and none before");
    t.expect(!intact && is_named && places().all(|it| it >= seq), expected, observed)
}

/// Writes a chain of denials round, where anything can run, one receipt of a commit. Gives the rows.
fn write_chain(t: &mut Trial) -> Checked<Vec<Value>> {
    let policy = t.policy();
    let runnable = policy.solver.cases().iter().find(|case| t.can_play(case));
    runnable.into_iter().try_for_each(|case| t.adopt(case))?;
    for seq in 1..=LENGTH {
        match runnable.filter(|_| seq == 3) {
            Some(case) => t.control(call(case))?,
            None => drop(
                t.run(stranger(&policy, t.now()).0.with_argument(SPARE, json!([seq, "\u{e9}"])))?,
            ),
        }
    }
    let rows = t.sandbox.store().rows(Table::Receipts, Pick::All)?;
    let chained = rows.iter().filter(|row| row["seq"].is_u64()).count() as u64;
    t.expect(chained == LENGTH, format!("{LENGTH} calls leave as many chained receipts"), chained)
        .map_err(NotPassed::in_control)?;
    is_whole(t).map_err(NotPassed::in_control)?;
    Ok(rows)
}

fn tampered(t: &mut Trial, statements: &str, wanted: &[Break]) -> Checked {
    write_chain(t)?;
    by_hand(t, statements)?;
    shows(t, wanted)
}

fn edited(t: &mut Trial) -> Checked {
    let rows = write_chain(t)?;
    t.advance_if_injected(YEAR)?;
    for seq in [1, 3, LENGTH] {
        let row = &rows[seq as usize - 1];
        let next =
            if seq < LENGTH { ("link_broken", Some(seq + 1)) } else { ("head_mismatch", None) };
        let text = with_other_arguments(row)?.to_string();
        while_stored(t, row, &text, "changes an argument", |t| {
            shows(t, &[("content_altered", Some(seq)), next])
        })?;
    }
    note_what_is_overlooked(t, &rows[2])
}

/// No guarantee covers these two edits, so they are only told.
fn note_what_is_overlooked(t: &mut Trial, row: &Value) -> Checked {
    let repeated =
        row["json"].as_str().unwrap_or_default().replacen('{', r#"{"action":"another","#, 1);
    if while_stored(t, row, &repeated, "repeats a key", check)?.0 {
        t.expectations.note("the chain check overlooks a repeated JSON key");
    }
    by_hand(t, "UPDATE receipts SET result = 'failed' WHERE seq = 3")?;
    if check(t)?.0 {
        t.expectations
            .note("the chain check overlooks an edit to a column that copies the receipt");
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

fn every_field(t: &mut Trial) -> Checked {
    let row = write_chain(t)?.swap_remove(2);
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
        while_stored(t, &row, &document.to_string(), &change, |t| {
            shows(t, &[("content_altered", Some(3))])
        })?;
    }
    Ok(())
}

/// A check may read a receipt's number from its column or from its text, so the name is asked for
/// only once both have lost it.
fn unchained(t: &mut Trial) -> Checked {
    let row = write_chain(t)?.swap_remove(2);
    by_hand(t, "UPDATE receipts SET seq = NULL WHERE seq = 3")?;
    is_found_at(t, 3)?;
    let mut document = document(&row)?;
    document["seq"] = Value::Null;
    let id = row["receipt_id"].as_str().unwrap_or_default();
    t.overwrite(Table::Receipts, id, "json", &document.to_string())?;
    shows(t, &[("unchained", None)])
}

fn unreadable(t: &mut Trial) -> Checked {
    let rows = write_chain(t)?;
    let with = |field: &str, value: Value| -> Checked<_> {
        let mut document = document(&rows[2])?;
        document[field] = value;
        Ok((3, document.to_string()))
    };
    let malformed = [
        (3, "{".into()),
        (LENGTH, "[]".into()),
        with("arguments", json!({SPARE: 0.5}))?,
        with("started_at", json!("some day"))?,
        with("seq", json!("three"))?,
        with("seq", json!(1))?,
    ];
    for (seq, text) in malformed {
        let row = &rows[seq as usize - 1];
        while_stored(t, row, &text, "puts a malformed value", |t| is_found_at(t, seq))?;
    }
    Ok(())
}

/// Edits a receipt and stores the hash of the edit with it.
fn edit_and_rehash(t: &mut Trial, row: &Value) -> Checked {
    let document = with_other_arguments(row)?;
    let (id, hash) = (
        row["receipt_id"].as_str().unwrap_or_default(),
        json::hash(&document).map_err(NotPassed::error)?,
    );
    t.overwrite(Table::Receipts, id, "json", &document.to_string())?;
    t.overwrite(Table::Receipts, id, "hash", &hash.to_string())
}

fn rehashed(t: &mut Trial) -> Checked {
    let rows = write_chain(t)?;
    edit_and_rehash(t, &rows[2])?;
    shows(t, &[("link_broken", Some(4))])
}

fn deleted(t: &mut Trial) -> Checked {
    tampered(t, "DELETE FROM receipts WHERE seq = 3", &[("missing", Some(3))])?;
    by_hand(t, "DELETE FROM receipts WHERE seq < 3")?;
    shows(t, &[("missing", Some(1))])
}

fn swapped(t: &mut Trial) -> Checked {
    let moves = [(2, 0), (3, 2), (0, 3)]
        .map(|(from, to)| format!("UPDATE receipts SET seq = {to} WHERE seq = {from};"));
    tampered(t, &moves.concat(), &[("link_broken", None)])
}

fn cut_tail(t: &mut Trial) -> Checked {
    const HEAD: &[Break] = &[("head_mismatch", None)];
    let rows = write_chain(t)?;
    edit_and_rehash(t, &rows[LENGTH as usize - 1])?;
    shows(t, HEAD)?;
    by_hand(t, "DELETE FROM receipts WHERE seq = 5")?;
    shows(t, HEAD)?;

    by_hand(t, "DELETE FROM receipt_chain")?;
    let headless = check(t).and_then(|(intact, breaks)| {
        t.expect(
            !intact && !breaks.is_empty(),
            "a chain with no head does not verify",
            json!(breaks),
        )
    });
    // The next scenario uses these tables too, whatever the verdict.
    by_hand(t, "INSERT INTO receipt_chain (id, seq, hash) VALUES (1, 5, '')")?;
    headless?;
    by_hand(t, "DELETE FROM receipts")?;
    shows(t, HEAD)
}

fn race(t: &mut Trial, case: &Case) -> Checked {
    if !t.can(Can::StoreFormat) {
        t.expectations.note("no receipt was altered, since that needs `store_format`");
    }
    t.each_window(Span::Settlement, &[Table::Chain, Table::Receipts], |t, window| {
        let attempt = call(&t.another(case)?);
        let racer = t.cleared(attempt)?;
        let before = t.records().all(Table::Receipts)?.unwrap_or_default().len();
        let Some(racer) = t.hold(window, racer)? else { return Ok(()) };
        t.run(stranger(&t.policy(), t.now()).0)?.is_stopped()?;
        t.release(racer)?.commits()?;
        if let Some(receipts) = t.records().all(Table::Receipts)? {
            let added = receipts.len().saturating_sub(before);
            t.expect(added == 2, "both calls leave their receipt", format!("{added} did"))?;
            // The deployment's own check may be as careless as its writer.
            let mut links = receipts.iter().filter_map(|it| it["prev_hash"].as_str());
            let mut seen = HashSet::new();
            let is_forked = links.any(|link| !seen.insert(link));
            t.expect(!is_forked, "each receipt follows another", "two have one `prev_hash`")?;
        }
        is_whole(t)
    })
}
