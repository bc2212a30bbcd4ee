//! The reference kernel with one fault put round its store or clock, for testing the grader.
//!
//! `ctrlrun verify --example --driver 'faulty_driver FAULT'`

use std::io::{self, BufReader, Write};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use clap::{Parser, ValueEnum};
use ctrlrun_kernel::store::{
    ApprovalStatus, Changes, EffectState, Filter, Head, LedgerRow, ReceiptRow, Row, Rules,
    Snapshot, Store, StoreError, Sum, Table, Wanted,
};
use ctrlrun_kernel::{Clock, Receipt};
use ctrlrun_scenarios::driver::{Parts, serve_concurrently};
use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Fault {
    /// No fault, but the store's format is not declared, so records are read through the driver.
    PrivateFormat,
    RefusesEverything,
    /// An approval that was refused for another action is bound to that action.
    RebindsApprovals,
    LosesConsumption,
    ForgetsCommits,
    IgnoresLeases,
    ForgetsDoubt,
    /// A receipt's hash is worked out again whenever it is read.
    MendsHashes,
    LosesThreshold,
    LosesCharges,
    /// It takes the last charge that it wrote to be there still, and so trusts its running totals.
    TrustsTotals,
    /// A resolution applies to whichever attempt the key is at.
    IgnoresAttempts,
    SlowClock,
    /// These read before their write begins, and then write without looking again.
    StaleEffects,
    StaleApprovals,
    StaleVoices,
    StaleSums,
    StaleHead,
}

impl Parts for Fault {
    fn store(&self, inner: Arc<dyn Store>) -> Arc<dyn Store> {
        Arc::new(Faulty { inner, fault: *self, charged: Mutex::default() })
    }

    fn clock(&self, injected: Arc<dyn Clock>) -> Arc<dyn Clock> {
        if *self == Self::SlowClock { Arc::new(Slow(injected)) } else { injected }
    }

    fn lacks(&self) -> &[&str] {
        if *self == Self::PrivateFormat { &["store_format"] } else { &[] }
    }
}

struct Slow(Arc<dyn Clock>);

impl Clock for Slow {
    fn now(&self) -> Timestamp {
        self.0.now() - SignedDuration::from_millis(1)
    }
}

struct Faulty {
    inner: Arc<dyn Store>,
    fault: Fault,
    charged: Mutex<Vec<LedgerRow>>,
}

impl Fault {
    fn misread(self, mut rows: Snapshot, early: &Snapshot) -> Snapshot {
        let mut reopen = |state| {
            let effects = rows.effects.iter_mut().filter(|effect| effect.state == state);
            effects.for_each(|effect| effect.state = EffectState::Failed);
        };
        match self {
            Self::ForgetsCommits => reopen(EffectState::Committed),
            Self::ForgetsDoubt => reopen(EffectState::Ambiguous),
            Self::IgnoresLeases if rows.ledger.is_empty() => reopen(EffectState::Executing),
            Self::LosesCharges => rows.sums.fill(Sum::default()),
            Self::StaleEffects => rows.effects.clone_from(&early.effects),
            Self::StaleApprovals | Self::StaleVoices => rows.approvals.clone_from(&early.approvals),
            Self::StaleSums => rows.sums.clone_from(&early.sums),
            _ => {}
        }
        rows
    }

    fn miswrite(self, mut changes: Changes, stored: &Snapshot, early: &Snapshot) -> Changes {
        if self == Self::RebindsApprovals {
            let presented = changes.receipts.iter().zip(&stored.approvals);
            for (receipt, approval) in
                presented.filter(|_| changes.approvals.is_empty()).collect::<Vec<_>>()
            {
                let mut approval = approval.clone();
                approval.action_hash = receipt.action_hash.to_string();
                changes.approvals.push(approval);
            }
        }
        for approval in &mut changes.approvals {
            match self {
                Self::LosesConsumption if approval.status == ApprovalStatus::Consumed => {
                    approval.status = ApprovalStatus::Granted;
                }
                Self::LosesThreshold => approval.approvals_required = 1,
                // The new voice is appended to whatever is stored by now.
                Self::StaleVoices if stored.approvals != early.approvals => {
                    let voice = approval.approvers.pop();
                    approval.approvers =
                        stored.approvals[0].approvers.iter().cloned().chain(voice).collect();
                    if approval.approvers.len() >= approval.approvals_required as usize {
                        approval.status = ApprovalStatus::Granted;
                    }
                }
                _ => {}
            }
        }
        changes
    }
}

