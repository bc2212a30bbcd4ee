//! Revocation feeds.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ctrlrun_kernel::identity::Revocations;
use serde_json::{Value, json};

use super::{ISSUER, accepts, endpoint, token, with_secret};
use crate::web::{Server, Then};

fn revoking(subject: Value) -> Value {
    let kind = "https://schemas.openid.net/secevent/caep/event-type/session-revoked";
    json!({"iss": ISSUER, "events": {kind: {"subject": subject}}})
}

fn revoking_bot() -> Value {
    revoking(json!({"format": "iss_sub", "iss": ISSUER, "sub": "bot"}))
}

#[tokio::test]
async fn a_feed_revokes_by_subject_or_token_id_and_by_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let feed = folder.path().join("feed");
    let disabled = "https://schemas.openid.net/secevent/risc/event-type/account-disabled";
    let by_id = json!({"format": "jwt_id", "jti": "t1"});
    for (entry, revoked) in [
        (revoking_bot().to_string(), true),
        (token(json!({}), revoking_bot()), true),
        (revoking(by_id.clone()).to_string(), true),
        (revoking(json!({"format": "opaque", "id": "bot"})).to_string(), true),
        (
            json!({"sub_id": {"format": "opaque", "id": "t1"}, "events": {disabled: {}}})
                .to_string(),
            true,
        ),
        (format!("\u{feff}{}\r\n\r\n", revoking_bot()), true),
        (format!("not json\n[]\n{}", revoking_bot()), true),
        (revoking(json!({"format": "iss_sub", "iss": "other", "sub": "bot"})).to_string(), false),
        (
            revoking(json!({"format": "iss_sub", "iss": ISSUER, "sub": "agent-name"})).to_string(),
            false,
        ),
        (json!({"sub_id": by_id, "events": {"other": {}}}).to_string(), false),
    ] {
        std::fs::write(&feed, &entry).unwrap();
        let watching = |issuer| {
            with_secret()
                .0
                .with_agent_claim("name")
                .with_revocations(Revocations::file(&feed, [issuer]))
        };
        let claims = json!({"name": "agent-name"});
        assert_eq!(accepts(&watching(ISSUER), claims.clone()).await, !revoked, "{entry}");
        assert!(accepts(&watching("other"), claims).await);
    }
}

#[tokio::test]
async fn a_file_feed_is_followed_never_forgets_and_goes_stale_only_when_unreadable() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("feed");
    let (identity, elapsed) = with_secret();
    let feed = Revocations::file(&path, [ISSUER]).with_max_staleness(Duration::from_secs(100));
    let identity = identity.with_revocations(feed);
    let check = async |at, subject: &str| {
        elapsed.store(at, SeqCst);
        accepts(&identity, json!({"sub": subject})).await
    };
    assert!(!check(0, "bot").await, "never read");
    std::fs::write(&path, "").unwrap();
    assert!(check(0, "bot").await && check(500, "bot").await);
    std::fs::write(&path, revoking_bot().to_string()).unwrap();
    assert!(!check(500, "bot").await);
    std::fs::write(&path, "").unwrap();
    assert!(!check(500, "bot").await);
    std::fs::write(&path, b"\xff\xfe{\0").unwrap();
    assert!(check(600, "other").await && !check(601, "other").await);
}

