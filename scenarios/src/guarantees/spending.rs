//! Filling a budget, on a policy whose limit is cut down to a few calls.

use jiff::SignedDuration;

use super::prelude::*;

pub const EXHAUSTED: Refusal = Denied("budget_exhausted");

pub const WINDOW: SignedDuration = SignedDuration::from_hours(24);

/// Calls that all cost the same, each under a key of its own.
pub struct Spending {
    pub case: Case,
    pub metric: String,
    pub cost: i64,
    pub made: u32,
}

impl Spending {
    /// On the grant's own metric. A cost above 1 tells a sum from a count.
    pub fn of(t: &Trial, case: &Case) -> Self {
        let policy = t.policy();
        let metrics =
            policy.grant(case).into_iter().flat_map(|grant| &grant.budgets).map(|it| &it.metric);
        let costly = |metric: &String| {
            let (low, high) = policy.solver.range(case, metric)?;
            let cost = i64::try_from(7.clamp(low, high))
                .ok()
                .filter(|cost| (1..1 << 56).contains(cost))?;
            let case =
                varied(&policy, case, |it| drop(it.arguments.insert(metric.clone(), json!(cost))))
                    .ok()?;
            Some(Self { case, metric: metric.clone(), cost, made: 0 })
        };
        let counted = || Self { case: case.clone(), metric: "count".into(), cost: 1, made: 0 };
        metrics.filter(|metric| *metric != "count").find_map(costly).unwrap_or_else(counted)
    }

    pub fn budget(&self, limit: i64, window: SignedDuration) -> Value {
        json!({"metric": self.metric, "limit": limit, "window": format!("PT{}S", window.as_secs())})
    }

    pub fn limit(&self, t: &mut Trial, budgets: Value) -> Checked {
        let policy = t.policy().edited(&self.case, |it| it.grant()["budgets"] = budgets.clone())?;
        t.install(&policy, &format!("the budgets are {budgets}"))
    }

    /// Under a budget that has room for exactly this many.
    pub fn fitting(t: &mut Trial, case: &Case, calls: i64) -> Checked<Self> {
        let spending = Self::of(t, case);
        spending.limit(t, json!([spending.budget(calls * spending.cost, WINDOW)]))?;
        Ok(spending)
    }

    pub fn last_key(&self) -> String {
        format!("ctrlrun-verify:spend-{}", self.made)
    }

    pub fn next(&mut self) -> Attempt {
        self.made += 1;
        call(&self.case).under_key(self.last_key())
    }

    /// This many more calls run, and the one after them is refused.
    pub fn has_room_for(&mut self, t: &mut Trial, calls: u64) -> Checked {
        (0..calls).try_for_each(|_| t.run(self.next())?.commits())?;
        t.run(self.next())?.is_refused(EXHAUSTED)
    }
}
