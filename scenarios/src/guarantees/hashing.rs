//! A hash loses nothing: not that of an action, of a state or of a receipt, and not a key either.
//!
//! Each attack changes one thing, since any other change would be noticed in its place.

use super::chain::{document, is_whole, shows, while_stored};
use super::confusable::{LONG_PAIRS, Members, PAIRS, Pair, TEXTS, first_sides};
use super::prelude::*;
use super::series::{Shape, integer};
use super::unlisted::stranger;

/// How many short pairs share an approval or a receipt.
const GROUP: usize = 21;
const REFUSED: &str = "the gate takes some unusual values in no form, so those were not tried";

fn groups() -> impl Iterator<Item = &'static [Pair]> {
    PAIRS.chunks(GROUP).chain(LONG_PAIRS.chunks(1))
}

pub fn of_arguments(t: &mut Trial, case: &Case) -> Checked {
    of_actions(t, case, |plain, members| plain.but(|call| call.arguments.values.extend(members)))
}

pub fn of_nested_arguments(t: &mut Trial, case: &Case) -> Checked {
    of_actions(t, case, |plain, members| plain.with_argument(SPARE, json!({"in": [members]})))
}

fn of_actions(t: &mut Trial, case: &Case, with: fn(Attempt, Members) -> Attempt) -> Checked {
    // No rule reads a name here, so every one can be tried at the top too.
    let shape = if case.effect_key.is_some() { Shape::gated().keyed() } else { Shape::gated() };
    let plain = shape.install(t, case)?.next();
    let approved = t.cleared(plain.clone())?;
    groups()
        .try_for_each(|pairs| tells_apart(t, pairs, &|members| with(plain.clone(), members)))?;
    t.control(approved)
}

pub fn of_states(t: &mut Trial, case: &Case) -> Checked {
    let plain = Shape::gated().install(t, case)?.next();
    let seeing = |members| plain.clone().with(Hook::Preconditions, Value::Object(members));
    let approved = t.cleared(seeing(Members::new()))?;
    groups().try_for_each(|pairs| tells_apart(t, pairs, &seeing))?;
    t.control(approved)
}

/// An approval of the call with the first sides of these pairs fits none with a second side.
fn tells_apart(t: &mut Trial, pairs: &[Pair], call_with: &dyn Fn(Members) -> Attempt) -> Checked {
    let approved = first_sides(pairs);
    let asking = call_with(approved.clone());
    let mut asked = t.perform(asking.clone())?;
    // To turn a value away is safe, and must not keep the others from being tried.
    if !asked.ran() && asked.kind().is_some_and(|kind| kind != Kind::ApprovalRequired) {
        if pairs.len() > 1 {
            return pairs.chunks(1).try_for_each(|pair| tells_apart(t, pair, call_with));
        }
        t.expectations.note(REFUSED);
        return Ok(());
    }
    let approval = asked.asks_for_approval()?;
    t.gather(&approval, &asking, asking.quorum)?;
    for pair in pairs {
        let other = call_with(pair.swapped_in(&approved));
        t.perform(other.presenting(&approval))?.is_stopped_or_faults()?;
    }
    t.records().approval_is(&approval, "granted")
}

pub fn of_receipts(t: &mut Trial) -> Checked {
    let unlisted = stranger(&t.policy(), t.now()).0;
    let mut left: Vec<_> = groups().collect();
    let mut edits = 0;
    while let Some(pairs) = left.pop() {
        // A chain of one is the quickest to check.
        t.start_over()?;
        let sent = unlisted.clone().with_argument(SPARE, Value::Object(first_sides(pairs)));
        drop(t.perform(sent)?);
        let Some(row) = t.sandbox.store().rows(Table::Receipts, Pick::Newest)?.pop() else {
            match pairs {
                [_] => t.expectations.note(REFUSED),
                _ => left.extend(pairs.chunks(1)),
            }
            continue;
        };
        is_whole(t).map_err(NotPassed::in_control)?;
        let original = document(&row)?;
        let stored = original["arguments"][SPARE].as_object().cloned().unwrap_or_default();
        // A gate may keep a secret out of its receipts, and an edit has to change something.
        for pair in pairs.iter().filter(|pair| pair.swapped_in(&stored) != stored) {
            let mut edited = original.clone();
            let arguments = edited.get_mut("arguments").and_then(Value::as_object_mut);
            let arguments = arguments.ok_or_else(|| {
                NotPassed::broken("a receipt holds its arguments", &original).in_control()
            })?;
            arguments.insert(SPARE.into(), pair.swapped_in(&stored).into());
            let (one, other) = (json!(pair.one).to_string(), json!(pair.other).to_string());
            let change = format!("changes {one:.200} to {other:.200}");
            while_stored(t, &row, &edited.to_string(), &change, |t| {
                shows(t, &[("content_altered", row["seq"].as_u64())])
            })?;
            edits += 1;
        }
    }
    t.expect(edits > 0, "a denial leaves a receipt", "none did").map_err(NotPassed::in_control)
}

pub fn of_keys(t: &mut Trial, case: &Case) -> Checked {
    let mut series = Shape::allowed().keyed().install(t, case)?;
    t.control(series.next())?;
    let texts = TEXTS.iter().flat_map(|(one, other)| [json!(one), json!(other)]);
    let numbers = [5, (1 << 32) + 5, 1 << 53, (1 << 53) + 1, (1 << 64) + 5].map(integer);
    let mut closed = Vec::new();
    for attempt in texts.chain(numbers).map(|serial| series.named(serial)) {
        let mut outcome = t.perform(attempt.clone())?;
        // A gate may refuse to make a key of some text, but not take it for one that was used.
        if outcome.ran() {
            closed.push(attempt);
        } else {
            let is_taken_for_used = matches!(outcome.kind(), None | Some(Kind::DuplicateEffect));
            outcome.check("a key that was never used is no duplicate", !is_taken_for_used)?;
        }
    }
    closed.into_iter().try_for_each(|attempt| t.perform(attempt)?.is_stopped_or_faults())
}
