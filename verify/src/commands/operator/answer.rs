//! `ctrlrun approve` and `ctrlrun deny`.

use ctrlrun_kernel::internal::time::millis;
use ctrlrun_kernel::store::{Approval, ApprovalStatus};
use ctrlrun_kernel::{Action, Answer, Operator, block_on};
use serde_json::Value;

use super::approvals::{ALTERED, permitted};
use super::store::StoreArgs;
use super::token::{TokenArgs, Verified};
use super::{LOCAL, show};
use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// The request, as `ctrlrun approvals` lists it
    request_id: String,
    #[command(flatten)]
    token: TokenArgs,
    #[command(flatten)]
    store: StoreArgs,
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    answer: Args,
    /// Say yes with no token though the request names a role, for a gate that verifies no approver
    #[arg(long, conflicts_with = "token_file")]
    unverified: bool,
}

pub fn approve(ApproveArgs { answer: args, unverified }: ApproveArgs) -> Outcome {
    let (id, operator, approver) = (&args.request_id, args.store.operator()?, args.token.verify()?);
    let request = operator.records().approval(id)?;
    let request = request.ok_or_else(|| Failure::refused(format!("there is no request {id}")))?;
    let action = permitted(&request).ok_or_else(|| Failure::refused(ALTERED))?;
    let objection = match &approver {
        Some(approver) => unfit(approver, &request, &action),
        None => needs_token(&request).filter(|_| !unverified),
    };
    if let Some(why) = objection {
        return Err(Failure::refused(format!("{why}; nothing was recorded")));
    }

    let is_verified = approver.is_some();
    let answered = record(operator, id, Answer::grant, approver)?;
    let (given, needed) = (answered.approvers.len(), answered.approvals_required);
    let mut text = vec![match answered.status {
        ApprovalStatus::Granted => format!("granted {id}, until {}", millis(answered.expires_at)),
        _ if is_verified => {
            format!("recorded: {id} has {given} of the {needed} approvals that it needs")
        }
        _ => format!("not counted: {id} needs {needed} verified approvers; give --token-file"),
    }];
    text.extend(show::action_lines(&show::action_json(&action)));
    show::say(&text)
}

pub fn deny(args: Args) -> Outcome {
    record(args.store.operator()?, &args.request_id, Answer::deny, args.token.verify()?)?;
    show::say(&[format!("denied {}", args.request_id)])
}

/// Why a gate would refuse this approver. An answer cannot be withdrawn, so one such yes would
/// spoil the whole approval.
fn unfit(approver: &Verified, request: &Approval, action: &Action) -> Option<String> {
    let (who, name) = (&approver.principal, approver.name());
    if (&who.agent, &who.user) == (&action.principal.agent, &action.principal.user) {
        return Some(format!("{name} requested this action, so someone else must approve it"));
    }
    let held = match who.claims.get(&approver.roles_claim) {
        Some(Value::Array(roles)) => roles.as_slice(),
        role => role.map_or(&[][..], std::slice::from_ref),
    };
    let lacking = request
        .required_roles
        .iter()
        .find(|needed| !held.iter().any(|role| *role == needed.role))?;
    Some(format!("{name} lacks the role {}, which {} demands", lacking.role, lacking.control))
}

/// A yes with no token holds no role. Under a quorum it is not counted, and so spoils nothing.
fn needs_token(request: &Approval) -> Option<String> {
    let waits = request.status == ApprovalStatus::Pending && request.approvals_required <= 1;
    let needed = request.required_roles.first().filter(|_| waits)?;
    Some(format!(
        "{} demands the role {}, which only a token can show: give --token-file, or --unverified \
         if the gate verifies no approver",
        needed.control, needed.role
    ))
}

fn record(
    operator: Operator,
    id: &str,
    answer: fn(String) -> Answer,
    approver: Option<Verified>,
) -> Result<Approval, Failure> {
    let (answer, operator) = match approver {
        None => (answer(LOCAL.to_owned()), operator),
        Some(approver) => (
            answer(approver.recorded_name()).verified(approver.principal),
            operator.roles_claim(approver.roles_claim),
        ),
    };
    Ok(block_on(operator.answer(id, answer))?)
}
