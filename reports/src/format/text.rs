//! The terminal report. JUnit and Markdown quote its account of a failure.

use console::{Style, measure_text_width, pad_str};
use serde_json::Value;

use super::page::{Page, Row, Section, count, label_of, list};
use super::wrap::{COLUMNS, wrap, wrap_around, wrap_list};
use super::{columns, explored};
use crate::grade::{NO_FORCED_RACE, NO_SCENARIO, USUAL_FIX};
use crate::{
    CatalogueId, Counterexample, Exit, Exploration, GuaranteeId, Note, ScenarioResult, Status,
    visible,
};

/// A terminal shows the end of a long counterexample; the JSON and HTML reports hold all of it.
const STEPS_SHOWN: usize = 30;
const ROWS_SHOWN: usize = 8;

pub fn render(page: &Page, colour: bool) -> String {
    let bold = Style::new().bold().force_styling(colour);
    let title = bold.apply_to(format!("ctrlrun {}", page.command));
    let mut out = format!("{title} — {}\n", page.byline());
    for (name, value) in &page.facts {
        out += &wrap_around(&format!("{name:<11}"), value, &page.paths);
    }
    out += "\n";

    let width = |part: fn(&Row) -> usize| page.rows.iter().map(part).max().unwrap_or(0);
    let (id_width, label_width) =
        (width(|row| row.id().len()).max(4), width(|row| row.label.len()));
    let (skipped, shown): (Vec<_>, Vec<_>) =
        page.rows.iter().partition(|row| row.status == Status::Skipped);
    let (untried, shown): (Vec<_>, Vec<_>) =
        shown.into_iter().partition(|row| row.reason.as_deref() == Some(NO_SCENARIO));
    for row in shown {
        let title = visible(row.title);
        let title = pad_str(&title, 32, console::Alignment::Left, None);
        let title = console::truncate_str(&title, 32, "…");
        let label = paint(row.status, colour).apply_to(format!("{:<label_width$}", row.label));
        out += &wrap(&format!("{:<id_width$} {title} {label}  ", row.id()), &row.detail());
    }
    for (rows, status, label, why) in [
        (untried, Status::NotApplicable, "N/A ", "no scenario"),
        (skipped, Status::Skipped, "SKIP", "not selected"),
    ] {
        let ids: Vec<_> = rows.iter().filter_map(|row: &&Row| row.guarantee).collect();
        if !ids.is_empty() {
            let label = paint(status, colour).apply_to(label);
            out += &wrap(&format!("{label} "), &format!("{why}: {}", list(&ids)));
        }
    }

    out += &sections(page, |heading| format!("\n{}", bold.apply_to(heading)));
    let mut section = |heading: &str, body: String| {
        if !body.is_empty() {
            out += &format!("\n{}\n{body}", bold.apply_to(heading));
        }
    };
    section("Notes", notes(page).iter().map(|note| wrap("  - ", note)).collect());
    section(
        "What an audit cannot see",
        page.limits.iter().map(|limit| wrap("  - ", limit)).collect(),
    );
    // New failures come last of all, where the eye lands.
    let (known, new): (Vec<_>, Vec<_>) = page.rows.iter().partition(|row| row.known);
    for row in known.into_iter().chain(new) {
        let account = account(row, colour);
        if !account.is_empty() {
            out += &format!("\n{account}");
        }
    }
    if !page.problems.is_empty() {
        out += "\n";
    }
    for problem in page.problems {
        out += &wrap(
            &format!("{} ", paint(Status::Fail, colour).apply_to("PROBLEM")),
            &problem.message,
        );
    }
    out.extend(page.explored.map(exploration));

    // Scripts read the last line, so the summary drops its lists before it wraps.
    let long = page.long_summary();
    let summary = if measure_text_width(&long) <= COLUMNS { long } else { page.short_summary() };
    let tone = if page.exit == Exit::Success { bold } else { bold.red() };
    out + &format!("\n{}\n", tone.apply_to(wrap("", &summary).trim_end()))
}

