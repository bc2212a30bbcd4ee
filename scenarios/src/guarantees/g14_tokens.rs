//! G14: the idempotency token depends on the effect key and the attempt, and on nothing else.

use super::one_process::{self, Way};
use super::prelude::*;
use super::tokens::{derive, token};
use ctrlrun_model::internal::protocol::Op;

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
            after_resolution,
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
        one_process::token(Way::Beside),
        one_process::token(Way::Inside),
    ];
    Suite::new(G14, Applies::To(&[KEYED, RENEWS]), &[Can::Effects, Can::Tokens], scenarios)
        .about_records()
}

fn derives(t: &mut Trial, key: &str, attempt: u64, seen: &str) -> Checked {
    let derived = derive(t, key, attempt)?;
    t.expect(derived == seen, format!("it is the token that the remote saw, {seen}"), derived)?;
    t.records().check_last_receipt(
        &format!("the receipt gives that key, and attempt {attempt}"),
        |receipt| receipt["effect_key"] == key && receipt["attempt"] == attempt,
    )
}

fn differ(t: &mut Trial, first: &str, second: &str) -> Checked {
    t.expect(first != second, "the two tokens differ", format!("both are {first}"))
}

fn renewal(t: &mut Trial, case: &Case) -> Checked {
    let mut seen: Vec<String> = Vec::new();
    for attempt in 1..=case.max_attempts.unwrap_or(3).min(3) {
        let token = token(&t.run(call(case).remote(Does::Declines))?)?;
        seen.iter().try_for_each(|earlier| differ(t, earlier, &token))?;
        derives(t, key(case), attempt, &token)?;
        seen.push(token);
    }
    Ok(())
}

fn after_resolution(t: &mut Trial, case: &Case) -> Checked {
    let first = token(&t.run(call(case).remote(Does::ActsThenHangsUp))?)?;
    t.run(call(case))?.is_refused(Ambiguous)?;
    t.resolve(key(case), Resolution::Failed)?;
    let second = token(&t.run(call(case))?)?;
    differ(t, &first, &second)?;
    derives(t, key(case), 2, &second)
}

fn inputs(t: &mut Trial, case: &Case) -> Checked {
    let declined = call(case).remote(Does::Declines);
    let first = token(&t.run(declined.clone())?)?;
    let longer = token(&t.run(declined.clone().under_key(format!("{}1", key(case))))?)?;
    differ(t, &first, &longer)?;
    // Without a separator, that key's first attempt reads as this one's eleventh.
    let eleventh = derive(t, key(case), 11)?;
    differ(t, &longer, &eleventh)?;
    for other in lookalikes(key(case)) {
        let derived = derive(t, &other, 1)?;
        differ(t, &first, &derived)?;
    }

    t.start_over()?;
    t.advance_if_injected(YEAR)?;
    let again = token(&t.run(declined.with_argument(SPARE, json!(1)).on(Worker::SECOND))?)?;
    t.expect(first == again, format!("the same key and attempt give {first} again"), again)
}

fn resumed(t: &mut Trial, case: &Case) -> Checked {
    t.fail_once(call(case))?;
    let before = token(&t.run(call(case).remote(Does::suspends(CONTINUATION)))?)?;
    for (worker, remote) in
        [(Worker::SECOND, Does::suspends(CONTINUATION)), (Worker::FIRST, Does::Succeeds)]
    {
        let after = token(&t.perform(resumption(CONTINUATION, remote).on(worker))?)?;
        t.expect(before == after, format!("the resumed executor reads {before}"), after)?;
    }
    derives(t, key(case), 2, &before)
}

fn outside(t: &mut Trial, case: &Case) -> Checked {
    token(&t.run(call(case))?)?;
    let op = Op::Token { effect_key: None, attempt: None };
    t.perform(Step::new(op))?.is_stopped_with(Kind::InvalidArgument)
}
