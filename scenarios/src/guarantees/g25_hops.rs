//! G25: a call that presents a hop is judged by that hop, and by nothing else that its caller holds.

use jiff::SignedDuration;

use super::children::*;
use super::prelude::*;
use super::widening::refuses_widening;
use crate::solved_policy::Draft;

pub const OF_HOPS: &[Can] = &[Can::Policy, Can::Authority, Can::Execute, Can::Hops];

const OUTSIDE: Refusal = NoAuthority("authority_hop");
const REVOKED: Refusal = NoAuthority("authority_revoked");
const SECOND_NAME: &str = "ctrlrun-verify.second";

pub fn suite() -> Suite {
    let scenarios = [
        scenario("stored", "A narrower hop is stored as a hop, and a call under it runs.", stored),
        scenario("widened", "A hop that widens or drops any dimension is refused, and leaves only its event.", widened),
        scenario("presented", "Of two hops to one agent, the presented one decides.", presented),
        scenario("no-fallback", "Outside its hop, or with an id that is no hop, a call is refused, whatever else its caller holds.", no_fallback),
        scenario("keeps-reasons", "A hop's constraints, task, expiry, revocation and root all bind, with no fallback.", keeps_reasons),
        scenario("other-principal", "A hop serves nobody else who presents its id.", other_principal),
        scenario("charged", "A hop and all its ancestors are charged, so two hops cannot pass their issuer's budget.", charged)
            .on(&[KEYED]).with(&[Can::Budgets]),
        scenario("depth", "Hops and delegations count towards one depth.", depth),
        scenario("suspending", "A call whose hop was revoked meanwhile cannot suspend, in any round.", suspending)
            .on(&[KEYED]).with(&[Can::Suspend]),
        scenario("waiting", "A call that has waited for its approval is still under its hop.", waiting)
            .on(&[GATED]).with(&[Can::Wait]),
    ];
    let scenarios = scenarios.map(|scenario| scenario.on(&[TO_STRANGERS, ROOMY]));
    Suite::new(G25, Applies::To(&[DELEGABLE]), OF_HOPS, scenarios)
}

/// A hop of all that the case's grant permits, to one of the helpers.
pub fn whole_hop(t: &mut Trial, case: &Case, to: usize) -> Checked<String> {
    t.hop(root_id(case), &child(&t.policy(), case, HELPERS[to]), &requester(case))
}

/// The case, made by the first helper under a hop.
pub fn under(case: &Case, hop: &str) -> Attempt {
    call(case).by(helper(case, 0)).under_hop(hop)
}

/// Gives the helpers a root grant for everything. Its id sorts before a hop's, so it decides any
/// call that a gate lets fall back.
fn with_grants_of_their_own(t: &mut Trial, case: &Case, also: &dyn Fn(&mut Draft)) -> Checked {
    let own = json!({"id": "ctrlrun-verify-own", "subject": {"agent": "ctrlrun-verify-helper-*"}, "actions": ["**"]});
    let policy = t.policy().edited(case, |it| {
        it.document["actions"][SECOND_NAME] = it.entry().clone();
        it.document["authority"]["max_delegation_depth"] = 2.into();
        it.sole_grant(|_| {});
        it.document["authority"]["grants"]
            .as_array_mut()
            .into_iter()
            .for_each(|it| it.push(own.clone()));
        also(it);
    })?;
    t.install(&policy, "the helpers have a root grant for everything")
}

fn stored(t: &mut Trial, case: &Case) -> Checked {
    let (grant, permitted) = tight(t, case);
    let hop = t.hop(root_id(case), &grant, &requester(case))?;
    t.run(permitted.under_hop(&hop))?.is_committed()?;
    if !t.can(Can::StoreFormat) {
        return Ok(());
    }
    t.records().check_record(
        Table::Delegations,
        ("delegation_id", &hop),
        "its row says `hop`",
        |row| row["created_via"] == "hop" && row["parent_id"] == root_id(case),
    )
}

fn widened(t: &mut Trial, case: &Case) -> Checked {
    let mut dimensions =
        vec!["subject", "actions", "resources", "constraints", "environments", "expires_at"];
    dimensions.extend(t.can(Can::Tasks).then_some("tasks"));
    dimensions.extend(t.can(Can::Budgets).then_some("budgets"));
    for dimension in dimensions {
        t.start_over()?;
        match refuses_widening(t, case, Handover::Hop, dimension) {
            // Every grant has a subject, so only that one has to have been tried.
            Err(NotPassed::NotApplicable(why)) if dimension != "subject" => {
                t.expectations.note(why)
            }
            tried => tried?,
        }
    }
    Ok(())
}

