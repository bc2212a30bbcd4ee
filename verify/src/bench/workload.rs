//! What one operation is, and what it must leave in the store.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::AddAssign;
use std::sync::LazyLock;

use ctrlrun_kernel::{Answer, Call, Error, ErrorKind, Gate, Grant, Policy, Principal};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Workload {
    /// One reservation of a fresh, scattered key
    Reserve,
    /// One allowed action, from its decision to its receipt
    Action,
    /// An action on keys that all clients race for; a refusal counts too, and has a receipt
    Contended,
    /// An action under a delegation, charged to its budget and its root's
    Budget,
    /// The same, after asking for an approval and getting it
    Approval,
    /// These two only fill a store
    #[value(skip)]
    DelegateToOther,
    #[value(skip)]
    DelegateForTask,
}

const RULES: &str = "
schema: ctrlrun.policy/v8
actions:
  stripe.refund:
    effect: 'refund:{payment_id}'
    rules:
      - {when: {amount_gte: 0, amount_lte: 50000}, decision: allow}
      - {when: {amount_gte: 0, amount_lte: 500000}, decision: approve}
      - {decision: deny}
";

/// The root grant and its delegations differ only in their subject.
const TERMS: &str = "actions: [stripe.refund], expires_at: '9000-01-01T00:00:00Z', \
    budgets: [{metric: amount, limit: 1000000000000000000, window: P30D}]";

static CLIENT: LazyLock<Principal> = LazyLock::new(|| Principal::new("bench-agent"));

/// The rows that acknowledged operations must have left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    pub reserved: u64,
    pub committed: u64,
    /// The sum of the hashes of the keys that were won. A key won twice is in it twice.
    pub keys: u64,
    pub receipts: u64,
    pub approvals: u64,
    pub charges: u64,
}

impl Written {
    /// What winning a key adds to `keys`.
    pub fn key(key: &str) -> Written {
        Written { keys: hash(key), ..Written::default() }
    }
}

impl AddAssign for Written {
    fn add_assign(&mut self, other: Written) {
        self.reserved += other.reserved;
        self.committed += other.committed;
        self.keys = self.keys.wrapping_add(other.keys);
        self.receipts += other.receipts;
        self.approvals += other.approvals;
        self.charges += other.charges;
    }
}

/// The same in every process of one build.
fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Workload {
    pub fn has_budget(self) -> bool {
        !matches!(self, Workload::Reserve | Workload::Action | Workload::Contended)
    }

    pub fn policy(self) -> Policy {
        let root = format!("{{id: root, subject: {{agent: owner}}, delegable: true, {TERMS}}}");
        let authority = format!("authority: {{grants: [{root}]}}");
        let text = [RULES, if self.has_budget() { &authority } else { "" }].concat();
        Policy::from_yaml(&text).expect("the built-in policy loads")
    }

    /// Does one operation. Equal numbers mean equal keys, and keys have no order.
    pub async fn operate(self, gate: &Gate, number: (u32, u64)) -> Result<Written, Error> {
        let payment = format!("{:016x}{:016x}", hash(number), hash((number, 1)));
        let key = format!("refund:{payment}");
        let won = Written::key(&key);
        let refund = |amount: u32| {
            Call::new("stripe.refund", json!({"payment_id": payment, "amount": amount}))
                .principal(CLIENT.clone())
        };
        let mut written = Written { committed: 1, receipts: 1, ..won };
        written.charges = if self.has_budget() { 2 } else { 0 };
        match self {
            Workload::Reserve => gate.reserve(&key).await.map(|_| Written { reserved: 1, ..won }),
            Workload::Action | Workload::Budget => run(gate, refund(100)).await.map(|()| written),
            Workload::Contended => match run(gate, refund(100)).await {
                Err(error) if error.kind() == ErrorKind::DuplicateEffect => {
                    Ok(Written { receipts: 1, ..Written::default() })
                }
                outcome => outcome.map(|()| written),
            },
            Workload::Approval => {
                // If it ran unapproved, the check of the store finds no approval.
                if let Some(id) = request(gate, refund(100_000)).await? {
                    gate.operator().answer(&id, Answer::grant("bench-approver")).await?;
                    run(gate, refund(100_000).approval(id)).await?;
                }
                Ok(Written { approvals: 1, ..written })
            }
            Workload::DelegateToOther => delegate(gate, &format!("a{payment}"), "").await,
            Workload::DelegateForTask => {
                delegate(gate, &CLIENT.agent, &format!("tasks: [t{payment}],")).await
            }
        }
    }
}

async fn run(gate: &Gate, call: Call) -> Result<(), Error> {
    gate.call(call, |_| async { Ok(()) }).await.map(drop)
}

async fn request(gate: &Gate, call: Call) -> Result<Option<String>, Error> {
    match run(gate, call).await {
        Err(Error::ApprovalRequired { id, .. }) => Ok(Some(id)),
        outcome => outcome.map(|()| None),
    }
}

pub async fn delegate_to_clients(gate: &Gate) -> Result<(), Error> {
    delegate(gate, &CLIENT.agent, "").await.map(drop)
}

async fn delegate(gate: &Gate, agent: &str, narrowing: &str) -> Result<Written, Error> {
    let grant = Grant::from_yaml(&format!("{{subject: {{agent: {agent}}}, {narrowing} {TERMS}}}"));
    let grant = grant.expect("the built-in grant loads");
    gate.delegate("root", &grant, &Principal::new("owner")).await.map(|_| Written::default())
}
