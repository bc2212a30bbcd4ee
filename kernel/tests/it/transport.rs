//! G12 on real sockets.

use std::error::Error as _;
use std::time::Duration;

use ctrlrun_kernel::internal::Run;
use ctrlrun_kernel::transport::{Client, Error, Request};
use ctrlrun_kernel::{NotExecuted, idempotency_token};
use tokio::sync::RwLock;

use crate::web::{Server, Then};

/// A send outside any run marks every run in the process, so a test that makes one runs alone.
static RUNS: RwLock<()> = RwLock::const_new(());

fn post(server: &Server) -> Request<&'static str> {
    Request::post(format!("{}/refunds?now=1", server.url)).body("amount=5").unwrap()
}

fn ok() -> Then {
    Then::Reply(200, "done".into())
}

/// Runs an executor that fails, and says whether the gate would reopen its key.
async fn judged<T>(executor: impl Future<Output = Result<T, Error>>) -> (Error, bool) {
    let _shared = RUNS.read().await;
    let run = Run::new(None);
    let error = run.scope(executor).await.err().expect("the executor fails");
    let reopens = run.nothing_happened(&error);
    (error, reopens)
}

#[tokio::test]
async fn an_empty_body_has_a_length_where_the_method_expects_content() {
    let server = Server::http(ok());
    for method in ["POST", "PUT", "PATCH", "GET"] {
        let request = Request::builder().method(method).uri(&server.url).body("").unwrap();
        Run::new(None).scope(Client::new().send(request)).await.unwrap();
    }
    let has_length = server.requests().into_iter().map(|it| it.contains("content-length: 0\r\n"));
    assert_eq!(Vec::from_iter(has_length), [true, true, true, false]);
}

#[tokio::test]
async fn a_request_arrives_whole_over_http_and_https() {
    for server in [Server::http(ok()), Server::https(ok())] {
        let client = Client::new().with_roots(server.root.as_bytes()).unwrap();
        let reply = Run::new(None).scope(client.send(post(&server))).await.unwrap();
        assert_eq!(reply.body(), "done");
        let request = &server.requests()[0];
        assert!(
            request.starts_with("POST /refunds?now=1 HTTP/1.1\r\nhost: 127.0.0.1:"),
            "{request}"
        );
        assert!(request.ends_with("\r\n\r\namount=5"));
    }
}

#[tokio::test]
async fn no_listener_proves_that_nothing_happened() {
    let (error, reopens) = judged(Client::new().send(post(&Server::closed().await))).await;
    let cause = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>()).unwrap();
    assert_eq!(cause.kind(), std::io::ErrorKind::ConnectionRefused);
    assert!(reopens);
}