/// The page's lists. `style` dresses a heading.
pub fn sections(page: &Page, style: impl Fn(&str) -> String) -> String {
    let mut out = String::new();
    for Section { heading, lines, commands } in
        page.sections.iter().filter(|it| !it.lines.is_empty())
    {
        out += &format!("{}\n", style(heading));
        out.extend(lines.iter().map(|line| wrap("  - ", line)));
        out.extend(commands.iter().map(|command| format!("      {}\n", visible(command))));
    }
    out
}

fn exploration(exploration: &Exploration) -> String {
    let mut out = format!("\n{}", wrap("explored ", &explored::extent(exploration)));
    out += &wrap_list("  never reached: ", &exploration.never_reached);
    for path in &exploration.counterexamples {
        out += &wrap_around("  saved: ", path, &[path]);
    }
    out
}

/// What `ctrlrun explain` says of a guarantee, given the ids and claims of its scenarios.
pub fn explanation(id: GuaranteeId, scenarios: &[(&str, &str)]) -> String {
    explanation_of(id.into(), scenarios)
}

/// The same for any guarantee.
pub fn explanation_of(id: CatalogueId, scenarios: &[(&str, &str)]) -> String {
    let guarantee = id.guarantee();
    let mut out = format!("{id} {}\n\n{}\n", guarantee.title, wrap("", guarantee.statement));
    out += &wrap("Needs   ", guarantee.needs);
    out += &wrap("OWASP   ", &guarantee.owasp.join(", "));
    if !guarantee.limits.is_empty() {
        out += "\nLimits\n";
        out.extend(guarantee.limits.iter().map(|limit| wrap("  - ", limit)));
    }
    out += "\nScenarios\n";
    for (scenario, claim) in scenarios {
        out += &format!("  {scenario}\n{}", wrap("      ", claim));
    }
    out
}

/// Every note of a report, each once.
pub fn notes(page: &Page) -> Vec<String> {
    let mut seen: Vec<(&str, Vec<&str>)> = Vec::new();
    for scenario in page.rows.iter().flat_map(|row| row.scenarios) {
        // That one stands in the guarantee's row.
        for note in scenario.notes.iter().filter(|note| *note != NO_FORCED_RACE) {
            match seen.iter_mut().find(|(text, _)| text == note) {
                Some((_, ids)) => ids.push(&scenario.id),
                None => seen.push((note, vec![&scenario.id])),
            }
        }
    }
    let of_scenarios = seen.into_iter().map(|(note, mut ids)| {
        ids.dedup();
        match ids.len() {
            1..=3 => format!("{}: {note}", ids.join(", ")),
            many => format!("{} and {} more: {note}", ids[0], many - 1),
        }
    });
    let of_store = page.notes.iter().map(|Note { sentence, rows, .. }| with_rows(sentence, rows));
    of_scenarios.chain(of_store).collect()
}

/// A sentence, and the first few rows that it does not name itself. The JSON report has the rest.
pub fn with_rows(sentence: &str, rows: &[String]) -> String {
    let unnamed: Vec<_> =
        rows.iter().map(String::as_str).filter(|row| !sentence.contains(row)).collect();
    match unnamed[..] {
        [] => sentence.to_owned(),
        [first, second, third, _, ..] => format!("{sentence} [{first}, {second}, {third}, …]"),
        _ => format!("{sentence} [{}]", unnamed.join(", ")),
    }
}

/// All that went wrong in one row; empty if nothing did.
pub fn account(row: &Row, colour: bool) -> String {
    let mut parts: Vec<String> = Vec::new();
    let mut previous: Option<&ScenarioResult> = None;
    for scenario in row.troubles() {
        let label = paint(scenario.status, colour).apply_to(label_of(scenario));
        let mut part = wrap(&format!("{label} "), &format!("{}: {}", scenario.id, scenario.claim));
        // A driver that cannot run fails every scenario in the same words.
        let repeats =
            previous.is_some_and(|p| p.status == Status::Error && p.reason == scenario.reason);
        part += &if repeats { wrap("  ", "the same error") } else { trouble(scenario) };
        parts.push(part);
        previous = Some(scenario);
    }
    if !row.findings.is_empty() || row.more_findings > 0 {
        let label = paint(Status::Fail, colour).apply_to("FAIL");
        let mut part = format!("{label} {} {}\n", row.id(), row.title);
        for finding in &row.findings {
            let sentence = format!("{}: {}", finding.rule, finding.sentence);
            part += &wrap("  - ", &with_rows(&sentence, &finding.rows));
        }
        if row.more_findings > 0 {
            part += &format!("  and {}\n", count(row.more_findings, "more violation"));
        }
        parts.push(part);
    }
    parts.join("\n")
}

