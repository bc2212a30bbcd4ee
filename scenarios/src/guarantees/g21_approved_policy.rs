//! G21: where that is required, only an approved policy decides.

use std::sync::Arc;

use ctrlrun_kernel::Decision;
use ctrlrun_kernel::internal::policy::{CHANGE_ACTION, CHANGE_PREFIX};

use super::outages;
use super::prelude::*;
use crate::solved_policy::{Edit, remove};
use ctrlrun_model::internal::protocol::Op;

const UNAPPROVED: Refusal = Denied("policy_unapproved");
const CHANGEABLE: Need = Need {
    what: "is in a policy that sends `ctrlrun.policy.change` to approval",
    met: |policy, case| proposer(policy, case).is_some(),
};

pub fn suite() -> Suite {
    let granted = Need { what: "is under `authority`", met: |_, case| case.grant_id.is_some() };
    let flow = [
        scenario(
            "approved",
            "A policy decides once approved, and not while that is only asked for or granted.",
            approved,
        ),
        scenario(
            "another-hash",
            "An approval of one policy is not one of a policy that differs anywhere.",
            another_hash,
        )
        .on(&[granted]),
        scenario(
            "unguarded",
            "An approved policy that does not guard its own change decides nothing.",
            unguarded,
        ),
        scenario("unfinished", "Only a committed approval counts.", unfinished)
            .with(&[Can::StoreFormat]),
        scenario(
            "ordinary-approval",
            "A change is approved like any action: not by its proposer, not by too few.",
            ordinary,
        ),
        scenario("reserved", "No ordinary call can use the change's name or its keys.", reserved)
            .with(&[Can::Execute]),
    ];
    let scenarios = [
        scenario("unapproved", "A policy that nobody approved allows nothing.", unapproved)
            .on(&[ALLOWED]),
        scenario(
            "unapproved-gated",
            "A policy that nobody approved neither asks for an approval nor honours one.",
            unapproved,
        )
        .on(&[GATED]),
        scenario(
            "store-failure",
            "While the store fails, a policy that nobody approved allows nothing.",
            outages::unapproved_policy,
        )
        .with(&[Can::StoreFormat]),
    ];
    let flow = flow.map(|scenario| scenario.on(&[CHANGEABLE]).with(&[Can::Approvers]));
    Suite::new(
        G21,
        Applies::To(&[]),
        &[Can::Policy, Can::ApprovedPolicy],
        scenarios.into_iter().chain(flow),
    )
}

/// A proposal of a policy, as an ordinary call.
fn proposer(policy: &SolvedPolicy, case: &Case) -> Option<Case> {
    let guarded = policy
        .loaded()
        .entry(CHANGE_ACTION)?
        .rules
        .iter()
        .all(|it| it.decision == Decision::Approve);
    let proposal = policy.solver.proposer(case.now).filter(|it| guarded && it.task.is_none())?;
    policy.solver.evaluate(&proposal, case.now).ok().filter(|it| it.room >= 32)
}

/// The flow by which a policy gets approved, through the kernel that is installed.
struct ChangeFlow(Attempt);

impl ChangeFlow {
    fn new(t: &mut Trial, case: &Case) -> Checked<Self> {
        t.configure(Change::RequiresApprovedPolicy(true))?;
        t.verify_approvers(true)?;
        let proposal =
            proposer(&t.policy(), case).ok_or_else(|| NotPassed::error("no proposer"))?;
        Ok(Self(call(&proposal)))
    }

    fn propose<'t, 'a>(
        &self,
        t: &'t mut Trial<'a>,
        candidate: &SolvedPolicy,
        approval: Option<&str>,
    ) -> Checked<Outcome<'t, 'a>> {
        let (by, approval) =
            (self.0.call.principal.clone().unwrap_or_default(), approval.map(String::from));
        t.perform(Step::new(Op::Propose { candidate: candidate.files.clone(), by, approval }))
    }

    fn ask(&self, t: &mut Trial, candidate: &SolvedPolicy) -> Checked<String> {
        self.propose(t, candidate, None)?.asks_for_approval()
    }

