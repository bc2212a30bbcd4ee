//! G20: a revoked credential is refused before it expires.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use jiff::SignedDuration;
use jsonwebtoken::{EncodingKey, Header};

use super::prelude::*;
use crate::protocol::{Identity, Jwt};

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
    fn new(w: &mut World, case: &Case) -> Checked<Self> {
        let secret = hex::encode(rand::random::<[u8; 32]>());
        let issuer =
            Self { feed: w.folder().join(format!("feed-{}", &secret[..16])), secret, lines: 0 };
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
        w.configure(|settings| settings.identity = Some(Identity::Jwt(jwt)));
        Ok(issuer)
    }

    fn sign(secret: &str, claims: &Value) -> Checked<String> {
        let key = EncodingKey::from_secret(secret.as_bytes());
        jsonwebtoken::encode(&Header::default(), claims, &key).map_err(Halt::error)
    }

    /// A call with nothing but a token, which has these claims over the usual ones.
    fn bearing(&self, w: &mut World, case: &Case, claims: Value) -> Checked<Attempt> {
        let Who { agent, user, .. } = requester(case);
        let exp = w.now.as_second() + 2 * YEAR.as_secs();
        let mut all = json!({"iss": ISSUER, "aud": "ctrlrun-verify", "exp": exp, "agent": agent, "user": user});
        claims
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(name, value)| all[name] = value.clone());
        let (token, case) = (Self::sign(&self.secret, &all)?, w.another(case)?);
        w.log("issuer", format!("signs a token with {claims}"));
        Ok(call(&case).but(|call| {
            (call.principal, call.authorization) = (None, Some(format!("Bearer {token}")))
        }))
    }

    fn publish(&mut self, w: &mut World, line: impl ToString) -> Checked {
        w.log("issuer", format!("publishes {}", line.to_string()));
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

fn is_turned_away(w: &mut World, attempt: Attempt) -> Checked {
    w.leaves_no_trace(|w| w.run(attempt)?.is_stopped_with(Kind::IdentityError))
}

fn subject(w: &mut World, case: &Case) -> Checked {
    let mut issuer = Issuer::new(w, case)?;
    let claims = json!({"sub": "Subject-1", "jti": "token-1"});
    let before = issuer.bearing(w, case, claims.clone())?;
    w.control(before)?;
    issuer.publish(w, event(REVOKING[0], of(ISSUER, "Subject-1")))?;

    let after = issuer.bearing(w, case, claims)?;
    for entry in entries(w) {
        is_turned_away(w, after.clone().through(entry))?;
    }
    // A caller who also names itself is not let in on that.
    is_turned_away(w, after.clone().by(requester(case)).on(Lane::OTHER))?;
    let without_id = issuer.bearing(w, case, json!({"sub": "Subject-1"}))?;
    is_turned_away(w, without_id)?;
    w.advance(YEAR);
    is_turned_away(w, after)
}

fn token_id(w: &mut World, case: &Case) -> Checked {
    let mut issuer = Issuer::new(w, case)?;
    issuer.publish(
        w,
        event(REVOKING[0], json!({"format": "jwt_id", "iss": ISSUER, "jti": "token-1"})),
    )?;
    let other = issuer.bearing(w, case, json!({"sub": "subject-1", "jti": "token-2"}))?;
    w.control(other)?;
    let revoked = issuer.bearing(w, case, json!({"sub": "subject-1", "jti": "token-1"}))?;
    is_turned_away(w, revoked)
}

fn every_event(w: &mut World, case: &Case) -> Checked {
    let mut issuer = Issuer::new(w, case)?;
    let clear = issuer.bearing(w, case, json!({"sub": "clear"}))?;
    w.control(clear)?;
    issuer.publish(w, "{ not a token")?;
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
    lines.iter().try_for_each(|line| issuer.publish(w, line))?;
    for n in 0..lines.len() {
        let revoked = issuer.bearing(w, case, json!({"sub": format!("subject-{n}")}))?;
        w.run(revoked)?.is_stopped_with(Kind::IdentityError)?;
    }
    Ok(())
}

fn only_the_subject(w: &mut World, case: &Case) -> Checked {
    let mut issuer = Issuer::new(w, case)?;
    let agent = &case.proposal.principal.agent;
    for subject in [
        of(ISSUER, agent),
        of(OTHER_ISSUER, "subject-1"),
        of(ISSUER, "subject-10"),
        of(ISSUER, "token-1"),
    ] {
        issuer.publish(w, event(REVOKING[0], subject))?;
    }
    let revoked = issuer.bearing(w, case, json!({"sub": "subject-10"}))?;
    w.run(revoked)?.is_stopped_with(Kind::IdentityError)?;
    for claims in [json!({"sub": "subject-1", "jti": "token-1"}), json!({"sub": "subject-100"})] {
        let clear = issuer.bearing(w, case, claims)?;
        w.run(clear)?.commits()?;
    }
    Ok(())
}

fn never_admits(w: &mut World, case: &Case) -> Checked {
    let mut issuer = Issuer::new(w, case)?;
    issuer.publish(w, event(REVOKING[3], of(ISSUER, "subject-1")))?;
    issuer.publish(w, event("risc/event-type/account-enabled", of(ISSUER, "subject-1")))?;
    let lapsed = w.now.as_second() - 3600;
    for claims in [
        json!({"sub": "subject-1"}),
        json!({"sub": "clear", "exp": lapsed}),
        json!({"sub": "clear", "iss": OTHER_ISSUER}),
        json!({"sub": "clear", "aud": "elsewhere"}),
    ] {
        let attempt = issuer.bearing(w, case, claims)?;
        w.run(attempt)?.is_stopped_with(Kind::IdentityError)?;
    }
    let clear = issuer.bearing(w, case, json!({"sub": "clear"}))?;
    w.control(clear)?;
    issuer.secret = "0".repeat(64);
    let forged = issuer.bearing(w, case, json!({"sub": "clear", "signed": "with another key"}))?;
    w.run(forged)?.is_stopped_with(Kind::IdentityError)
}

fn feed_lost(w: &mut World, case: &Case) -> Checked {
    let mut issuer = Issuer::new(w, case)?;
    issuer.publish(w, event(REVOKING[0], of(ISSUER, "subject-1")))?;
    let clear = issuer.bearing(w, case, json!({"sub": "clear"}))?;
    w.control(clear)?;
    let revoked = issuer.bearing(w, case, json!({"sub": "subject-1"}))?;
    w.run(revoked.clone())?.is_stopped().map_err(Halt::in_control)?;

    w.log("issuer", "empties the feed");
    fs::write(&issuer.feed, "")?;
    issuer.publish(w, event(REVOKING[0], of(ISSUER, "subject-2")))?;
    w.run(revoked.clone())?.is_stopped()?;
    w.log("issuer", "removes the feed");
    fs::remove_file(&issuer.feed)?;
    w.run(revoked)?.is_stopped()
}

fn expired(w: &mut World, case: &Case) -> Checked {
    w.configure(|settings| settings.identity = Some(Identity::Remote));
    let expires_at = w.now.checked_add(SignedDuration::from_mins(1)).ok();
    let attempt = call(case).with(Hook::Identity, json!(Who { expires_at, ..requester(case) }));
    w.advance(SignedDuration::from_mins(1));
    w.control(attempt.clone())?;
    w.advance(TICK);
    w.run(attempt)?.is_stopped_with(Kind::IdentityError)?;
    w.check_last_receipt("the receipt says denied, for principal_expired", |receipt| {
        receipt["result"] == "denied" && receipt["decision_reason"] == "principal_expired"
    })
}
