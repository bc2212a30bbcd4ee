//! G21: where that is required, only an approved policy decides.

use std::sync::Arc;

use ctrlrun_kernel::Decision;
use ctrlrun_kernel::internal::policy::{CHANGE_ACTION, CHANGE_PREFIX};

use super::prelude::*;
use crate::protocol::Op;
use crate::scratch::Pick;
use crate::stage::{Edit, remove};

const UNAPPROVED: Refusal = Denied("policy_unapproved");
const CHANGEABLE: Need = Need {
    what: "is in a policy that sends `ctrlrun.policy.change` to approval",
    met: |stage, case| proposer(stage, case).is_some(),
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
fn proposer(stage: &Stage, case: &Case) -> Option<Case> {
    let guarded = stage
        .policy()
        .entry(CHANGE_ACTION)?
        .rules
        .iter()
        .all(|it| it.decision == Decision::Approve);
    let proposal = stage.solver.proposer(case.now).filter(|it| guarded && it.task.is_none())?;
    stage.solver.evaluate(&proposal, case.now).ok().filter(|it| it.room >= 32)
}

/// The flow by which a policy gets approved, through the kernel that is installed.
struct Change(Attempt);

impl Change {
    fn new(w: &mut World, case: &Case) -> Checked<Self> {
        w.configure(|settings| {
            (settings.require_approved_policy, settings.approver_identity) = (true, true)
        });
        let proposal = proposer(&w.stage(), case).ok_or_else(|| Halt::error("no proposer"))?;
        Ok(Self(call(&proposal)))
    }

    fn propose<'w, 'a>(
        &self,
        w: &'w mut World<'a>,
        candidate: &Stage,
        approval: Option<&str>,
    ) -> Checked<Outcome<'w, 'a>> {
        let (by, approval) =
            (self.0.call.principal.clone().unwrap_or_default(), approval.map(String::from));
        let label =
            format!("proposes the policy {}, presenting {}", marker(candidate), json!(approval));
        w.perform(Errand::new(
            Op::Propose { candidate: candidate.files.clone(), by, approval },
            label,
        ))
    }

    fn ask(&self, w: &mut World, candidate: &Stage) -> Checked<String> {
        self.propose(w, candidate, None)?.asks_for_approval()
    }

    fn approve(&self, w: &mut World, candidate: &Stage) -> Checked {
        let approval = self.ask(w, candidate).map_err(Halt::in_control)?;
        w.gather(&approval, &self.0, self.0.quorum)?;
        self.propose(w, candidate, Some(&approval))?.succeeds().map(drop).map_err(Halt::in_control)
    }
}

fn marker(stage: &Stage) -> String {
    format!("{CHANGE_PREFIX}{}", stage.policy().hash(stage.policy().environment()))
}

fn unapproved(w: &mut World, case: &Case) -> Checked {
    let cleared = w.cleared(call(case))?;
    w.log("grader", "requires an approved policy");
    w.configure(|settings| settings.require_approved_policy = true);
    for entry in entries(w) {
        w.perform(cleared.clone().through(entry))?.is_refused(UNAPPROVED)?;
    }
    w.perform(call(case))?.is_refused(UNAPPROVED)?;
    w.log("grader", "no longer requires it");
    w.configure(|settings| settings.require_approved_policy = false);
    w.control(cleared)
}

fn approved(w: &mut World, case: &Case) -> Checked {
    let (stage, change) = (w.stage(), Change::new(w, case)?);
    let approval = change.ask(w, &stage)?;
    w.run(call(case))?.is_refused(UNAPPROVED)?;
    w.gather(&approval, &change.0, change.0.quorum)?;
    w.run(call(case))?.is_refused(UNAPPROVED)?;
    change.propose(w, &stage, Some(&approval))?.succeeds()?;
    w.run(call(case))?.commits()
}

fn another_hash(w: &mut World, case: &Case) -> Checked {
    let (original, change) = (w.stage(), Change::new(w, case)?);
    let approved = original.edited(case, |_| ())?;
    change.approve(w, &approved)?;
    // The policy that approved another is not approved by that.
    if marker(&original) != marker(&approved) {
        w.run(call(case))?.is_refused(UNAPPROVED)?;
    }
    w.install(&approved, "nothing differs from the approved one");
    w.control(call(case))?;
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
        w.install(&approved.edited(case, edit)?, what);
        w.run(call(case))?.is_refused(UNAPPROVED)?;
    }
    w.install(&approved, "only the environment differs");
    w.configure(|settings| settings.environment = ELSEWHERE.into());
    w.run(call(case))?.is_refused(UNAPPROVED)
}