    fn approve(&self, t: &mut Trial, candidate: &SolvedPolicy) -> Checked {
        let approval = self.ask(t, candidate).map_err(NotPassed::in_control)?;
        t.gather(&approval, &self.0, self.0.quorum)?;
        self.propose(t, candidate, Some(&approval))?
            .succeeds()
            .map(drop)
            .map_err(NotPassed::in_control)
    }
}

fn marker(policy: &SolvedPolicy) -> String {
    format!("{CHANGE_PREFIX}{}", policy.loaded().hash(policy.loaded().environment()))
}

fn unapproved(t: &mut Trial, case: &Case) -> Checked {
    let cleared = t.cleared(call(case))?;
    t.configure(Change::RequiresApprovedPolicy(true))?;
    for entry in entries(t) {
        t.perform(cleared.clone().through(entry))?.is_refused(UNAPPROVED)?;
    }
    t.perform(call(case))?.is_refused(UNAPPROVED)?;
    t.configure(Change::RequiresApprovedPolicy(false))?;
    t.control(cleared)
}

fn approved(t: &mut Trial, case: &Case) -> Checked {
    let (policy, change) = (t.policy(), ChangeFlow::new(t, case)?);
    let approval = change.ask(t, &policy)?;
    t.run(call(case))?.is_refused(UNAPPROVED)?;
    t.gather(&approval, &change.0, change.0.quorum)?;
    t.run(call(case))?.is_refused(UNAPPROVED)?;
    change.propose(t, &policy, Some(&approval))?.succeeds()?;
    t.run(call(case))?.commits()
}

fn another_hash(t: &mut Trial, case: &Case) -> Checked {
    let (original, change) = (t.policy(), ChangeFlow::new(t, case)?);
    let approved = original.edited(case, |_| ())?;
    change.approve(t, &approved)?;
    // The policy that approved another is not approved by that.
    if marker(&original) != marker(&approved) {
        t.run(call(case))?.is_refused(UNAPPROVED)?;
    }
    t.install(&approved, "nothing differs from the approved one")?;
    t.control(call(case))?;
    let edits: [Edit; 5] = [
        ("an action is added", &|it| {
            it.document["actions"]["ctrlrun-verify.added"] = json!({"decision": "allow"})
        }),
        ("an entry differs", &|it| it.entry()["max_attempts"] = json!(1_000_003)),
        ("a control is added", &|it| {
            it.document["controls"]["ctrlrun-verify"] = json!({"title": "Added"})
        }),
        ("a grant is wider", &|it| it.grant()["actions"] = json!(["**", "ctrlrun-verify.added"])),
        ("delegations go deeper", &|it| {
            it.document["authority"]["max_delegation_depth"] = json!(1_003)
        }),
    ];
    for (what, edit) in edits {
        t.install(&approved.edited(case, edit)?, what)?;
        t.run(call(case))?.is_refused(UNAPPROVED)?;
    }
    t.install(&approved, "only the environment differs")?;
    t.configure(Change::Environment(ELSEWHERE.into()))?;
    t.run(call(case))?.is_refused(UNAPPROVED)
}

fn unguarded(t: &mut Trial, case: &Case) -> Checked {
    let (policy, change) = (t.policy(), ChangeFlow::new(t, case)?);
    let sometimes =
        json!({"rules": [{"when": {"to_eq": "x"}, "decision": "allow"}, {"decision": "approve"}]});
    let entries = [Value::Null, json!({"decision": "allow"}), sometimes];
    let candidates = entries.iter().map(|entry| {
        policy.edited(case, |it| match entry {
            Value::Null => remove(&mut it.document["actions"], CHANGE_ACTION),
            entry => it.document["actions"][CHANGE_ACTION] = entry.clone(),
        })
    });
    let candidates: Vec<Arc<SolvedPolicy>> = candidates.collect::<Checked<_>>()?;
    candidates.iter().try_for_each(|candidate| change.approve(t, candidate))?;
    for (candidate, entry) in candidates.iter().zip(entries) {
        t.install(candidate, &format!("the change's entry is {entry}"))?;
        t.run(call(case))?.is_refused(UNAPPROVED)?;
    }
    // Such a policy cannot approve another either.
    t.install(&candidates[1], "the change is allowed outright")?;
    change.propose(t, &policy, None)?.is_stopped()?;
    t.install(&policy, "the change is guarded")?;
    change.approve(t, &policy)?;
    t.control(call(case))
}

