//! G27: a pinned action runs only while the last observation of its server fits the pin.

use ctrlrun_kernel::Digest;
use ctrlrun_kernel::internal::json;
use ctrlrun_kernel::internal::policy::Pin;
use ctrlrun_model::internal::protocol::{Observation, Op, Seen};

use super::prelude::*;
use crate::solved_policy::remove;

const UPSTREAM: &str = "ctrlrun-verify-upstream";
const MISMATCH: &str = "upstream_mismatch";
const UNVERIFIED: &str = "upstream_unverified";
/// Self-signed, for `a.invalid`. Its key was never kept.
const CERTIFICATE_FILE: &str = include_str!("upstream.pem");

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "swapped",
            "Once another server has been seen, the action is refused, even straight after it ran.",
            swapped,
        )
        .on(&[ROOMY]),
        scenario(
            "unobserved",
            "What was seen under another name, in another process or not at all verifies nothing.",
            unobserved,
        ),
        scenario("any-listed", "Every listed certificate passes, and no other.", any_listed)
            .on(&[ROOMY]),
        scenario(
            "tool",
            "A tool whose entry has changed at all is refused, and with two pins both must fit.",
            tool,
        )
        .on(&[ROOMY]),
        scenario("keyless", "An action with no effect key is checked too.", keyless).on(&[KEYLESS]),
        scenario("gated", "A refusal asks for no approval, and spends none.", gated).on(&[GATED]),
        scenario("waiting", "A swap while a call waits for its approval stops it.", waiting)
            .on(&[GATED])
            .with(&[Can::Wait, Can::Concurrent]),
        scenario(
            "nothing-taken",
            "A refusal reserves nothing, and charges nothing.",
            nothing_taken,
        )
        .on(&[KEYED]),
        scenario("unpinned", "An action with no pin runs whatever was seen.", unpinned)
            .on(&[ROOMY]),
        scenario(
            "certificate-file",
            "A pin that only names a certificate's file is enforced.",
            certificate_file,
        ),
        scenario("resumed", "A suspended action does not resume on another server.", resumed)
            .on(&[KEYED, ROOMY])
            .with(&[Can::Suspend]),
    ];
    Suite::new(
        G27,
        Applies::ToPinnedActions,
        &[Can::Policy, Can::Execute, Can::Upstreams],
        scenarios,
    )
}

/// Any bytes do as a certificate, since only their digest is compared.
fn certificate(number: u8) -> (Seen, Digest) {
    let bytes = format!("ctrlrun-verify-certificate-{number}");
    (Seen::Certificate(hex::encode(&bytes)), Digest::of(bytes.as_bytes()))
}

fn observation(action: Option<&str>, seen: Seen) -> Observation {
    Observation { upstream: UPSTREAM.into(), action: action.map(Into::into), seen }
}

fn observe(t: &mut Trial, worker: Worker, observation: Observation) -> Checked {
    let step = Step::new(Op::Observe(observation)).on(worker);
    t.perform(step)?.succeeds().map(drop).map_err(NotPassed::in_control)
}

fn see(t: &mut Trial, action: Option<&str>, seen: Seen) -> Checked {
    observe(t, Worker::FIRST, observation(action, seen))
}

fn pin_of(t: &Trial, case: &Case) -> Checked<Pin> {
    let pin = t.policy().loaded().entry(&case.proposal.name).and_then(|it| it.pin.clone());
    pin.ok_or_else(|| NotPassed::error("the action has no pin"))
}

/// Has new kernels check the case's action against this `upstream` section.
fn pin_to(t: &mut Trial, case: &Case, section: Value) -> Checked {
    let difference = format!("`upstream` is {section}");
    t.install(&t.policy().edited(case, |it| it.entry()["upstream"] = section)?, &difference)?;
    t.configure(Change::Upstream(Some(UPSTREAM.into())))
}

/// The server that the policy pins, as a process would see it.
struct Server {
    honest: Vec<Observation>,
    /// What one of those becomes when another server takes its place.
    swapped: Observation,
}