#[tokio::test]
async fn a_polled_feed_is_asked_once_a_minute() {
    let server = Server::https(Then::Reply(200, r#"{"sets": {}}"#.into()));
    let (identity, elapsed) = with_secret();
    let feed = Revocations::polled(endpoint(&server).with_bearer("key"), [ISSUER]);
    let identity = identity.with_revocations(feed);
    for (at, accepted, polls) in [(0, true, 1), (59, true, 1), (60, false, 2)] {
        elapsed.store(at, SeqCst);
        assert_eq!(
            (accepts(&identity, json!({})).await, server.requests().len()),
            (accepted, polls)
        );
        let sets = json!({"sets": {"1": token(json!({}), revoking_bot())}});
        server.now(Then::Reply(200, sets.to_string()));
    }
    let request = &server.requests()[0];
    assert!(request.contains("authorization: Bearer key") && request.contains("returnImmediately"));
}

/// Whether a feed of this one entry refuses a token with these claims.
fn refuses(entry: &Value, claims: Value) -> bool {
    let feed = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&feed, entry.to_string()).unwrap();
    let identity = with_secret().0.with_revocations(Revocations::file(feed.path(), [ISSUER]));
    !ctrlrun_kernel::block_on(accepts(&identity, claims))
}

#[test]
fn every_standard_form_of_a_subject_revokes_its_own_and_no_other() {
    let bot = json!({"format": "iss_sub", "iss": ISSUER, "sub": "bot"});
    let email = json!({"format": "email", "email": "Ann@Example.com"});
    let session = json!({"format": "opaque", "id": "s1"});
    for (subject, own, other) in [
        (bot.clone(), json!({"sub": " bot\n"}), json!({"sub": "Bot"})),
        (
            json!({"subject_type": "iss-sub", "iss": ISSUER, "sub": " bot"}),
            json!({}),
            json!({"sub": "x"}),
        ),
        (email.clone(), json!({"email": "ann@example.com"}), json!({"email": "bob@example.com"})),
        (email.clone(), json!({"sub": "ann@example.com"}), json!({})),
        (
            json!({"format": "phone_number", "phone_number": "+15550100"}),
            json!({"phone_number": "+1 (555) 0100"}),
            json!({}),
        ),
        (
            json!({"format": "uri", "uri": "spiffe://a/b"}),
            json!({"sub": "spiffe://a/b"}),
            json!({}),
        ),
        (json!({"format": "aliases", "identifiers": [email, bot]}), json!({}), json!({"sub": "x"})),
        (
            json!({"format": "complex", "user": bot, "tenant": session}),
            json!({"sid": "s2"}),
            json!({"sub": "s1"}),
        ),
        (
            json!({"format": "complex", "user": bot, "session": session}),
            json!({}),
            json!({"sid": "s2"}),
        ),
        (json!({"session": session}), json!({"sid": "s1"}), json!({"sid": "s2"})),
    ] {
        let entry = revoking(subject);
        assert_eq!([refuses(&entry, own), refuses(&entry, other)], [true, false], "{entry}");
    }
    for (kind, revokes) in
        [("account-purged", true), ("credential-compromise", true), ("opt-in", false)]
    {
        let kind = format!("https://schemas.openid.net/secevent/risc/event-type/{kind}");
        assert_eq!(refuses(&json!({"sub_id": bot, "events": {kind: {}}}), json!({})), revokes);
    }
}

/// Gives out 30 events at a time, each until it is acknowledged. Event `n` revokes the subject `n`.
fn transmitter(events: usize) -> (Server, Arc<Mutex<BTreeMap<String, Value>>>) {
    let event = |n: usize| revoking(json!({"format": "opaque", "id": n.to_string()}));
    let all = (0..events).map(|n| (format!("{n:03}"), json!(token(json!({}), event(n)))));
    let waiting = Arc::new(Mutex::new(BTreeMap::from_iter(all)));
    let queue = waiting.clone();
    let answer = move |body: &str| {
        let (request, mut queue) = (body.parse::<Value>().unwrap(), queue.lock().unwrap());
        queue
            .retain(|id, _| !request["ack"].as_array().is_some_and(|ids| ids.contains(&json!(id))));
        let sets = BTreeMap::from_iter(queue.iter().take(30));
        json!({"sets": sets, "moreAvailable": queue.len() > 30}).to_string()
    };
    (Server::https(Then::Answer(Arc::new(answer))), waiting)
}

#[tokio::test]
async fn a_polled_feed_is_read_to_its_end_and_what_is_acknowledged_is_kept_first() {
    let folder = tempfile::tempdir().unwrap();
    for (events, is_kept, left) in [(20, false, 20), (100, false, 10), (100, true, 0)] {
        let (server, waiting) = transmitter(events);
        for _restart in 0..if left == 10 { 1 } else { 2 } {
            let feed =
                Revocations::polled(endpoint(&server), [ISSUER]).with_max_staleness(Duration::ZERO);
            let feed = if is_kept { feed.kept_in(folder.path().join("kept")) } else { feed };
            let identity = with_secret().0.with_revocations(feed);
            for (subject, accepted) in [(0, false), (events - 1, false), (events, true)] {
                assert_eq!(accepts(&identity, json!({"sub": subject.to_string()})).await, accepted);
            }
            assert_eq!(waiting.lock().unwrap().len(), left);
        }
    }
    let (server, waiting) = transmitter(5);
    let feed =
        Revocations::polled(endpoint(&server), [ISSUER]).kept_in(folder.path().join("no/folder"));
    assert!(!accepts(&with_secret().0.with_revocations(feed), json!({"sub": "0"})).await);
    assert_eq!(waiting.lock().unwrap().len(), 5);
}
