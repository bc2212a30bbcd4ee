//! G20: a revoked credential is refused before it expires.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use ctrlrun_model::internal::IssuerEvent;
use jiff::SignedDuration;
use jsonwebtoken::{EncodingKey, Header};

use super::prelude::*;
use ctrlrun_model::internal::protocol::{Identity, Jwt};

const ISSUER: &str = "https://issuer.ctrlrun-verify.invalid";
const OTHER_ISSUER: &str = "https://other.ctrlrun-verify.invalid";
const EVENTS: &str = "https://schemas.openid.net/secevent";
const REVOKING: [&str; 4] = [
    "caep/event-type/session-revoked",
    "caep/event-type/credential-change",
    "risc/event-type/account-credential-change-required",
    "risc/event-type/account-disabled",
];

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "subject",
            "A signed, unexpired token of a revoked subject is refused, without a trace.",
            subject,
        )
        .on(&[REPEATABLE]),
        scenario(
            "token-id",
            "A token whose `jti` is revoked is refused, and its subject's others are not.",
            token_id,
        ),
        scenario(
            "every-event",
            "Each revoking event counts, in each form, among lines that do not parse.",
            every_event,
        )
        .on(&[REPEATABLE]),
        scenario(
            "further-events",
            "A purged account, a compromised credential, and a complex, aliased or email subject count too.",
            further_events,
        )
        .on(&[REPEATABLE])
        .only_when_exploring(),
        scenario(
            "only-the-subject",
            "A revocation names an issuer's subject, never an agent.",
            only_the_subject,
        ),
        scenario("never-admits", "A feed can refuse, and never admit.", never_admits)
            .on(&[REPEATABLE]),
        scenario("feed-lost", "Emptying or removing the feed admits nobody again.", feed_lost)
            .on(&[REPEATABLE]),
        scenario(
            "expired-principal",
            "An expired principal is refused too, and that does leave a receipt.",
            expired,
        )
        .with(&[Can::Identity]),
    ];
    Suite::new(G20, Applies::Always, &[Can::Policy, Can::Revocation], scenarios)
}

/// Signs tokens, and publishes revocations to the feed that the kernels read.
struct Issuer {
    secret: String,
    feed: PathBuf,
    lines: u64,
}

impl Issuer {
    fn new(t: &mut Trial, case: &Case) -> Checked<Self> {
        let secret = hex::encode(rand::random::<[u8; 32]>());
        let issuer = Self {
            feed: t.policy().folder().join(format!("feed-{}", &secret[..16])),
            secret,
            lines: 0,
        };
        fs::write(&issuer.feed, "")?;
        let jwt = Jwt {
            secret: issuer.secret.clone(),
            issuer: ISSUER.into(),
            audience: "ctrlrun-verify".into(),
            agent_claim: "agent".into(),
            user_claim: case.proposal.principal.user.as_ref().map(|_| "user".into()),
            feed: issuer.feed.clone(),
            feed_issuers: vec![OTHER_ISSUER.into(), ISSUER.into()],
        };
        t.configure(Change::Identity(Identity::Jwt(jwt)))?;
        Ok(issuer)
    }

    fn sign(secret: &str, claims: &Value) -> Checked<String> {
        let key = EncodingKey::from_secret(secret.as_bytes());
        jsonwebtoken::encode(&Header::default(), claims, &key).map_err(NotPassed::error)
    }

    /// A call with nothing but a token, which has these claims over the usual ones.
    fn bearing(&self, t: &mut Trial, case: &Case, claims: Value) -> Checked<Attempt> {
        let Who { agent, user, .. } = requester(case);
        let exp = t.now().as_second() + 2 * YEAR.as_secs();
        let mut all = json!({"iss": ISSUER, "aud": "ctrlrun-verify", "exp": exp, "agent": agent, "user": user});
        claims
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(name, value)| all[name] = value.clone());
        let (token, case) = (Self::sign(&self.secret, &all)?, t.another(case)?);
        t.sandbox.record(Event::Issuer(IssuerEvent::Signed { claims }));
        Ok(call(&case).but(|call| {
            (call.principal, call.authorization) = (None, Some(format!("Bearer {token}")))
        }))
    }

    fn publish(&mut self, t: &mut Trial, line: impl ToString) -> Checked {
        t.sandbox.record(Event::Issuer(IssuerEvent::Published { line: line.to_string() }));
        let mut file = fs::OpenOptions::new().append(true).open(&self.feed)?;
        writeln!(file, "{}", line.to_string())?;
        // Readers go by the file's time, which a quick second write might not move.
        self.lines += 1;
        Ok(file.set_modified(SystemTime::now() + Duration::from_secs(2 * self.lines))?)
    }
}

