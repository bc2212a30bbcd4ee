//! The supplied policies, and which receipts each one decided.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use ctrlrun_kernel::internal::authority::Root;
use ctrlrun_kernel::internal::policy::HashForm;
use ctrlrun_kernel::{Digest, Mode, Policy};
use ctrlrun_reports::AuditedPolicy;

use crate::groups::lock;
use crate::receipt::Receipt;
use crate::rules::budgets::{self, Limit};

/// Far more environments than a fleet has. Past it, hashes are computed each time.
const MAX_CACHED: usize = 4096;

pub struct Revisions<'a> {
    policies: &'a [Policy],
    bound: Vec<AtomicU64>,
    /// Each policy's hash, by form and environment.
    hashes: Mutex<HashMap<HashForm, HashMap<String, Vec<Digest>>>>,
    first_seen: OnceLock<String>,
    several_seen: AtomicBool,
}

/// What an approval must have.
#[derive(Default)]
pub struct Demands<'a> {
    pub controls: Vec<&'a str>,
    pub approvers: i64,
}

impl<'a> Revisions<'a> {
    pub fn new(policies: &'a [Policy]) -> Self {
        Revisions {
            policies,
            bound: policies.iter().map(|_| AtomicU64::new(0)).collect(),
            hashes: Mutex::default(),
            first_seen: OnceLock::new(),
            several_seen: AtomicBool::new(false),
        }
    }

    pub fn policy(&self, revision: usize) -> &'a Policy {
        &self.policies[revision]
    }

    pub fn enforces(&self, revision: usize) -> bool {
        self.policies[revision].mode() == Mode::Enforce
    }

    /// Finds the policy that a receipt names, and counts the receipt.
    pub fn bind(&self, receipt: &Receipt, hash: Option<&str>) -> Option<usize> {
        let hash = hash?;
        if self.first_seen.get_or_init(|| hash.to_owned()) != hash {
            self.several_seen.store(true, Relaxed);
        }
        let form = HashForm::of_receipt(receipt.version.into());
        let revision = self.find_as(form, receipt.environment, hash)?;
        self.bound[revision].fetch_add(1, Relaxed);
        Some(revision)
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

    /// Whether all receipts name one policy, so that no approval can date from another.
    pub fn only_one_was_seen(&self) -> bool {
        !self.several_seen.load(Relaxed)
    }

    pub fn demands(&self, revision: usize, receipt: &Receipt) -> Demands<'a> {
        let Some(entry) = self.policy(revision).entry(receipt.action) else {
            return Demands::default();
        };
        let controls =
            entry.decide(&receipt.parsed_arguments()).roles().map(|(id, _)| id).collect();
        Demands { controls, approvers: entry.approvals_required.into() }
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
            budgets::limits(&root.grant, metric).map(move |limit| (revision, limit))
        })
    }

    pub fn summary(&self) -> Vec<AuditedPolicy> {
        let audited = |(policy, bound): (&Policy, &AtomicU64)| AuditedPolicy {
            path: policy.file().to_owned(),
            receipts: bound.load(Relaxed),
        };
        self.policies.iter().zip(&self.bound).map(audited).collect()
    }
}
