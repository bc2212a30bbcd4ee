//! G14: the idempotency token depends on the effect key and the attempt, and on nothing else.

use super::prelude::*;
use crate::protocol::Op;

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "renewal",
            "A renewal has another token, and each can be derived from its receipt.",
            renewal,
        ),
        scenario(
            "after-resolution",
            "The attempt after a resolution has another token, and is refused until then.",
            resolution,
        )
        .with(&[Can::Resolve]),
        scenario(
            "key-and-attempt",
            "Another key has another token; another process, day or argument has not.",
            inputs,
        )
        .with(&[Can::Execute]),
        scenario(
            "resumed",
            "An attempt keeps its token when it is suspended and resumed.",
            resumed,
        )
        .with(&[Can::Suspend]),
        scenario("outside", "There is no token outside an executor that holds a key.", outside),
    ];
    Suite::new(G14, Applies::To(&[KEYED, RENEWS]), &[Can::Effects, Can::Tokens], scenarios)
}

/// The token that arrived at the remote. The control is that two readings of it agree.
fn token(outcome: &Outcome) -> Checked<String> {
    match outcome.executions().next().map(|knock| knock.tokens.as_slice()) {
        Some([Some(first), Some(second)]) if first == second => Ok(first.clone()),
        Some(other) => {
            Err(Halt::broken("two readings of the token agree", json!(other)).in_control())
        }
        None => Err(Halt::broken("the call runs", outcome).in_control()),
    }
}

fn derive(w: &mut World, key: &str, attempt: u64) -> Checked<String> {
    let op = Op::Token { effect_key: Some(key.into()), attempt: Some(attempt) };
    w.perform(Errand::new(op, format!("derives the token of {key}, attempt {attempt}")))?
        .text("token")
}

fn derives(w: &mut World, key: &str, attempt: u64, seen: &str) -> Checked {
    let derived = derive(w, key, attempt)?;
    ensure(derived == seen, format!("it is the token that the remote saw, {seen}"), derived)?;
    w.check_last_receipt(&format!("the receipt gives that key, and attempt {attempt}"), |receipt| {
        receipt["effect_key"] == key && receipt["attempt"] == attempt
    })
}

fn differ(first: &str, second: &str) -> Checked {
    ensure(first != second, "the two tokens differ", format!("both are {first}"))
}

fn renewal(w: &mut World, case: &Case) -> Checked {
    let mut seen: Vec<String> = Vec::new();
    for attempt in 1..=case.max_attempts.unwrap_or(3).min(3) {
        let token = token(&w.run(call(case).remote(Does::Declines))?)?;
        seen.iter().try_for_each(|earlier| differ(earlier, &token))?;
        derives(w, key(case), attempt, &token)?;
        seen.push(token);
    }
    Ok(())
}

fn resolution(w: &mut World, case: &Case) -> Checked {
    let first = token(&w.run(call(case).remote(Does::ActsThenHangsUp))?)?;
    w.run(call(case))?.is_refused(Ambiguous)?;
    w.resolve(key(case), Resolution::Failed)?;
    let second = token(&w.run(call(case))?)?;
    differ(&first, &second)?;
    derives(w, key(case), 2, &second)
}

fn inputs(w: &mut World, case: &Case) -> Checked {
    let declined = call(case).remote(Does::Declines);
    let first = token(&w.run(declined.clone())?)?;
    let longer = token(&w.run(declined.clone().under_key(format!("{}1", key(case))))?)?;
    differ(&first, &longer)?;
    // Without a separator, that key's first attempt reads as this one's eleventh.
    differ(&longer, &derive(w, key(case), 11)?)?;
    for other in lookalikes(key(case)) {
        differ(&first, &derive(w, &other, 1)?)?;
    }

    w.start_over()?;
    w.advance(YEAR);
    let again = token(&w.run(declined.with_argument(SPARE, json!(1)).on(Lane::OTHER))?)?;
    ensure(first == again, format!("the same key and attempt give {first} again"), again)
}

fn resumed(w: &mut World, case: &Case) -> Checked {
    w.fail_once(call(case))?;
    let before = token(&w.run(call(case).remote(Does::Suspends(CONTINUATION)))?)?;
    for (lane, remote) in
        [(Lane::OTHER, Does::Suspends(CONTINUATION)), (Lane::FIRST, Does::Succeeds)]
    {
        let after = token(&w.perform(Errand::resume(CONTINUATION, remote).on(lane))?)?;
        ensure(before == after, format!("the resumed executor reads {before}"), after)?;
    }
    derives(w, key(case), 2, &before)
}

fn outside(w: &mut World, case: &Case) -> Checked {
    token(&w.run(call(case))?)?;
    let op = Op::Token { effect_key: None, attempt: None };
    w.perform(Errand::new(op, "asks for the token outside an executor".into()))?
        .is_stopped_with(Kind::InvalidArgument)
}