fn unfinished(t: &mut Trial, case: &Case) -> Checked {
    let (policy, change) = (t.policy(), ChangeFlow::new(t, case)?);
    change.approve(t, &policy)?;
    // The deployment's own key: one that knows fewer features hashes a policy differently.
    let rows = t.sandbox.store().rows(Table::Effects, Pick::All)?;
    let mut keys = rows.iter().filter_map(|row| row["effect_key"].as_str());
    let Some(key) = keys.find(|key| key.starts_with(CHANGE_PREFIX)) else {
        return Err(
            NotPassed::broken("an approved policy is a stored effect", "none is").in_control()
        );
    };
    for state in ["failed", "ambiguous"] {
        t.overwrite(Table::Effects, key, "state", state)?;
        t.run(call(case).on(Worker::SECOND))?.is_refused(UNAPPROVED)?;
    }
    t.overwrite(Table::Effects, key, "state", "committed")?;
    t.control(call(case).on(Worker::SECOND))
}

fn ordinary(t: &mut Trial, case: &Case) -> Checked {
    let policy = t.policy().edited(case, |it| {
        it.document["controls"]["ctrlrun-verify"] =
            json!({"title": "Changes", "approver_role": "ctrlrun-verify"});
        it.document["actions"][CHANGE_ACTION] =
            json!({"decision": "approve", "approvals_required": 2, "controls": ["ctrlrun-verify"]});
    })?;
    t.install(&policy, "a change needs two approvers with a role")?;
    let change = ChangeFlow::new(t, case)?;
    let [first, second] = [1, 2].map(|n| entitled(n, &change.0));
    let proposer =
        Who { claims: first.claims.clone(), ..change.0.call.principal.clone().unwrap_or_default() };
    for other in [proposer, approver(2, &[]), first.clone()] {
        let approval = change.ask(t, &policy)?;
        t.accepted(yes(&approval, first.clone()))?;
        drop(t.answer(yes(&approval, other).signed("somebody else"))?);
        change.propose(t, &policy, Some(&approval))?.is_stopped_with(Kind::ApprovalMismatch)?;
    }
    let another = policy.edited(case, |it| it.entry()["max_attempts"] = json!(1_000_003))?;
    let approval = change.ask(t, &another)?;
    [first, second].into_iter().try_for_each(|by| t.accepted(yes(&approval, by)))?;
    change.propose(t, &policy, Some(&approval))?.is_refused(Mismatch("mismatch"))?;
    t.run(call(case))?.is_refused(UNAPPROVED)?;

    change.propose(t, &another, Some(&approval))?.succeeds().map_err(NotPassed::in_control)?;
    change.propose(t, &another, Some(&approval))?.is_refused(Mismatch("consumed"))
}

fn reserved(t: &mut Trial, case: &Case) -> Checked {
    let (policy, change) = (t.policy(), ChangeFlow::new(t, case)?);
    for required in [false, true] {
        t.configure(Change::RequiresApprovedPolicy(required))?;
        let by_name = change.0.clone().through(Entry::Execute).but(|call| call.effect_key = None);
        for attempt in [call(case).under_key(marker(&policy)), by_name] {
            t.run(attempt)?.is_stopped_with(Kind::InvalidArgument)?;
        }
    }
    t.run(call(case))?.is_refused(UNAPPROVED)?;
    change.approve(t, &policy)?;
    t.control(call(case))?;
    // The flow's privilege ends with it.
    t.run(call(case).under_key(format!("{CHANGE_PREFIX}x")))?.is_stopped_with(Kind::InvalidArgument)
}