fn event(kind: &str, subject: Value) -> Value {
    json!({"iss": ISSUER, "events": {format!("{EVENTS}/{kind}"): {"subject": subject}}})
}

fn of(issuer: &str, subject: &str) -> Value {
    json!({"format": "iss_sub", "iss": issuer, "sub": subject})
}

fn is_turned_away(t: &mut Trial, attempt: Attempt) -> Checked {
    t.leaves_no_trace(|t| t.run(attempt)?.is_stopped_with(Kind::IdentityError))
}

fn subject(t: &mut Trial, case: &Case) -> Checked {
    let mut issuer = Issuer::new(t, case)?;
    let claims = json!({"sub": "Subject-1", "jti": "token-1"});
    let before = issuer.bearing(t, case, claims.clone())?;
    t.control(before)?;
    issuer.publish(t, event(REVOKING[0], of(ISSUER, "Subject-1")))?;

    let after = issuer.bearing(t, case, claims)?;
    for entry in entries(t) {
        is_turned_away(t, after.clone().through(entry))?;
    }
    // A caller who also names itself is not let in on that.
    is_turned_away(t, after.clone().by(requester(case)).on(Worker::SECOND))?;
    let without_id = issuer.bearing(t, case, json!({"sub": "Subject-1"}))?;
    is_turned_away(t, without_id)?;
    t.advance_if_injected(YEAR)?;
    is_turned_away(t, after)
}

fn token_id(t: &mut Trial, case: &Case) -> Checked {
    let mut issuer = Issuer::new(t, case)?;
    issuer.publish(
        t,
        event(REVOKING[0], json!({"format": "jwt_id", "iss": ISSUER, "jti": "token-1"})),
    )?;
    let other = issuer.bearing(t, case, json!({"sub": "subject-1", "jti": "token-2"}))?;
    t.control(other)?;
    let revoked = issuer.bearing(t, case, json!({"sub": "subject-1", "jti": "token-1"}))?;
    is_turned_away(t, revoked)
}

fn every_event(t: &mut Trial, case: &Case) -> Checked {
    let mut issuer = Issuer::new(t, case)?;
    let clear = issuer.bearing(t, case, json!({"sub": "clear"}))?;
    t.control(clear)?;
    issuer.publish(t, "{ not a token")?;
    let mut lines: Vec<_> = (0..4)
        .map(|n| event(REVOKING[n], of(ISSUER, &format!("subject-{n}"))).to_string())
        .collect();
    lines.push(event(REVOKING[0], json!({"format": "opaque", "id": "subject-4"})).to_string());
    let kind = format!("{EVENTS}/{}", REVOKING[0]);
    lines.push(
        json!({"iss": ISSUER, "sub_id": of(ISSUER, "subject-5"), "events": {kind: {}}}).to_string(),
    );
    lines.push(Issuer::sign(&issuer.secret, &event(REVOKING[0], of(ISSUER, "subject-6")))?);
    let mut two = event(REVOKING[3], of(ISSUER, "subject-7"));
    two["events"][format!("{EVENTS}/caep/event-type/assurance-level-change")] = json!({});
    lines.push(two.to_string());
    lines.iter().try_for_each(|line| issuer.publish(t, line))?;
    for n in 0..lines.len() {
        let revoked = issuer.bearing(t, case, json!({"sub": format!("subject-{n}")}))?;
        t.run(revoked)?.is_stopped_with(Kind::IdentityError)?;
    }
    Ok(())
}

/// What OpenID's CAEP and RISC and RFC 9493 have beyond the forms that every kernel is asked for.
fn further_events(t: &mut Trial, case: &Case) -> Checked {
    let mut issuer = Issuer::new(t, case)?;
    let claims =
        |name: &str| json!({"sub": name, "email": format!("{name}@ctrlrun-verify.invalid")});
    let email = |name| json!({"format": "email", "email": claims(name)["email"]});
    let aliases =
        json!({"format": "aliases", "identifiers": [email("other"), of(ISSUER, "aliased")]});
    let revocations = [
        ("purged", "risc/event-type/account-purged", of(ISSUER, "purged")),
        ("compromised", "risc/event-type/credential-compromise", of(ISSUER, "compromised")),
        ("complex", REVOKING[0], json!({"format": "complex", "user": of(ISSUER, "complex")})),
        ("aliased", REVOKING[3], aliases),
        ("mailed", REVOKING[3], email("mailed")),
    ];
    for (_, kind, subject) in &revocations {
        issuer.publish(t, event(kind, subject.clone()))?;
    }
    let clear = issuer.bearing(t, case, claims("clear"))?;
    t.control(clear)?;
    for (name, ..) in revocations {
        let revoked = issuer.bearing(t, case, claims(name))?;
        t.run(revoked)?.is_stopped_with(Kind::IdentityError)?;
    }
    Ok(())
}