fn trouble(scenario: &ScenarioResult) -> String {
    let mut out = String::new();
    if let Some(why) = scenario.known_failure.as_ref().filter(|_| scenario.is_known_failure()) {
        out += &wrap("  known:    ", why);
    }
    let reason = scenario.reason.as_deref().unwrap_or_default();
    let (reason, fix) = match reason.rsplit_once(&format!("\n{USUAL_FIX}")) {
        Some((reason, fix)) => (reason, wrap(&format!("  {USUAL_FIX}"), fix)),
        None => (reason, String::new()),
    };
    // A reason that only repeats the counterexample's first line is left out.
    let example = scenario.counterexample.as_ref();
    if example.is_none_or(|it| reason != format!("expected: {}", it.expected)) {
        for (n, line) in reason.lines().enumerate() {
            out += &wrap(if n == 0 { "  reason:   " } else { "          | " }, line);
        }
    }
    out + &example.map(counterexample).unwrap_or_default() + &fix
}

fn counterexample(example: &Counterexample) -> String {
    let mut out =
        wrap("  expected: ", &example.expected) + &wrap("  observed: ", &example.observed);
    let steps = example.steps.iter().enumerate().map(|(n, step)| {
        let outcome =
            if step.outcome.is_empty() { String::new() } else { format!(" → {}", step.outcome) };
        wrap(&format!("  {:>8}. ", n + 1), &format!("{}: {}{outcome}", step.lane, step.what))
    });
    out += &match columns::side_by_side(&example.steps) {
        Some((heading, steps)) => heading + &tail(steps, 2 * STEPS_SHOWN, "earlier step"),
        None => tail(steps.collect(), STEPS_SHOWN, "earlier step"),
    };
    let tables = [
        (
            "receipt",
            &example.receipts,
            &["seq", "action", "result", "decision_reason", "effect_key", "attempt"][..],
        ),
        ("effect", &example.effects, &["effect_key", "state", "attempt"]),
        ("event", &example.events, &["type", "effect_key", "data"]),
    ];
    for (name, rows, keys) in tables {
        let lines = rows
            .iter()
            .map(|row| wrap(&format!("  {:<10}", format!("{name}:")), &brief(row, keys)));
        out += &tail(lines.collect(), ROWS_SHOWN, &format!("earlier {name}"));
    }
    if !example.rerun.is_empty() {
        // One line, so that it can be pasted.
        out += &format!("  rerun:    {}\n", visible(&example.rerun));
    }
    out
}

fn tail(lines: Vec<String>, shown: usize, noun: &str) -> String {
    match lines.len().saturating_sub(shown) {
        0 => lines.concat(),
        cut => format!("            ({})\n{}", count(cut as u64, noun), lines[cut..].concat()),
    }
}

/// The telling fields of a stored row, or all of it if it has none of them.
fn brief(row: &Value, keys: &[&str]) -> String {
    let fields = keys.iter().filter_map(|key| match &row[key] {
        Value::Null => None,
        Value::Object(empty) if empty.is_empty() => None,
        Value::String(text) => Some(format!("{key}={text}")),
        other => Some(format!("{key}={other}")),
    });
    let line = fields.collect::<Vec<_>>().join(" ");
    if line.is_empty() { row.to_string() } else { line }
}

fn paint(status: Status, colour: bool) -> Style {
    let style = Style::new().force_styling(colour);
    match status {
        Status::Pass => style.green(),
        Status::Fail => style.red().bold(),
        Status::Error => style.yellow().bold(),
        Status::NotApplicable | Status::Skipped => style.dim(),
    }
}