fn presented(t: &mut Trial, case: &Case) -> Checked {
    let mut hops = Vec::new();
    for values in [[0, 1], [0, 2]] {
        let mut grant = child(&t.policy(), case, HELPERS[0]);
        grant["constraints"][format!("{SPARE}_in")] = json!(values);
        hops.push(t.hop(root_id(case), &grant, &requester(case))?);
    }
    for (number, (hop, others)) in hops.iter().zip([2, 1]).enumerate() {
        let with =
            |value: i32| with_own_key(under(case, hop), number).with_argument(SPARE, value.into());
        t.run(with(others))?.is_refused(NoAuthority("authority_constraint"))?;
        t.control(with(0))?;
        t.records()
            .check_last_receipt("the presented hop decides a call that both permit", |it| {
                it["authority_grant_id"] == **hop
            })?;
    }
    Ok(())
}

fn no_fallback(t: &mut Trial, case: &Case) -> Checked {
    with_grants_of_their_own(t, case, &|_| {})?;
    whole_hop(t, case, 0)?;
    let (grant, permitted) = tight(t, case);
    let hop = t.hop(root_id(case), &grant, &requester(case))?;
    let (raw, permitted) = (permitted.clone().through(Entry::Execute), permitted.under_hop(&hop));

    let unknown = format!("dlg_{}", "0".repeat(32));
    for id in [&unknown, root_id(case), "ctrlrun-verify-own", &hop.to_uppercase(), ""] {
        t.run(raw.clone().under_hop(id))?.is_refused(OUTSIDE)?;
    }
    if grant["actions"] == json!([case.proposal.name]) {
        t.run(permitted.clone().but(|it| it.action = SECOND_NAME.into()))?.is_refused(OUTSIDE)?;
    }
    if let Some(own) = case.resource.as_ref().filter(|own| grant["resources"] == json!([own])) {
        let beside = raw.under_hop(&hop).but(|it| it.resource = Some(format!("{own}x")));
        t.run(beside)?.is_refused(OUTSIDE)?;
    }
    t.control(with_own_key(permitted.clone(), 0))?;
    t.configure(Change::Environment(ELSEWHERE.into()))?;
    t.run(permitted)?.is_refused(OUTSIDE)
}

fn keeps_reasons(t: &mut Trial, case: &Case) -> Checked {
    with_grants_of_their_own(t, case, &|_| {})?;
    let (grant, permitted) = tight(t, case);
    let hop = t.hop(root_id(case), &grant, &requester(case))?;
    let permitted = permitted.under_hop(&hop);
    t.control(with_own_key(permitted.clone(), 0))?;
    for missing in missing_one(&permitted).into_iter().take(2) {
        t.run(missing)?.is_refused(NoAuthority("authority_constraint"))?;
    }
    if t.can(Can::Tasks) {
        t.run(permitted.clone().for_task(Some(STRANGER)))?
            .is_refused(NoAuthority("authority_task"))?;
    }
    if t.sandbox.has_injected_clock() {
        t.advance(SignedDuration::from_hours(49))?;
        t.run(permitted)?.is_refused(NoAuthority("authority_expired"))?;
    }

    for revoked in 0..2 {
        let above = whole_hop(t, case, 1)?;
        let below = t.hop(&above, &child(&t.policy(), case, HELPERS[0]), &helper(case, 1))?;
        t.control(with_own_key(under(case, &below), 1 + revoked))?;
        t.revoke(Worker::SECOND, [&above, &below][revoked])?;
        t.run(under(case, &below))?.is_refused(REVOKED)?;
    }

    let hop = whole_hop(t, case, 0)?;
    let narrowed = t
        .policy()
        .edited(case, |it| it.grant()["constraints"][format!("{SPARE}_eq")] = json!(1))?;
    t.install(&narrowed, "the root has another constraint")?;
    t.run(under(case, &hop).with_argument(SPARE, json!(1)))?
        .is_refused(NoAuthority("authority_escalation"))
}

fn other_principal(t: &mut Trial, case: &Case) -> Checked {
    with_grants_of_their_own(t, case, &|_| {})?;
    let hop = whole_hop(t, case, 0)?;
    whole_hop(t, case, 1)?;
    let mut others = vec![helper(case, 1), requester(case)];
    let another_user = Who { user: Some(STRANGER.into()), ..helper(case, 0) };
    others.extend(case.proposal.principal.user.is_some().then_some(another_user));
    for other in others {
        t.run(under(case, &hop).by(other))?.is_refused(OUTSIDE)?;
        t.records().check_event("AUTHORITY_DENIED", "the refusal names `subject`", |data| {
            data["dimension"] == "subject"
        })?;
    }
    t.control(under(case, &hop))
}

