//! The steps of a gate's two workers, side by side in a terminal.

use console::{Alignment, pad_str};

use super::wrap::{COLUMNS, wrap};
use crate::{Step, visible};

/// The lanes of a gate file's workers.
pub const WORKER_LANES: [&str; 2] = ["worker 1", "worker 2"];

const MARGIN: usize = 7;
const WIDTH: usize = (COLUMNS - MARGIN - 3) / 2;

/// A heading and a paragraph for each step, unless only one worker takes part. The remote and the
/// grader get the whole width.
pub fn side_by_side(steps: &[Step]) -> Option<(String, Vec<String>)> {
    WORKER_LANES.iter().all(|lane| steps.iter().any(|step| step.lane == *lane)).then_some(())?;
    let paragraph = |(at, step): (usize, &Step)| {
        let arrow = if step.outcome.is_empty() { "" } else { " → " };
        let text = format!("{}{arrow}{}", step.what, step.outcome);
        let number = format!("{:>1$}. ", at + 1, MARGIN - 2);
        let Some(column) = WORKER_LANES.iter().position(|lane| *lane == step.lane) else {
            return wrap(&number, &format!("{}: {text}", step.lane));
        };
        let (text, leads) =
            (visible(&text), [number.as_str()].into_iter().chain(std::iter::repeat("")));
        let lines = textwrap::wrap(&text, textwrap::Options::new(WIDTH).subsequent_indent("  "));
        let cells = |line| if column == 0 { [line, ""] } else { ["", line] };
        leads.zip(&lines).map(|(lead, line)| row(lead, cells(line.as_ref()))).collect()
    };
    Some((row("", WORKER_LANES), steps.iter().enumerate().map(paragraph).collect()))
}

fn row(lead: &str, [left, right]: [&str; 2]) -> String {
    let left = pad_str(left, WIDTH, Alignment::Left, None);
    format!("{lead:MARGIN$}{left} │ {right}").trim_end().to_owned() + "\n"
}
