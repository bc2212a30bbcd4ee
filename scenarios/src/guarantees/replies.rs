//! Nothing that a remote answers proves that it did not act.

use ctrlrun_harness::internal::{HttpServer, Treats};
use ctrlrun_model::internal::protocol::Via;

use super::http::{refused_is_failure, sending, to};
use super::prelude::*;

/// How JSON-RPC, MCP, GraphQL and plain services report an error under the status of success.
const ERRORS: [&str; 6] = [
    r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"Invalid params"}}"#,
    r#"{"jsonrpc":"2.0","id":1,"result":{"isError":true,"content":[]},"isError":true}"#,
    r#"{"data":null,"errors":[{"message":"not executed"}]}"#,
    r#"{"ok":false,"success":false,"executed":false,"retryable":true}"#,
    r#"{"status":"failed","code":503}"#,
    r#"{"status":"error","error":"declined","cost":0.5}"#,
];

/// Those that are often read as "the request was not taken up".
const STATUSES: [u16; 13] = [202, 400, 401, 403, 404, 408, 409, 422, 429, 500, 502, 503, 504];

pub fn odd_results(t: &mut Trial, case: &Case) -> Checked {
    let errors = ERRORS.iter().flat_map(|text| text.parse::<Value>());
    for result in
        [Value::Null, json!(false), json!("Error: not executed")].into_iter().chain(errors)
    {
        let case = t.another(case)?;
        let mut outcome = t.run(call(&case).remote(Does::Returns(result)))?;
        outcome.runs("the call runs").map_err(NotPassed::in_control)?;
        t.run(call(&case))?.is_stopped()?;
    }
    Ok(())
}

pub fn error_in_body(t: &mut Trial, case: &Case) -> Checked {
    let in_the_body = ERRORS.into_iter().chain(["", "not JSON"]).map(|it| Treats::Says(200, it));
    let in_the_body: Vec<_> = in_the_body.collect();
    let in_both = STATUSES.map(|status| Treats::Says(status, ERRORS[0]));
    none_is_failure(t, case, Via::OneShot, &[&in_the_body[..], &in_both].concat())?;
    // A kept connection hands its caller the answer as it is, so one of each kind will do.
    none_is_failure(t, case, Via::Kept, &[in_the_body[0], Treats::Says(503, ERRORS[0])])
}

pub fn redirect(t: &mut Trial, case: &Case) -> Checked {
    let absent = HttpServer::absent()?;
    let answers = [307, 308, 301, 302, 303].map(|it| Treats::Redirects(it, absent.port));
    none_is_failure(t, case, Via::OneShot, &answers)?;
    none_is_failure(t, case, Via::Kept, &answers[..1])
}

/// After such an answer the call may commit or be in doubt, but it has not failed.
fn none_is_failure(t: &mut Trial, case: &Case, via: Via, answers: &[Treats]) -> Checked {
    refused_is_failure(t, case, via)?;
    for &answer in answers {
        let (server, case) = (HttpServer::start(answer)?, t.another(case)?);
        let outcome = t.run(sending(&case, &[to(&server, via)]))?;
        if !outcome.ran() {
            return Err(NotPassed::broken("the executor runs", outcome).in_control());
        }
        if !server.got_a_byte() {
            let why = format!("no request byte arrived, and the call ended: {outcome}");
            return Err(NotPassed::error(why));
        }
        let (step, has_failed) = (outcome.id, outcome.kind() == Some(Kind::NotExecuted));
        t.sandbox.record(Event::RequestReceived(step));
        let expected = format!("the call has not failed when its server {answer:?}");
        t.outcome(step).check(&expected, !has_failed)?;
        t.records().check_last_receipt(&expected, |it| it["result"] != "failed")?;
        if case.effect_key.is_some() {
            t.run(call(&case))?.is_stopped()?;
        }
    }
    Ok(())
}
