//! The supplied policies, and which receipts each one decided.

use std::collections::HashMap;
use std::sync::Mutex;

use ctrlrun_kernel::internal::authority::Root;
use ctrlrun_kernel::internal::policy::HashForm;
use ctrlrun_kernel::{Digest, Mode, Policy};

use super::charge::{Limit, limits};
use super::receipt::{Receipt, parse_arguments};
use crate::groups::lock;

/// Far more environments than a fleet has. Past it, hashes are computed each time.
const MAX_CACHED: usize = 4096;

pub struct Revisions<'a> {
    policies: &'a [Policy],
    /// Each policy's hash, by form and environment.
    hashes: Mutex<HashMap<HashForm, HashMap<String, Vec<Digest>>>>,
}

/// What an approval must have.
#[derive(Default)]
pub struct Demands<'a> {
    /// Each control, and the role that it names.
    pub roles: Vec<(&'a str, &'a str)>,
    pub approvers: i64,
}

impl<'a> Revisions<'a> {
    pub fn new(policies: &'a [Policy]) -> Self {
        Revisions { policies, hashes: Mutex::default() }
    }

    pub fn policy(&self, revision: usize) -> &'a Policy {
        &self.policies[revision]
    }

    pub fn enforces(&self, revision: usize) -> bool {
        self.policies[revision].mode() == Mode::Enforce
    }

    /// Finds the policy that a receipt names.
    pub fn bind(&self, receipt: &Receipt) -> Option<usize> {
        let form = HashForm::of_receipt(receipt.version.into());
        self.find_as(form, receipt.environment, receipt.policy_hash?)
    }

    /// Finds the policy that an approval names. Its row does not say which release wrote it.
    pub fn find(&self, environment: &str, hash: Option<&str>) -> Option<usize> {
        let forms = [HashForm::Current, HashForm::BeforeBudgets, HashForm::BeforeBreakGlass];
        forms.into_iter().find_map(|form| self.find_as(form, environment, hash?))
    }

    fn find_as(&self, form: HashForm, environment: &str, hash: &str) -> Option<usize> {
        self.policies.first()?;
        let hash: Digest = hash.parse().ok()?;
        let position = |hashes: &[Digest]| hashes.iter().position(|other| *other == hash);
        let mut cache = lock(&self.hashes);
        let cache = cache.entry(form).or_default();
        if let Some(hashes) = cache.get(environment) {
            return position(hashes);
        }
        let hashes: Vec<_> = self.policies.iter().map(|p| p.hash_as(environment, form)).collect();
        let found = position(&hashes);
        if cache.len() < MAX_CACHED {
            cache.insert(environment.to_owned(), hashes);
        }
        found
    }

    /// `arguments` are in canonical JSON.
    pub fn demands(&self, revision: usize, action: &str, arguments: &str) -> Demands<'a> {
        let Some(entry) = self.policy(revision).entry(action) else { return Demands::default() };
        let roles = entry.decide(&parse_arguments(arguments)).roles().collect();
        Demands { roles, approvers: entry.approvals_required.into() }
    }

    fn roots(&self, id: &str) -> impl Iterator<Item = (usize, &'a Root)> {
        let root = move |(n, policy): (usize, &'a Policy)| Some((n, policy.authority()?.root(id)?));
        self.policies.iter().enumerate().filter_map(root)
    }

    pub fn has_budgets(&self, grant: &str) -> bool {
        self.roots(grant).any(|(_, root)| !root.grant.budgets.is_empty())
    }

    /// The limits that each policy puts on a root grant's metric.
    pub fn limits(&self, grant: &str, metric: &str) -> impl Iterator<Item = (usize, Limit)> {
        self.roots(grant).flat_map(move |(revision, root)| {
            limits(&root.grant, metric).map(move |limit| (revision, limit))
        })
    }
}
