//! The files, and their columns.

use std::path::{Path, PathBuf};

use ctrlrun_reports::internal::Difference;

use crate::facts::receipt::{Outcome, Receipt};
use crate::findings::found::{Noted, Violation};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sheet {
    About,
    Violations,
    Notes,
    Reconciliation,
    Actions,
    Sample,
    Trails,
}

const ACTIONS: &str = "seq,receipt_id,finished_at,action,agent,user,resource,effect_key,attempt,\
    amount,currency,decision,reason,approval_id,approver,verified_approvers,outcome,resolved_as,\
    grant,environment,policy_hash";

impl Sheet {
    pub const ALL: [Sheet; 7] = {
        use Sheet::*;
        [About, Violations, Notes, Reconciliation, Actions, Sample, Trails]
    };

    pub fn path(self, folder: &Path) -> PathBuf {
        let names = [
            "about",
            "violations",
            "notes",
            "reconciliation",
            "actions",
            "sample",
            "sample-trails",
        ];
        folder.join(format!("{}.csv", names[self as usize]))
    }

    pub fn header(self) -> String {
        match self {
            Sheet::About => "what,value".into(),
            Sheet::Violations => "guarantee,rule,sentence,rows".into(),
            Sheet::Notes => "kind,row,meaning".into(),
            Sheet::Reconciliation => "kind,key,line,detail".into(),
            Sheet::Actions => ACTIONS.into(),
            Sheet::Sample => format!("draw,{ACTIONS}"),
            Sheet::Trails => "draw,sampled_receipt,table,row,time,what,record".into(),
        }
    }
}

/// Every file that `--workpapers` may write or remove in a folder.
pub fn paths(folder: &Path) -> Vec<PathBuf> {
    Sheet::ALL.map(|sheet| sheet.path(folder)).into()
}

pub fn violation(Violation { rule, sentence, rows, .. }: &Violation) -> Vec<String> {
    vec![rule.guarantee().to_string(), rule.name().into(), sentence.clone(), rows.join(" | ")]
}

pub fn note(Noted { remark, row, .. }: &Noted) -> Vec<String> {
    let (kind, meaning) = remark.wording();
    vec![kind.into(), row.clone(), meaning.into()]
}

pub fn difference(Difference { kind, key, line, detail }: &Difference) -> Vec<String> {
    let line = line.map(|line| line.to_string()).unwrap_or_default();
    vec![kind.name().into(), key.to_string(), line, detail.to_string()]
}

pub fn action(receipt: &Receipt, resolved: Option<Outcome>) -> Vec<String> {
    let seq = receipt.name.seq.map(|seq| seq.to_string());
    let (finished, attempt) = (receipt.finished.to_string(), receipt.attempt.to_string());
    let verified = receipt.approvers.iter().map(|it| it.who.user.unwrap_or(it.who.agent));
    let verified = verified.collect::<Vec<_>>().join(" | ");
    let cells = [
        seq.as_deref(),
        Some(receipt.name.id),
        Some(&finished),
        Some(receipt.action),
        Some(receipt.principal.agent),
        receipt.principal.user,
        receipt.resource,
        receipt.effect_key,
        Some(&attempt),
        receipt.amount,
        receipt.currency,
        Some(receipt.decision.name()),
        receipt.reason,
        receipt.approval,
        receipt.approver,
        Some(&verified),
        Some(receipt.ending.name()),
        resolved.map(Outcome::name),
        receipt.grant,
        Some(receipt.environment),
        receipt.policy_hash,
    ];
    cells.map(|cell| cell.unwrap_or_default().to_owned()).into()
}
