//! G11: each column of an approval against its events and against the receipts that name it.

use crate::facts::approval::{Approval, ApprovalRow, Status, Use};
use crate::facts::event::{Data, Event, Kind};
use crate::facts::known::Known;
use crate::facts::receipt::Receipt;
use crate::findings::comparison::Weight::{Doubt, Proof};
use crate::findings::comparison::{Comparison, at_odds, row_is_gone};
use crate::findings::found::Found;
use crate::findings::kinds::Remark;
use crate::time::Time;

/// The first receipt version that lists verified approvers.
const APPROVERS_FROM: u8 = 5;

pub fn judge(known: &Known, approval: &Approval) -> Found {
    let (name, mut found) = (approval.name, Found::new(known.period));
    let Some(row) = &approval.row else {
        // A caller can present an id that never existed, and a run on none has a rule of its own.
        let saw_it = |event: &&Event| !matches!(event.data, Data::Invalidated { reason, .. } if reason.is_none_or(|it| it == "unknown"));
        let witness = approval.events.iter().map(|(_, event)| event).find(saw_it);
        if let Some(event) = witness.filter(|_| approval.uses.is_empty()) {
            row_is_gone(&mut found, event.stamp.id, &event.stamp, &name);
        }
        return found;
    };
    judge_columns(&mut found, known, approval, row);
    judge_silence(&mut found, known, approval, row);
    for (action, event) in &approval.events {
        against_event(row, action, event).report(&mut found, event.stamp.id, [&name, &event.stamp]);
    }
    for used in &approval.uses {
        let receipt = used.receipt.name;
        against_use(row, used).report(&mut found, receipt.order(), [&name, &receipt]);
    }
    for receipt in approval.citations.iter().filter(|receipt| receipt.approver.is_some()) {
        let mut both = Comparison::default();
        both.equal(Proof, "the approver", row.approver, receipt.approver);
        if !receipt.approvers.is_empty() {
            compare_approvers(&mut both, row, receipt);
        }
        both.report(&mut found, receipt.name.order(), [&name, &receipt.name]);
    }
    found
}

/// What the row's own columns say of each other.
fn judge_columns(found: &mut Found, known: &Known, approval: &Approval, row: &ApprovalRow) {
    let mut odd = |weight, what: &str| at_odds(found, weight, &approval.name, what);
    let filled = [row.approver.is_some(), row.granted.is_some(), row.consumed.is_some()];
    let fits = match row.status {
        Status::Pending => filled == [false, false, false],
        Status::Granted => filled == [true, true, false],
        Status::Denied => filled == [true, false, false],
        Status::Expired => filled[0] == filled[1] && !filled[2],
        Status::Consumed => filled == [true, true, true],
    };
    if !fits {
        let status = row.status.name();
        odd(Proof, &format!("is {status}, which its approver and its times do not bear out"));
    }
    if !row.shows_its_action && approval.uses.is_empty() {
        odd(Proof, "shows another action than the one that it has the hash of");
    }
    if row.required.is_none() && known.survey.oldest_version >= Some(APPROVERS_FROM) {
        odd(Doubt, "does not say how many approvers it needs");
    }
    if row.pins_its_policy == Some(false) {
        odd(Doubt, "pins other roles, or another number of approvers, than its policy asks for");
    }
    let is_pinned = |control: &&str| row.roles.iter().any(|(pinned, _)| pinned == control);
    if !row.approvers.iter().all(|approver| approver.entitled.iter().all(is_pinned)) {
        odd(Doubt, "has an approver who is entitled to a control that it does not pin");
    }
    // The answer that completes a request closes it.
    let (given, needed) = (row.approvers.len() as i64, row.required.unwrap_or(1));
    if row.granted.is_some() && given != needed && (given > 0 || needed != 1)
        || row.status == Status::Pending && given >= needed
    {
        odd(Doubt, &format!("is {} with {given} of {needed} approvers", row.status.name()));
    }

    let mut both = Comparison::default();
    for answered in row.approvers.iter().filter_map(|approver| approver.granted) {
        row.created.inspect(|at| both.not_before(Doubt, "when it was answered", answered, *at));
        both.in_order(Doubt, "when it was answered", answered, row.expires);
    }
    if let Some(granted) = row.granted {
        if let Some(last) = row.approvers.last().and_then(|approver| approver.granted) {
            both.together(Proof, "when it was granted", granted, last);
            both.together(Proof, "when it was granted", last, granted);
        }
        row.created.inspect(|at| {
            both.not_before(Doubt, "when it was granted and requested", granted, *at)
        });
        both.in_order(Proof, "when it was granted and expired", granted, row.expires);
        row.consumed
            .inspect(|at| both.in_order(Proof, "when it was granted and spent", granted, *at));
    }
    both.report(found, 0, [&approval.name, &"its own history"]);
}

