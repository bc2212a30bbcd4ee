//! What every format says of an exploration, worded once.

use super::numbers::grouped;
use crate::Exploration;

/// `200 histories, 4,812 steps, seed 7; 61 of 70 transitions reached`.
pub fn extent(explored: &Exploration) -> String {
    let reached = explored.reached.len();
    format!(
        "{}, {}, seed {}; {reached} of {} reached",
        counted(explored.histories, "history", "histories"),
        counted(explored.steps, "step", "steps"),
        explored.seed,
        counted((reached + explored.never_reached.len()) as u64, "transition", "transitions"),
    )
}

/// The lists of a page, under their headings, with what needs attention first.
pub fn lists(explored: &Exploration) -> [(&'static str, &[String]); 3] {
    [
        ("Saved counterexamples", &explored.counterexamples),
        ("Transitions never reached", &explored.never_reached),
        ("Transitions reached", &explored.reached),
    ]
}

/// The same for programs. Servers keep one value for a name, so the items of a list are numbered.
pub fn properties(explored: &Exploration) -> Vec<(String, String)> {
    let figures = [
        ("seed", explored.seed),
        ("histories", explored.histories),
        ("steps", explored.steps),
        ("reached", explored.reached.len() as u64),
        ("never_reached", explored.never_reached.len() as u64),
        ("counterexamples", explored.counterexamples.len() as u64),
    ];
    let mut properties: Vec<_> =
        figures.map(|(name, figure)| (format!("explored.{name}"), figure.to_string())).into();
    for (name, items) in
        [("never_reached", &explored.never_reached), ("counterexamples", &explored.counterexamples)]
    {
        let numbered = items.iter().zip(1..);
        properties.extend(numbered.map(|(item, n)| (format!("explored.{name}.{n}"), item.clone())));
    }
    properties
}

fn counted(n: u64, one: &str, many: &str) -> String {
    format!("{} {}", grouped(n), if n == 1 { one } else { many })
}
