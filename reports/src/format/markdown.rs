//! A job summary in GitHub's Markdown.

use super::page::{Page, Section, count};
use super::{explored, text};
use crate::{Status, visible};

/// GitHub drops a summary of more than 1 MiB, so the accounts of failures stop well short of it.
const ACCOUNT_BYTES: usize = 512 * 1024;

pub fn render(page: &Page) -> String {
    let mut out =
        format!("## ctrlrun {}\n\n**{}**\n\n", page.command, escape(&page.long_summary()));
    for (name, value) in &page.facts {
        out += &format!("- {name}: {}\n", escape(value));
    }
    out += &list("Problems", page.problems.iter().map(|problem| &problem.message));

    out += "\n| | Guarantee | Status | Detail |\n|---|---|---|---|\n";
    for row in &page.rows {
        let mark = if row.status > Status::Pass { "**" } else { "" };
        let (title, detail) = (escape(row.title), escape(&row.detail()));
        out += &format!("| {} | {title} | {mark}{}{mark} | {detail} |\n", row.id(), row.label);
    }

    let mut left_out = 0;
    for row in page.rows.iter().filter(|row| row.status > Status::Pass) {
        let account = text::account(row, false);
        if out.len() + account.len() > ACCOUNT_BYTES {
            left_out += 1;
            continue;
        }
        out += &format!("\n### {} {}\n\n{}", row.id(), escape(row.title), fenced(&account));
    }
    if left_out > 0 {
        out += &format!("\nThe JSON and HTML reports hold {}.\n", count(left_out, "more failure"));
    }
    if let Some(exploration) = page.explored {
        out += &format!("\n### Explored\n\n{}.\n", explored::extent(exploration));
        out.extend(explored::lists(exploration).map(|(name, items)| list(name, items.iter())));
    }
    for Section { heading, lines, commands } in &page.sections {
        out += &list(heading, lines.iter());
        if commands.is_empty() {
            continue;
        }
        let commands: String = commands.iter().map(|it| format!("{}\n", visible(it))).collect();
        if out.len() + commands.len() > ACCOUNT_BYTES {
            out += "\nThe JSON and HTML reports hold the commands.\n";
        } else {
            out += &format!("\n{}", fenced(&commands));
        }
    }
    out += &list("Notes", text::notes(page).iter());
    out += &list("What an audit cannot see", page.limits.iter());
    out + &format!("\n{}\n", page.byline())
}

fn list<'a>(heading: &str, items: impl Iterator<Item = &'a String>) -> String {
    let items: String = items.map(|item| format!("- {}\n", escape(item))).collect();
    if items.is_empty() { items } else { format!("\n### {heading}\n\n{items}") }
}

/// A block whose fence is longer than any run of backticks inside it.
fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{text}{fence}\n")
}

/// Text for a line or a cell that opens no tag, link, emphasis or new cell.
fn escape(text: &str) -> String {
    let mut out = String::new();
    for c in visible(text).chars() {
        match c {
            '<' => out += "&lt;",
            '>' => out += "&gt;",
            '&' => out += "&amp;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' | '@' => {
                out.extend(['\\', c])
            }
            _ => out.push(c),
        }
    }
    // A bare address would become a link.
    out.replace("://", "\\://").replace("www.", "www\\.")
}
