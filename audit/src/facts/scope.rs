//! What one answer of a scope provider did with one resource.

use serde::{Deserialize, Serialize};

use super::receipt::{Ending, Receipt};
use crate::time::Time;
use crate::words::ReceiptName;

#[derive(Serialize, Deserialize)]
pub struct Scoped<'a> {
    #[serde(borrow)]
    pub receipt: ReceiptName<'a>,
    pub finished: Time,
    pub resource: &'a str,
    pub ran: bool,
}

impl<'a> Scoped<'a> {
    /// With the key that it is filed under. None if the scope did not decide the receipt.
    pub fn of(receipt: &Receipt<'a>) -> Option<(String, Scoped<'a>)> {
        let scope = receipt.scope_hash?;
        let ran = matches!(receipt.ending, Ending::Ran(_));
        let resource = receipt.resource.unwrap_or_default();
        (ran || receipt.ending.is_refusal() && receipt.reason == Some("out_of_scope")).then(|| {
            let scoped =
                Scoped { receipt: receipt.name, finished: receipt.finished, resource, ran };
            (format!("{} {scope}{resource}", scope.len()), scoped)
        })
    }
}
