//! G23: one answer of a scope provider cannot both refuse and admit one resource.

use ctrlrun_reports::GuaranteeId;
use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::findings::Rule;
use crate::groups::Group;
use crate::receipt::{Ending, Receipt};
use crate::words::{Quoted, ReceiptName};

#[derive(Serialize, Deserialize)]
struct Fact<'a> {
    #[serde(borrow)]
    receipt: ReceiptName<'a>,
    resource: &'a str,
    ran: bool,
}

pub fn file(case: &Case, scope: &str, receipt: &Receipt, reason: Option<&str>) {
    let ran = matches!(receipt.ending, Ending::Ran(_));
    if ran || receipt.ending == Ending::Refused && reason == Some("out_of_scope") {
        let resource = receipt.resource.unwrap_or_default();
        let key = format!("{} {scope}{resource}", scope.len());
        case.by_scope.add(&key, &Fact { receipt: receipt.name, resource, ran });
    }
}

pub fn judge(case: &Case, group: &Group) {
    let refusal = group.facts().filter(|fact: &Fact| !fact.ran).map(|fact| fact.receipt).min();
    for Fact { receipt, resource, .. } in group.facts().filter(|fact: &Fact| fact.ran) {
        case.findings.checked(GuaranteeId::G23);
        if let Some(refusal) = refusal {
            let resource = Quoted(resource);
            let sentence =
                format!("{receipt} ran on {resource}, which the same scope refused in {refusal}");
            case.findings.violation(
                Rule::OutOfScope,
                receipt.order(),
                &[&receipt, &refusal],
                sentence,
            );
        }
    }
}
