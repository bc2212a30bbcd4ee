//! A payment provider acts, and its reply is lost. The gate refuses a blind retry, and a reconcile
//! hook then asks the provider what happened.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use ctrlrun_kernel::transport::{Client, Request};
use ctrlrun_kernel::{
    BoxError, Call, Error, Finding, Gate, Policy, Principal, Reason, idempotency_token, store,
};
use serde_json::json;

const POLICY: &str = "
schema: ctrlrun.policy/v8
actions:
  refund: {decision: allow, effect: 'refund:{payment}'}
";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let store = store::Options::new().open_file(folder.path().join("state.db"))?;
    let gate = Gate::new(Policy::from_yaml(POLICY)?, store)?;
    let url = format!("{}/refunds/pay_7", start_provider()?);

    let refund =
        Call::new("refund", json!({"payment": "pay_7"})).principal(Principal::new("support-bot"));
    let pay = async |_action| {
        let request =
            Request::post(&url).header("idempotency-key", idempotency_token()?).body("")?;
        Ok(Client::new().send(request).await?.status().as_u16())
    };

    let lost = gate.call(refund.clone(), pay).await.unwrap_err();
    assert!(matches!(lost, Error::Ambiguous(_)));
    println!("first call: {lost}");

    let blind = gate.call(refund.clone(), pay).await.unwrap_err();
    assert_eq!(blind.reason(), Some(Reason::Ambiguous));
    println!("blind retry: {blind}");

    let lookup = url.clone();
    let informed = refund.reconcile(move |_effect_key| ask_provider(lookup.clone()));
    let informed = gate.call(informed, pay).await.unwrap_err();
    assert_eq!(informed.reason(), Some(Reason::Committed));
    println!("after asking the provider: {informed}");
    Ok(())
}

/// Say `NotExecuted` only if the provider's answer rules out a request that is still on its way.
async fn ask_provider(url: String) -> Result<Finding, BoxError> {
    let reply = Client::new().send(Request::get(url).body("")?).await?;
    Ok(if reply.body() == "refunds: 1" { Finding::Committed } else { Finding::Unknown })
}

/// Makes the refund and hangs up on a POST; says how many refunds it has made on a GET.
fn start_provider() -> std::io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        let mut refunds = 0;
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            if head.starts_with("POST") {
                refunds += 1;
            } else {
                let _ = write!(
                    socket,
                    "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\nrefunds: {refunds}"
                );
            }
        }
    });
    Ok(url)
}