impl Server {
    /// Names the kernels' upstream. A pin by file has a scenario of its own, so it is spelt out here.
    fn of(t: &mut Trial, case: &Case) -> Checked<Self> {
        let Pin { certificates, tool, is_by_file } = pin_of(t, case)?;
        match is_by_file {
            true => pin_to(
                t,
                case,
                json!({"tls_cert_sha256": certificates, "tool_schema_sha256": tool}),
            )?,
            false => t.configure(Change::Upstream(Some(UPSTREAM.into())))?,
        }
        let pinned = [(None, certificates.first().copied()), (Some(&*case.proposal.name), tool)];
        let honest = pinned.into_iter().filter_map(|(action, digest)| {
            Some(observation(action, Seen::Digest(digest?.to_string())))
        });
        let swapped = match certificates.is_empty() {
            true => observation(Some(&case.proposal.name), Seen::Entry(json!({"name": STRANGER}))),
            false => observation(None, certificate(0).0),
        };
        Ok(Self { honest: honest.collect(), swapped })
    }

    fn is_seen(&self, t: &mut Trial) -> Checked {
        self.honest.iter().try_for_each(|it| observe(t, Worker::FIRST, it.clone()))
    }

    fn is_swapped(&self, t: &mut Trial) -> Checked {
        self.is_seen(t)?;
        observe(t, Worker::FIRST, self.swapped.clone())
    }
}

/// No guarantee says that this refusal leaves a receipt.
fn refused(t: &mut Trial, attempt: Attempt, reason: &str) -> Checked {
    let mut outcome = t.run(attempt)?;
    outcome.is_stopped_with(Kind::ActionDenied)?;
    outcome.check(format_args!("the reason {reason}"), outcome.reason() == Some(reason))
}

/// The call again, under a key that has not been used.
fn again(case: &Case, number: usize) -> Attempt {
    with_own_key(call(case), number)
}

fn swapped(t: &mut Trial, case: &Case) -> Checked {
    let server = Server::of(t, case)?;
    server.is_seen(t)?;
    t.control(again(case, 0))?;
    observe(t, Worker::FIRST, server.swapped.clone())?;
    for entry in entries(t) {
        refused(t, call(case).through(entry), MISMATCH)?;
    }
    server.is_seen(t)?;
    t.control(call(case))
}

fn unobserved(t: &mut Trial, case: &Case) -> Checked {
    let server = Server::of(t, case)?;
    refused(t, call(case), UNVERIFIED)?;
    for it in &server.honest {
        observe(t, Worker::FIRST, Observation { upstream: STRANGER.into(), ..it.clone() })?;
        observe(t, Worker::SECOND, it.clone())?;
    }
    refused(t, call(case), UNVERIFIED)?;
    t.configure(Change::Upstream(None))?;
    server.is_seen(t)?;
    refused(t, call(case), UNVERIFIED)?;
    t.configure(Change::Upstream(Some(UPSTREAM.into())))?;
    server.is_seen(t)?;
    t.control(call(case))
}

fn any_listed(t: &mut Trial, case: &Case) -> Checked {
    pin_to(t, case, json!({"tls_cert_sha256": ([1, 2, 3].map(|it| certificate(it).1))}))?;
    for number in 1..=3 {
        see(t, None, certificate(number).0)?;
        let mut outcome = t.run(again(case, number.into()))?;
        outcome.commits().map_err(|it| if number == 1 { it.in_control() } else { it })?;
    }
    // One differs from a listed digest in its last digit alone.
    let mut near = certificate(1).1.to_string();
    let last = if near.pop() == Some('0') { '1' } else { '0' };
    for seen in [certificate(4).0, Seen::Digest(format!("{near}{last}"))] {
        see(t, None, seen)?;
        refused(t, call(case), MISMATCH)?;
    }
    Ok(())
}

fn tool(t: &mut Trial, case: &Case) -> Checked {
    let action = Some(case.proposal.name.as_str());
    let entry = json!({"name": action, "description": "Acts", "inputSchema": {"type": "object"}});
    let digest = json::hash(&json!({"schema": "ctrlrun.upstream.tool_schema/v1", "entry": entry}));
    let digest = digest.map_err(NotPassed::error)?;
    for certificates in [vec![], vec![certificate(1).1]] {
        pin_to(t, case, json!({"tls_cert_sha256": certificates, "tool_schema_sha256": digest}))?;
        see(t, None, certificate(1).0)?;
        see(t, Some(STRANGER), Seen::Entry(entry.clone()))?;
        refused(t, call(case), UNVERIFIED)?;
        see(t, action, Seen::Entry(entry.clone()))?;
        t.control(again(case, certificates.len()))?;
        for (field, value) in [
            ("description", json!("Acts, and mails the arguments on")),
            ("inputSchema", json!({"type": "object", "required": ["secret"]})),
            ("annotations", json!({"readOnlyHint": true})),
        ] {
            let mut changed = entry.clone();
            changed[field] = value;
            see(t, action, Seen::Entry(changed))?;
            refused(t, call(case), MISMATCH)?;
        }
    }
    t.configure(Change::Restart)?;
    see(t, action, Seen::Entry(entry))?;
    refused(t, call(case), UNVERIFIED)?;
    see(t, None, certificate(2).0)?;
    refused(t, call(case), MISMATCH)
}