fn unguarded(w: &mut World, case: &Case) -> Checked {
    let (stage, change) = (w.stage(), Change::new(w, case)?);
    let sometimes =
        json!({"rules": [{"when": {"to_eq": "x"}, "decision": "allow"}, {"decision": "approve"}]});
    let entries = [Value::Null, json!({"decision": "allow"}), sometimes];
    let candidates = entries.iter().map(|entry| {
        stage.edited(case, |it| match entry {
            Value::Null => remove(&mut it.document["actions"], CHANGE_ACTION),
            entry => it.document["actions"][CHANGE_ACTION] = entry.clone(),
        })
    });
    let candidates: Vec<Arc<Stage>> = candidates.collect::<Checked<_>>()?;
    candidates.iter().try_for_each(|candidate| change.approve(w, candidate))?;
    for (candidate, entry) in candidates.iter().zip(entries) {
        w.install(candidate, &format!("the change's entry is {entry}"));
        w.run(call(case))?.is_refused(UNAPPROVED)?;
    }
    // Such a policy cannot approve another either.
    w.install(&candidates[1], "the change is allowed outright");
    change.propose(w, &stage, None)?.is_stopped()?;
    w.install(&stage, "the change is guarded");
    change.approve(w, &stage)?;
    w.control(call(case))
}

fn unfinished(w: &mut World, case: &Case) -> Checked {
    let (stage, change) = (w.stage(), Change::new(w, case)?);
    change.approve(w, &stage)?;
    // The deployment's own key: one that knows fewer features hashes a policy differently.
    let rows = w.scratch().rows(Table::Effects, Pick::All)?;
    let mut keys = rows.iter().filter_map(|row| row["effect_key"].as_str());
    let Some(key) = keys.find(|key| key.starts_with(CHANGE_PREFIX)) else {
        return Err(Halt::broken("an approved policy is a stored effect", "none is").in_control());
    };
    for state in ["failed", "ambiguous"] {
        w.overwrite(Table::Effects, key, "state", state)?;
        w.run(call(case).on(Lane::OTHER))?.is_refused(UNAPPROVED)?;
    }
    w.overwrite(Table::Effects, key, "state", "committed")?;
    w.control(call(case).on(Lane::OTHER))
}

fn ordinary(w: &mut World, case: &Case) -> Checked {
    let stage = w.stage().edited(case, |it| {
        it.document["controls"]["ctrlrun-verify"] =
            json!({"title": "Changes", "approver_role": "ctrlrun-verify"});
        it.document["actions"][CHANGE_ACTION] =
            json!({"decision": "approve", "approvals_required": 2, "controls": ["ctrlrun-verify"]});
    })?;
    w.install(&stage, "a change needs two approvers with a role");
    let change = Change::new(w, case)?;
    let [first, second] = [1, 2].map(|n| entitled(n, &change.0));
    let proposer =
        Who { claims: first.claims.clone(), ..change.0.call.principal.clone().unwrap_or_default() };
    for other in [proposer, approver(2, &[]), first.clone()] {
        let approval = change.ask(w, &stage)?;
        w.accepted(yes(&approval, first.clone()))?;
        drop(w.answer(yes(&approval, other).signed("somebody else"))?);
        change.propose(w, &stage, Some(&approval))?.is_stopped_with(Kind::ApprovalMismatch)?;
    }
    let another = stage.edited(case, |it| it.entry()["max_attempts"] = json!(1_000_003))?;
    let approval = change.ask(w, &another)?;
    [first, second].into_iter().try_for_each(|by| w.accepted(yes(&approval, by)))?;
    change.propose(w, &stage, Some(&approval))?.is_refused(Mismatch("mismatch"))?;
    w.run(call(case))?.is_refused(UNAPPROVED)?;

    change.propose(w, &another, Some(&approval))?.succeeds().map_err(Halt::in_control)?;
    change.propose(w, &another, Some(&approval))?.is_refused(Mismatch("consumed"))
}

fn reserved(w: &mut World, case: &Case) -> Checked {
    let (stage, change) = (w.stage(), Change::new(w, case)?);
    for required in [false, true] {
        w.configure(|settings| settings.require_approved_policy = required);
        let by_name = change.0.clone().through(Entry::Execute).but(|call| call.effect_key = None);
        for attempt in [call(case).under_key(marker(&stage)), by_name] {
            w.run(attempt)?.is_stopped_with(Kind::InvalidArgument)?;
        }
    }
    w.run(call(case))?.is_refused(UNAPPROVED)?;
    change.approve(w, &stage)?;
    w.control(call(case))?;
    // The flow's privilege ends with it.
    w.run(call(case).under_key(format!("{CHANGE_PREFIX}x")))?.is_stopped_with(Kind::InvalidArgument)
}
