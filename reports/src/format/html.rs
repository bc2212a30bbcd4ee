//! One self-contained page. Its content security policy allows no request and no script.

use serde_json::Value;

use super::markup::{bullets, definitions, escape, prose, section};
use super::page::{Page, Row, Section, count, label_of};
use super::{examined, explored, overview, text};
use crate::grade::why_not_passed;
use crate::{Counterexample, Exit, Exploration, ScenarioResult, Status, Step, visible};

const STYLE: &str = include_str!("report.css");

pub fn render(page: &Page) -> String {
    let (verdict, tone) = match page.exit {
        Exit::Success if page.counts.failed > 0 => ("Passed, with known failures", Status::Error),
        Exit::Success if page.rows.iter().all(|row| row.status < Status::Pass) => {
            ("Nothing could be checked", Status::NotApplicable)
        }
        Exit::Success => ("Passed", Status::Pass),
        Exit::Failure => ("Failed", Status::Fail),
        Exit::NothingGraded => ("Nothing was graded", Status::Error),
        Exit::Error => ("Could not be judged", Status::Error),
    };
    let when = examined::time(page.started_at);
    let run = ("run", format!("{when}, {:.1} s", page.seconds()));
    let facts =
        definitions(page.facts.iter().chain([&run]).map(|(name, value)| (*name, value.as_str())));
    let index: String = page
        .rows
        .iter()
        .enumerate()
        .map(|(n, row)| {
            let (class, label, id) = (class(row.status), row.label, row.id());
            format!(r##"<a class="chip {class}" href="#row-{n}" title="{label}">{id}</a>"##)
        })
        .collect();
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>ctrlrun {command}: {verdict}</title>
<style>
{STYLE}</style>
</head>
<body>
<header class="{tone}"><p>ctrlrun {command}</p><h1>{verdict}</h1><p>{summary}</p></header>
<main>
{overview}{facts}
<nav aria-label="Guarantees">{index}</nav>
{problems}<h2>Guarantees</h2>
{rows}{sections}{explored}{notes}{limits}</main>
<footer>{byline}</footer>
</body>
</html>
"#,
        command = page.command,
        tone = class(tone),
        summary = escape(&page.examined.map_or_else(|| page.long_summary(), overview::headline)),
        overview = page.examined.map(overview::render).unwrap_or_default(),
        sections = page.sections.iter().map(listed).collect::<String>(),
        problems = section("Problems", page.problems.iter().map(|problem| &problem.message)),
        rows = page.rows.iter().enumerate().map(|(n, row)| guarantee(n, row)).collect::<String>(),
        explored = page.explored.map(exploration).unwrap_or_default(),
        notes = section("Notes", text::notes(page)),
        limits = section("What an audit cannot see", page.limits),
        byline = page.byline(),
    )
}

fn listed(Section { heading, lines, commands }: &Section) -> String {
    let command = |it: &String| format!("<pre class=\"rerun\">{}</pre>\n", escape(&visible(it)));
    section(heading, lines) + &commands.iter().map(command).collect::<String>()
}

fn exploration(exploration: &Exploration) -> String {
    let lists = explored::lists(exploration).map(|(heading, items)| section(heading, items));
    format!("<h2>Explored</h2>\n<p>{}.</p>\n{}", explored::extent(exploration), lists.concat())
}

fn guarantee(n: usize, row: &Row) -> String {
    let mut body = String::new();
    if let Some(entry) = row.guarantee.map(|id| id.guarantee()) {
        let (owasp, limits) = (entry.owasp.join(", "), entry.limits.join(" "));
        body += &format!("<p>{}</p>", prose(entry.statement));
        body += &definitions([
            ("tried on", row.subject.unwrap_or_default()),
            ("coverage", &row.coverage),
            ("OWASP", &owasp),
            ("limits", &limits),
        ]);
    }
    let findings = row.findings.iter().map(|finding| {
        text::with_rows(&format!("{}: {}", finding.rule, finding.sentence), &finding.rows)
    });
    let more = (row.more_findings > 0)
        .then(|| format!("and {}", count(row.more_findings, "more violation")));
    body += &bullets("findings", findings.chain(more));
    body.extend(row.scenarios.iter().map(scenario));
    format!(
        "<details class=\"row\" id=\"row-{n}\"{open}><summary><b>{id}</b><span>{title}</span>{chip}\
         <small>{detail}</small></summary><div>{body}</div></details>\n",
        open = if row.status > Status::Pass { " open" } else { "" },
        id = row.id(),
        title = escape(row.title),
        chip = chip(row.status, row.label),
        detail = escape(&row.detail()),
    )
}

fn scenario(scenario: &ScenarioResult) -> String {
    let mut body = format!("<code>{}</code> {}", escape(&scenario.id), prose(&scenario.claim));
    if let Some(why) = why_not_passed(scenario) {
        let tag = if scenario.status == Status::Error { "pre" } else { "p" };
        body += &format!("<{tag} class=\"why\">{}</{tag}>", escape(why));
    }
    if scenario.is_known_failure() {
        body += &definitions([("known", scenario.known_failure.as_deref().unwrap_or_default())]);
    }
    body.extend(scenario.counterexample.iter().map(counterexample));
    format!(
        "<div class=\"scenario\">{}<div>{body}</div></div>\n",
        chip(scenario.status, label_of(scenario))
    )
}

fn counterexample(example: &Counterexample) -> String {
    let mut out = definitions([("expected", &*example.expected), ("observed", &example.observed)]);
    out += &timeline(&example.steps);
    for (name, rows) in
        [("receipt", &example.receipts), ("effect", &example.effects), ("event", &example.events)]
    {
        if !rows.is_empty() {
            let lines: Vec<_> = rows.iter().map(Value::to_string).collect();
            let (many, lines) = (count(rows.len() as u64, name), escape(&lines.join("\n\n")));
            out += &format!("<details><summary>{many}</summary><pre>{lines}</pre></details>");
        }
    }
    if !example.rerun.is_empty() {
        out += &format!("<pre class=\"rerun\">{}</pre>", escape(&example.rerun));
    }
    out
}

/// Time runs down the page, and each process has a column.
fn timeline(steps: &[Step]) -> String {
    let mut actors: Vec<&str> = Vec::new();
    for step in steps {
        if !actors.contains(&step.lane.as_str()) {
            actors.push(&step.lane);
        }
    }
    if actors.is_empty() {
        return String::new();
    }
    let heads: String =
        actors.iter().map(|actor| format!("<th scope=\"col\">{}</th>", escape(actor))).collect();
    let mut out =
        format!("<div class=\"timeline\" tabindex=\"0\"><table><tr><td></td>{heads}</tr>\n");
    for (n, step) in steps.iter().enumerate() {
        out += &format!("<tr><th scope=\"row\">{}</th>", n + 1);
        for actor in &actors {
            out += &if *actor == step.lane {
                format!("<td><p>{}<b>{}</b></p></td>", escape(&step.what), escape(&step.outcome))
            } else {
                "<td></td>".to_owned()
            };
        }
        out += "</tr>\n";
    }
    out + "</table></div>"
}

fn chip(status: Status, label: &str) -> String {
    format!("<span class=\"chip {}\">{label}</span>", class(status))
}

fn class(status: Status) -> &'static str {
    match status {
        Status::Pass => "pass",
        Status::Fail => "fail",
        Status::Error => "error",
        Status::NotApplicable | Status::Skipped => "none",
    }
}