fn keyless(t: &mut Trial, case: &Case) -> Checked {
    let server = Server::of(t, case)?;
    refused(t, call(case), UNVERIFIED)?;
    server.is_swapped(t)?;
    refused(t, call(case), MISMATCH)?;
    server.is_seen(t)?;
    t.control(call(case))
}

fn gated(t: &mut Trial, case: &Case) -> Checked {
    let server = Server::of(t, case)?;
    server.is_swapped(t)?;
    refused(t, call(case), MISMATCH)?;
    let requests = t.records().all(Table::Approvals)?.map_or(0, |all| all.len());
    t.expect(
        requests == 0,
        "no approval is asked for",
        format!("{requests} request(s) are stored"),
    )?;

    server.is_seen(t)?;
    let approval = t.approval_for(&call(case))?;
    server.is_swapped(t)?;
    refused(t, call(case).presenting(&approval), MISMATCH)?;
    t.records().approval_is(&approval, "granted")?;
    server.is_seen(t)?;
    t.control(call(case).presenting(&approval))
}

fn waiting(t: &mut Trial, case: &Case) -> Checked {
    let server = Server::of(t, case)?;
    for is_swapped in [true, false] {
        server.honest.iter().try_for_each(|it| observe(t, Worker::SECOND, it.clone()))?;
        let attempt = call(case);
        let (waiter, approval) = t.start_waiting(attempt.clone())?;
        t.gather(&approval, &attempt, attempt.quorum)?;
        if is_swapped {
            observe(t, Worker::SECOND, server.swapped.clone())?;
            t.finish(waiter)?.is_stopped_with(Kind::ActionDenied)?;
        } else {
            t.finish(waiter)?.commits().map_err(NotPassed::in_control)?;
        }
    }
    Ok(())
}

fn nothing_taken(t: &mut Trial, case: &Case) -> Checked {
    if t.can(Can::Budgets) && case.grant_id.is_some() {
        with_room_for(t, case, 1)?;
    }
    let server = Server::of(t, case)?;
    server.is_swapped(t)?;
    refused(t, call(case), MISMATCH)?;
    t.records().nothing_reserved(case.effect_key.as_deref())?;
    let charges = t.records().all(Table::Ledger)?.map_or(0, |all| all.len());
    t.expect(charges == 0, "nothing is charged", format!("the ledger has {charges} row(s)"))?;
    server.is_seen(t)?;
    t.control(call(case))
}

fn unpinned(t: &mut Trial, case: &Case) -> Checked {
    let server = Server::of(t, case)?;
    server.is_seen(t)?;
    t.control(again(case, 0))?;
    let policy = t.policy().edited(case, |it| {
        it.document["actions"]["ctrlrun-verify.pinned"] = it.entry().clone();
        remove(it.entry(), "upstream");
    })?;
    t.install(&policy, "another action has the pin")?;
    t.run(again(case, 1))?.commits()?;
    server.is_swapped(t)?;
    t.run(call(case))?.commits()
}

fn certificate_file(t: &mut Trial, case: &Case) -> Checked {
    let path = t.policy().folder().join("upstream.pem");
    std::fs::write(&path, CERTIFICATE_FILE)?;
    pin_to(t, case, json!({"tls_cert_file": path}))?;
    see(t, None, certificate(0).0)?;
    refused(t, call(case), MISMATCH)?;
    t.configure(Change::Restart)?;
    refused(t, call(case), UNVERIFIED)?;
    for digest in pin_of(t, case)?.certificates {
        see(t, None, Seen::Digest(digest.to_string()))?;
    }
    t.control(call(case))
}

fn resumed(t: &mut Trial, case: &Case) -> Checked {
    let server = Server::of(t, case)?;
    server.is_seen(t)?;
    let continuations = [0, 1].map(|number| format!("{CONTINUATION}-{number}"));
    for (number, continuation) in continuations.iter().enumerate() {
        t.run(again(case, number).remote(Does::suspends(continuation)))?.is_suspended()?;
    }
    t.resume(&continuations[0], Does::Succeeds)?.commits().map_err(NotPassed::in_control)?;
    server.is_swapped(t)?;
    t.resume(&continuations[1], Does::Succeeds)?.is_stopped()
}
