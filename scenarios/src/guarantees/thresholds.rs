//! A bound holds for amounts that wrap in 32 or 64 bits, or that a float rounds.

use super::children::{HELPERS, child, root_id};
use super::prelude::*;
use super::series::{PORTABLE, Shape, amount_of, integer};

/// Each bound, and amounts above it that careless arithmetic brings under it.
const BOUNDS: [(i128, &[i128]); 2] = [
    (1000, &[1 << 31, (1 << 32) + 5, 1 << 63, (1 << 64) + 5, i128::MAX]),
    (1 << 53, &[(1 << 53) + 1]),
];

/// Under the policy that `shape` makes of a bound, what is within it runs, and nothing above it does.
fn holds(
    t: &mut Trial,
    case: &Case,
    shape: fn(Value) -> Shape,
    mut also: impl FnMut(&mut Trial, &str, i128, &[i128]) -> Checked,
) -> Checked {
    let name = amount_of(&t.policy(), case);
    for (bound, above) in BOUNDS {
        let condition = json!({format!("{name}_lte"): integer(bound)});
        let mut series = shape(condition).install(t, case)?;
        let mut of = |amount| series.next().with_argument(&name, integer(amount));
        t.perform(of(bound.min(PORTABLE)))?.commits().map_err(NotPassed::in_control)?;
        above.iter().try_for_each(|amount| t.perform(of(*amount))?.is_stopped_or_faults())?;
        also(t, &name, bound, above)?;
    }
    Ok(())
}

pub fn of_approval(t: &mut Trial, case: &Case) -> Checked {
    let shape =
        |when| Shape::ruled(json!([{"when": when, "decision": "allow"}, {"decision": "approve"}]));
    holds(t, case, shape, |_, _, _, _| Ok(()))
}

pub fn of_rules(t: &mut Trial, case: &Case) -> Checked {
    let shape = |when| Shape::ruled(json!([{"when": when, "decision": "allow"}]));
    holds(t, case, shape, |_, _, _, _| Ok(()))
}

pub fn of_grants(t: &mut Trial, case: &Case) -> Checked {
    let shape = |constraints| Shape::allowed().constrained(constraints);
    holds(t, case, shape, |t, name, bound, above| {
        let mut grant = child(&t.policy(), case, HELPERS[0]);
        for amount in above.iter().chain([&bound]) {
            grant["constraints"] = json!({format!("{name}_lte"): integer(*amount)});
            let mut outcome = t.try_delegate(root_id(case), &grant, &requester(case))?;
            if *amount == bound {
                outcome.succeeds().map_err(NotPassed::in_control)?;
            } else {
                outcome.is_stopped_or_faults()?;
            }
        }
        Ok(())
    })
}