#[tokio::test]
async fn an_untrusted_certificate_proves_that_nothing_happened() {
    let (server, other) = (Server::https(ok()), Server::https(ok()));
    let client = Client::new().with_roots(other.root.as_bytes()).unwrap();
    assert!(judged(client.send(post(&server))).await.1);
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn a_reset_is_ambiguous_and_not_retried() {
    let server = Server::http(Then::Reset);
    assert!(matches!(judged(Client::new().send(post(&server))).await, (Error::Exchange(_), false)));
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn a_read_timeout_is_ambiguous() {
    let server = Server::http(Then::Stall);
    let client = Client::new().with_timeout(Duration::from_millis(500));
    assert!(matches!(judged(client.send(post(&server))).await, (Error::Timeout(_), false)));
}

#[tokio::test]
async fn a_reply_past_the_limit_is_ambiguous() {
    let server = Server::http(ok());
    let client = Client::new().with_reply_limit(3);
    assert!(matches!(judged(client.send(post(&server))).await, (Error::Exchange(_), false)));
}

#[tokio::test]
async fn an_error_status_or_a_redirect_is_just_a_reply() {
    for status in [307, 503] {
        let server = Server::http(Then::Reply(status, String::new()));
        let reply = Run::new(None).scope(Client::new().send(post(&server))).await.unwrap();
        assert_eq!((reply.status().as_u16(), server.requests().len()), (status, 1));
    }
}

#[tokio::test]
async fn a_connection_is_reused_and_reconnects() {
    let server = Server::http(ok());
    let mut connection = Client::new().connection();
    for (then, connections) in [(ok(), 1), (Then::ReplyAndClose, 1), (ok(), 2)] {
        server.now(then);
        Run::new(None).scope(connection.send(post(&server))).await.unwrap();
        assert_eq!(server.connections(), connections);
    }
}

#[tokio::test]
async fn a_used_connection_that_cannot_reconnect_is_ambiguous_even_in_a_new_run() {
    let mut server = Server::http(Then::ReplyAndClose);
    let mut connection = Client::new().connection();
    Run::new(None).scope(connection.send(post(&server))).await.unwrap();
    server.stop_listening().await;
    assert!(matches!(judged(connection.send(post(&server))).await, (Error::Connect(_), false)));
}

#[tokio::test]
async fn a_failed_second_connection_is_ambiguous() {
    let (server, closed, client) = (Server::http(ok()), Server::closed().await, Client::new());
    let twice = async {
        client.send(post(&server)).await.unwrap();
        client.send(post(&closed)).await
    };
    assert!(matches!(judged(twice).await, (Error::Connect(_), false)));
}

#[tokio::test]
async fn a_proof_is_void_once_something_else_is_sent() {
    let (server, closed, client) = (Server::http(ok()), Server::closed().await, Client::new());
    let fall_back = async {
        let first = client.send(post(&closed)).await;
        client.send(post(&server)).await.unwrap();
        first
    };
    assert!(matches!(judged(fall_back).await, (Error::NotExecuted(_), false)));
}

#[tokio::test]
async fn a_send_in_a_nested_run_marks_the_one_round_it() {
    let (server, closed, client) = (Server::http(ok()), Server::closed().await, Client::new());
    let nested = async {
        Run::new(None).scope(client.send(post(&server))).await.unwrap();
        client.send(post(&closed)).await
    };
    assert!(!judged(nested).await.1);
}

#[tokio::test]
async fn a_send_from_a_spawned_task_marks_the_open_runs_and_no_later_one() {
    let _alone = RUNS.write().await;
    let (server, closed, client) = (Server::http(ok()), Server::closed().await, Client::new());
    let (open, request) = (Run::new(None), post(&server));
    tokio::spawn(async { Client::new().send(request).await }).await.unwrap().unwrap();
    assert!(matches!(open.scope(client.send(post(&closed))).await, Err(Error::Connect(_))));
    let later = Run::new(None).scope(client.send(post(&closed))).await;
    assert!(matches!(later, Err(Error::NotExecuted(_))));
}

#[tokio::test]
async fn nothing_is_proved_outside_a_run_or_in_a_resumed_one() {
    let (closed, client) = (Server::closed().await, Client::new());
    assert!(matches!(client.send(post(&closed)).await, Err(Error::Connect(_))));
    let resumed = Run::resumed(None).scope(client.send(post(&closed))).await;
    assert!(matches!(resumed, Err(Error::Connect(_))));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_blocking_executor_is_judged_the_same_way() {
    let _shared = RUNS.read().await;
    let (server, closed, client) = (Server::http(ok()), Server::closed().await, Client::new());
    Run::new(None).sync_scope(|| {
        assert!(matches!(client.send_blocking(post(&closed)), Err(Error::NotExecuted(_))));
        client.send_blocking(post(&server)).unwrap();
        assert!(matches!(client.send_blocking(post(&closed)), Err(Error::Connect(_))));
    });
}

#[tokio::test]
async fn a_bad_url_is_refused_without_its_password() {
    for url in
        ["ftp://127.0.0.1/", "/refunds", "http://ann:secret@127.0.0.1/", "http://127.0.0.1:99999/"]
    {
        let (error, _) = judged(Client::new().send(Request::get(url).body("").unwrap())).await;
        assert!(matches!(error, Error::Invalid(why) if !why.contains("secret")), "{url}");
    }
}

#[test]
fn each_run_has_its_own_token_and_only_the_error_itself_counts() {
    assert!(idempotency_token().is_err());
    let run = Run::new(Some("outer".into()));
    run.sync_scope(|| {
        assert!(Run::new(None).sync_scope(idempotency_token).is_err());
        assert_eq!(idempotency_token().unwrap(), "outer");
    });
    assert!(run.nothing_happened(&NotExecuted::new("declined")));
    assert!(!run.nothing_happened(&std::io::Error::other(NotExecuted::new("declined"))));
}