/// What the row says, and no event does.
fn judge_silence(found: &mut Found, known: &Known, approval: &Approval, row: &ApprovalRow) {
    let name = approval.name;
    let mut unannounced =
        |what: &str| found.doubt(Remark::RowUnannounced, 0, &format_args!("{what}{name}"));
    if !approval.has(Kind::Requested) {
        unannounced("");
    }
    if row.consumed.is_some() && !approval.has(Kind::Consumed) && approval.uses.is_empty() {
        unannounced("the spending of ");
    }
    // A request that lapses unanswered is marked by the late answer, which leaves no event.
    if row.status == Status::Expired && row.granted.is_some() && !approval.has(Kind::Expired) {
        unannounced("the expiry of ");
    }
    found.date(row.granted.or(row.created));
    let answer = if row.status == Status::Denied { Kind::Declined } else { Kind::Granted };
    let is_answer =
        |(action, event): &(&str, Event)| event.kind == answer && Some(*action) == row.requester;
    if row.approver.is_some() && !approval.events.iter().any(is_answer) {
        found.note(Remark::SilentAnswer, 0, &name);
    }
    let is_its_policy = match approval.uses.first() {
        Some(used) => used.receipt.policy_hash == row.policy_hash,
        None => known.survey.has_seen_policy(row.policy_hash) || known.survey.last.is_none(),
    };
    if !is_its_policy {
        found.note(Remark::OtherPolicy, 0, &name);
    }
}

fn against_event<'a>(row: &ApprovalRow<'a>, action: &'a str, event: &Event<'a>) -> Comparison<'a> {
    let (mut both, at, status) = (Comparison::default(), event.stamp.at, row.status.name());
    match event.data {
        Data::Requested { hash, expires } => {
            both.echoed("the action's hash", row.action_hash, hash);
            both.equal(Proof, "the action", row.requester, action);
            both.echoed("when it expires", row.expires.to_millis(), expires.map(Time::to_millis));
            stamped(&mut both, "when it was requested", row.created, at);
        }
        Data::Answered { approver, hash } if event.kind == Kind::Granted => {
            both.echoed("the approver", row.approver, approver);
            hash.inspect(|hash| both.echoed("the action's hash", row.action_hash, *hash));
            both.equal(Doubt, "the action", row.requester, action);
            stamped(&mut both, "when it was granted", row.granted, at);
        }
        Data::Answered { approver, .. } => {
            both.equal(Proof, "the status", status, "denied");
            both.echoed("who denied it", row.approver, approver);
            row.created.inspect(|created| both.in_order(Doubt, "time", *created, at));
        }
        Data::Consumed { approver, needed, fingerprints: [pinned, _] } => {
            both.echoed("the approver", row.approver, approver);
            stamped(&mut both, "when it was spent", row.consumed, at);
            if needed {
                both.echoed("the precondition", row.fingerprint, pinned);
            }
        }
        Data::Invalidated { reason, hash, fingerprints: [pinned, _] } => {
            match reason.unwrap_or_default() {
                "mismatch" | "unknown" => return both,
                "consumed" => both.equal(Proof, "the status", status, "consumed"),
                "expired" => both.in_order(Doubt, "when it expired", row.expires, at),
                _ => {}
            }
            hash.inspect(|hash| both.equal(Doubt, "the action's hash", row.action_hash, *hash));
            pinned
                .inspect(|pinned| both.equal(Proof, "the precondition", row.fingerprint, *pinned));
        }
        // A lapse that a check of the precondition finds is not stored.
        _ if row.fingerprint.is_none() => both.equal(Doubt, "the status", status, "expired"),
        _ => {}
    }
    both
}

/// A time of the row, against the event that was written with it.
fn stamped(both: &mut Comparison, what: &'static str, own: Option<Time>, event: Time) {
    match own {
        Some(own) => both.together(Proof, what, own, event),
        None => both.equal(Proof, what, own, event),
    }
}

fn against_use<'a>(row: &ApprovalRow<'a>, used: &Use<'a>) -> Comparison<'a> {
    let (mut both, Use { receipt, needed, resumed }) = (Comparison::default(), used);
    both.echoed("the approver", row.approver, receipt.approver);
    if *needed && receipt.version >= APPROVERS_FROM {
        compare_approvers(&mut both, row, receipt);
    }
    if let Some(spent) = row.consumed {
        both.in_order(Proof, "when it was spent", spent, receipt.finished);
        if !resumed {
            both.not_before(Proof, "when it was spent", spent, receipt.started);
        }
    }
    if *needed && receipt.fingerprint_at_request.is_some() {
        both.equal(Proof, "the precondition", row.fingerprint, receipt.fingerprint_at_request);
    }
    both
}

fn compare_approvers<'a>(both: &mut Comparison<'a>, row: &ApprovalRow<'a>, receipt: &Receipt<'a>) {
    let (own, listed) = (&row.approvers, &receipt.approvers);
    // The Python package lists none on the receipt where it has no identity to check them with.
    let count = (!listed.is_empty()).then_some(listed.len() as i64);
    both.echoed("the number of approvers", (!own.is_empty()).then_some(own.len() as i64), count);
    for (own, listed) in own.iter().zip(listed) {
        both.equal(Proof, "an approver", own.who.agent, listed.who.agent);
        both.equal(Proof, "an approver", own.who.user, listed.who.user);
        both.equal(Proof, "an approver's issuer", own.issuer, listed.issuer);
        both.equal(Proof, "when an approver answered", own.granted, listed.granted);
        for place in 0..own.entitled.len().max(listed.entitled.len()) {
            let [own, listed] = [own, listed].map(|it| it.entitled.get(place).copied());
            both.equal(Proof, "an approver's controls", own, listed);
        }
    }
}
