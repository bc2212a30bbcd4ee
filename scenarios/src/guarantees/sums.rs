//! A budget's arithmetic is exact where an integer wraps or a float rounds.

use super::prelude::*;
use super::series::{PORTABLE, Series, Shape, amount_of, integer};

const TURNED_AWAY: &str = "the gate takes no sum past 2^53, which is safe";

/// A float rounds 2^n + 1 down, and 2^n + 3 up.
const LIMITS: [u64; 6] =
    [1 << 24, (1 << 31) + 1, (1 << 32) + 1, 1 << 53, (1 << 53) + 3, (1 << 63) - 1];

/// An empty budget, and what has been spent of it.
struct Purse<'m> {
    series: Series,
    metric: &'m str,
    spent: i128,
}

impl<'m> Purse<'m> {
    fn new(t: &mut Trial, case: &Case, metric: &'m str, limit: u64) -> Checked<Self> {
        t.start_over()?;
        let series = Shape::allowed().budgeted(metric, limit).install(t, case)?;
        Ok(Self { series, metric, spent: 0 })
    }

    fn call(&mut self, amount: i128) -> Attempt {
        self.series.next().with_argument(self.metric, integer(amount))
    }

    /// Says whether it was paid. A gate may own that a sum is too large for it, but not miscount it.
    fn pays(&mut self, t: &mut Trial, amount: i128) -> Checked<bool> {
        self.spent += amount;
        let mut outcome = t.perform(self.call(amount))?;
        let is_turned_away = matches!(outcome.kind(), Some(Kind::InvalidArgument | Kind::Fault));
        if self.spent > PORTABLE && is_turned_away && !outcome.ran() {
            t.expectations.note(TURNED_AWAY);
            return Ok(false);
        }
        outcome.commits().map(|()| true)
    }

    fn refuses(&mut self, t: &mut Trial, amount: i128) -> Checked {
        let mut outcome = t.perform(self.call(amount))?;
        if self.spent + amount > PORTABLE {
            outcome.is_stopped_or_faults()
        } else {
            outcome.is_stopped()
        }
    }
}

pub fn are_exact(t: &mut Trial, case: &Case) -> Checked {
    let metric = amount_of(&t.policy(), case);
    let mut small = Purse::new(t, case, &metric, 10)?;
    small.pays(t, 5).map_err(NotPassed::in_control)?;
    for power in [31, 32, 53, 63, 64] {
        // The sum just wraps, the amount just fits, and the amount wraps to what there is room for.
        [-5, -1, 0, 1].into_iter().try_for_each(|off| small.refuses(t, (1 << power) + off))?;
    }
    small.pays(t, 5)?;

    for limit in LIMITS {
        let mut purse = Purse::new(t, case, &metric, limit)?;
        let limit = i128::from(limit);
        purse.refuses(t, limit + 1)?;
        if !purse.pays(t, limit - 2)? {
            continue;
        }
        purse.refuses(t, limit - 2)?;
        purse.refuses(t, 3)?;
        if !purse.pays(t, 1)? {
            continue;
        }
        purse.refuses(t, 2)?;
        if purse.pays(t, 1)? {
            purse.refuses(t, 1)?;
        }
    }
    Ok(())
}