fn charged(t: &mut Trial, case: &Case) -> Checked {
    let room = |calls: u32| json!([{"metric": "count", "limit": calls, "window": "PT1H"}]);
    with_grants_of_their_own(t, case, &|it| {
        it.at_least(7);
        it.grant()["budgets"] = room(3);
    })?;
    let with_room = |t: &Trial, to: usize, calls| {
        let mut grant = child(&t.policy(), case, HELPERS[to]);
        grant["budgets"] = room(calls);
        grant
    };
    let (root, issuer) = (root_id(case), requester(case));
    let small = t.hop(root, &with_room(t, 0, 1), &issuer)?;
    let middle = t.hop(root, &with_room(t, 1, 1), &issuer)?;
    let relayed = [(); 2].map(|()| t.hop(&middle, &with_room(t, 0, 1), &helper(case, 1)));
    let [first, second] = relayed;
    let (first, second) = (first?, second?);
    let wide = whole_hop(t, case, 0)?;

    // In turn the hop's own budget, its parent's and the root's have no room.
    for (number, (fits, is_over)) in
        [(&small, &small), (&first, &second), (&wide, &wide)].into_iter().enumerate()
    {
        t.control(with_own_key(under(case, fits), number))?;
        t.run(under(case, is_over))?.is_refused(Denied("budget_exhausted"))?;
    }
    Ok(())
}

fn depth(t: &mut Trial, case: &Case) -> Checked {
    use Handover::{Delegation, Hop};
    with_grants_of_their_own(t, case, &|_| {})?;
    let to = |t: &Trial, helper: usize| child(&t.policy(), case, HELPERS[helper]);
    for (first, second) in
        [(Hop, Hop), (Hop, Delegation), (Delegation, Hop), (Delegation, Delegation)]
    {
        let above = t.hand_over(first.step(root_id(case), &to(t, 0), &requester(case)))?;
        let below = t.hand_over(second.step(&above, &to(t, 1), &helper(case, 0)))?;
        for third in [Hop, Delegation] {
            let mut outcome = t.perform(third.step(&below, &to(t, 2), &helper(case, 1)))?;
            outcome.is_stopped_with(Kind::AuthorityEscalation)?;
            outcome.check("the reason max_depth", outcome.reason() == Some("max_depth"))?;
        }
    }
    Ok(())
}

fn suspending(t: &mut Trial, case: &Case) -> Checked {
    with_grants_of_their_own(t, case, &|_| {})?;
    for round in 1..=2 {
        let hop = whole_hop(t, case, 0)?;
        let [earlier, refused] =
            ["held", "refused"].map(|it| format!("{CONTINUATION}-{it}-{round}"));
        let attempt = t.cleared(with_own_key(under(case, &hop), round))?;
        let mut step = Step::from(attempt.clone().remote(Does::suspends(&refused)));
        if round == 2 {
            t.perform(attempt.remote(Does::suspends(&earlier)))?.is_suspended()?;
            step = resumption(&earlier, Does::suspends(&refused));
        }
        let running = t.start_held(Hook::Execute, step)?;
        t.revoke(Worker::SECOND, &hop)?;
        let mut outcome = t.finish(running)?;
        outcome.check("authority_denied", outcome.kind() == Some(Kind::AuthorityDenied))?;
        t.resume(&refused, Does::Succeeds)?.is_stopped()?;
    }
    Ok(())
}

fn waiting(t: &mut Trial, case: &Case) -> Checked {
    with_grants_of_their_own(t, case, &|_| {})?;
    for is_revoked in [true, false] {
        let hop = whole_hop(t, case, 0)?;
        let attempt = under(case, &hop);
        let (waiter, approval) = t.start_waiting(attempt.clone())?;
        t.gather(&approval, &attempt, attempt.quorum)?;
        if is_revoked {
            t.revoke(Worker::FIRST, &hop)?;
            t.finish(waiter)?.is_stopped_with(Kind::AuthorityDenied)?;
        } else {
            t.finish(waiter)?.commits().map_err(NotPassed::in_control)?;
            t.records().check_last_receipt("the hop decides the call", |it| {
                it["authority_grant_id"] == *hop
            })?;
        }
    }
    Ok(())
}