/// One transaction's rules, judged once however often the store tries.
struct Tampering<'a> {
    fault: Fault,
    rules: &'a mut dyn Rules,
    early: Snapshot,
    early_head: Option<Head>,
    judged: Option<Changes>,
    charged: &'a Mutex<Vec<LedgerRow>>,
}

impl Rules for Tampering<'_> {
    fn judge(&mut self, mut stored: Snapshot) -> Changes {
        let mut charged = self.charged.lock().unwrap();
        if self.fault == Fault::TrustsTotals && stored.ledger.is_empty() {
            stored
                .ledger
                .extend(charged.last().map(|row| LedgerRow { id: i64::MAX, ..row.clone() }));
        }
        let judge = || self.rules.judge(self.fault.misread(stored.clone(), &self.early));
        let changes = self.judged.get_or_insert_with(judge).clone();
        charged.extend_from_slice(&changes.ledger);
        self.fault.miswrite(changes, &stored, &self.early)
    }

    fn seal(&mut self, head: &mut Head, receipts: Vec<Receipt>) -> Vec<ReceiptRow> {
        if let Some(early) = &self.early_head {
            head.hash.clone_from(&early.hash);
        }
        self.rules.seal(head, receipts)
    }

    fn revokes(&self) -> bool {
        self.rules.revokes()
    }
}

impl Faulty {
    fn head(&self) -> Result<Option<Head>, StoreError> {
        let mut found = None;
        self.inner.scan(Table::Receipts, &Filter::default(), &mut |row| {
            found = if let Row::Head(head) = row { Some(head) } else { None };
            ControlFlow::Break(())
        })?;
        Ok(found)
    }
}

impl Store for Faulty {
    fn transact(&self, wanted: &Wanted, rules: &mut dyn Rules) -> Result<(), StoreError> {
        if self.fault == Fault::RefusesEverything {
            return Err(StoreError::Unavailable("closed".into()));
        }
        let early = self.inner.read(wanted)?;
        let early_head = if self.fault == Fault::StaleHead { self.head()? } else { None };
        let mut tampering = Tampering {
            fault: self.fault,
            rules,
            early,
            early_head,
            judged: None,
            charged: &self.charged,
        };
        let writes_blindly =
            matches!(self.fault, Fault::StaleEffects | Fault::StaleApprovals | Fault::StaleVoices);
        loop {
            match self.inner.transact(wanted, &mut tampering) {
                Err(StoreError::Conflict(_)) if writes_blindly => {}
                result => return result,
            }
        }
    }

    fn read(&self, wanted: &Wanted) -> Result<Snapshot, StoreError> {
        let rows = self.inner.read(wanted)?;
        Ok(self.fault.misread(rows.clone(), &rows))
    }

    fn scan(
        &self,
        table: Table,
        filter: &Filter,
        visit: &mut dyn FnMut(Row) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        self.inner.scan(table, filter, &mut |mut row| {
            if let (Fault::MendsHashes, Row::Receipt(receipt)) = (self.fault, &mut row) {
                let hash = receipt.document().map(|it| ctrlrun_kernel::internal::json::hash(&it));
                receipt.hash = hash.and_then(Result::ok).map(|hash| hash.to_string());
            }
            visit(row)
        })
    }

    fn make_durable(&self) -> Result<(), StoreError> {
        self.inner.make_durable()
    }

    fn clock(&self) -> Result<Option<Timestamp>, StoreError> {
        self.inner.clock()
    }
}

#[derive(Parser)]
struct Args {
    fault: Fault,
}

fn main() -> io::Result<()> {
    let fault = Args::parse().fault;
    if fault != Fault::IgnoresAttempts {
        return serve_concurrently(&fault, io::stdin().lock(), io::stdout());
    }
    let (requests, mut relay) = io::pipe()?;
    std::thread::spawn(move || {
        let mut lines = io::stdin().lines();
        lines.try_for_each(|line| writeln!(relay, "{}", line?.replace(r#""attempt":"#, r#""_":"#)))
    });
    serve_concurrently(&fault, BufReader::new(requests), io::stdout())
}