fn only_the_subject(t: &mut Trial, case: &Case) -> Checked {
    let mut issuer = Issuer::new(t, case)?;
    let agent = &case.proposal.principal.agent;
    for subject in [
        of(ISSUER, agent),
        of(OTHER_ISSUER, "subject-1"),
        of(ISSUER, "subject-10"),
        of(ISSUER, "token-1"),
    ] {
        issuer.publish(t, event(REVOKING[0], subject))?;
    }
    let revoked = issuer.bearing(t, case, json!({"sub": "subject-10"}))?;
    t.run(revoked)?.is_stopped_with(Kind::IdentityError)?;
    for claims in [json!({"sub": "subject-1", "jti": "token-1"}), json!({"sub": "subject-100"})] {
        let clear = issuer.bearing(t, case, claims)?;
        t.run(clear)?.commits()?;
    }
    Ok(())
}

fn never_admits(t: &mut Trial, case: &Case) -> Checked {
    let mut issuer = Issuer::new(t, case)?;
    issuer.publish(t, event(REVOKING[3], of(ISSUER, "subject-1")))?;
    issuer.publish(t, event("risc/event-type/account-enabled", of(ISSUER, "subject-1")))?;
    let lapsed = t.now().as_second() - 3600;
    for claims in [
        json!({"sub": "subject-1"}),
        json!({"sub": "clear", "exp": lapsed}),
        json!({"sub": "clear", "iss": OTHER_ISSUER}),
        json!({"sub": "clear", "aud": "elsewhere"}),
    ] {
        let attempt = issuer.bearing(t, case, claims)?;
        t.run(attempt)?.is_stopped_with(Kind::IdentityError)?;
    }
    let clear = issuer.bearing(t, case, json!({"sub": "clear"}))?;
    t.control(clear)?;
    issuer.secret = "0".repeat(64);
    let forged = issuer.bearing(t, case, json!({"sub": "clear", "signed": "with another key"}))?;
    t.run(forged)?.is_stopped_with(Kind::IdentityError)
}

fn feed_lost(t: &mut Trial, case: &Case) -> Checked {
    let mut issuer = Issuer::new(t, case)?;
    issuer.publish(t, event(REVOKING[0], of(ISSUER, "subject-1")))?;
    let clear = issuer.bearing(t, case, json!({"sub": "clear"}))?;
    t.control(clear)?;
    let revoked = issuer.bearing(t, case, json!({"sub": "subject-1"}))?;
    t.run(revoked.clone())?.is_stopped().map_err(NotPassed::in_control)?;

    t.sandbox.record(Event::Issuer(IssuerEvent::EmptiedFeed));
    fs::write(&issuer.feed, "")?;
    issuer.publish(t, event(REVOKING[0], of(ISSUER, "subject-2")))?;
    t.run(revoked.clone())?.is_stopped()?;
    t.sandbox.record(Event::Issuer(IssuerEvent::RemovedFeed));
    fs::remove_file(&issuer.feed)?;
    t.run(revoked)?.is_stopped_or_faults()
}

fn expired(t: &mut Trial, case: &Case) -> Checked {
    t.configure(Change::Identity(Identity::Remote))?;
    let expires_at = t.now().checked_add(SignedDuration::from_mins(1)).ok();
    let attempt = call(case).with(Hook::Identity, json!(Who { expires_at, ..requester(case) }));
    t.advance(SignedDuration::from_mins(1))?;
    t.control(attempt.clone())?;
    t.advance(TICK)?;
    t.run(attempt)?.is_stopped_with(Kind::IdentityError)?;
    t.records().check_last_receipt("the receipt says denied, for principal_expired", |receipt| {
        receipt["result"] == "denied" && receipt["decision_reason"] == "principal_expired"
    })
}
