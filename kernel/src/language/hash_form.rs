//! How the hash of a policy has changed between versions of the receipt.

/// Which keys of the authority a policy's hash covers. Older writers hashed fewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HashForm {
    /// No `break_glass`, `tasks` or `budgets`.
    BeforeBreakGlass,
    /// No `tasks` or `budgets`.
    BeforeBudgets,
    /// Every key.
    Current,
}

impl HashForm {
    /// The form that the writer of a `ctrlrun.receipt/vN` used.
    pub fn of_receipt(version: u32) -> HashForm {
        match version {
            ..=4 => HashForm::BeforeBreakGlass,
            5 => HashForm::BeforeBudgets,
            _ => HashForm::Current,
        }
    }
}
