//! What every format says of an audit beyond its findings, worded once.

use jiff::Timestamp;

use super::page::{Page, Section, count};
use crate::examination::{DatedReceipt, Days, Examination, Input, Pin, PinResult, PolicySpan};
use crate::reconciliation::{Difference, Reconciliation};

/// JSON and the workpapers hold the rest.
const DIFFERENCES_SHOWN: usize = 20;
const SPANS_SHOWN: usize = 50;

impl<'a> Page<'a> {
    pub fn of_examination(examined: &'a Examination) -> Self {
        let mut page = Self::of_audit(examined.audited());
        let receipt = |it: &Option<DatedReceipt>| it.as_ref().map_or("none".to_owned(), dated);
        let facts = [
            ("pinned", "pinned_head", pinned(examined.pinned_head.as_ref())),
            ("first", "first_receipt", receipt(&examined.first_receipt)),
            ("last", "last_receipt", receipt(&examined.last_receipt)),
            ("period", "period", period(examined.period)),
            ("flags", "flags", flags(&examined.flags)),
        ];
        for (label, property, value) in facts {
            page.facts.push((label, value.clone()));
            page.properties.push((property.into(), value));
        }
        for (input, number) in examined.inputs.iter().zip(1..) {
            page.facts.push(("sha256", digest(input)));
            page.properties.push((format!("sha256.{number}").into(), digest(input)));
            page.paths.push(&input.name);
        }
        let lines = capped(&examined.timeline, SPANS_SHOWN, span);
        page.sections.push(Section { heading: "Policy in force", lines, commands: &[] });
        page.sections.extend(examined.reconciliation.as_ref().map(reconciliation));
        page.examined = Some(examined);
        page
    }
}

fn pinned(pin: Option<&Pin>) -> String {
    let Some(Pin { head, result }) = pin else {
        return "none (--expect-head would show a chain that was cut or rewritten)".to_owned();
    };
    let result = match result {
        PinResult::Holds => "the chain holds it",
        PinResult::Broken => "the chain does not hold it",
        PinResult::Unchecked => "older than the receipts, so not checked",
    };
    format!("{}:{} ({result})", head.seq, head.hash)
}

pub fn time(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

fn dated(DatedReceipt { seq, id, finished_at }: &DatedReceipt) -> String {
    let place =
        seq.map_or("a receipt from before the chain".into(), |seq| format!("receipt {seq}"));
    format!("{place} ({id}), {}", time(*finished_at))
}

fn period(Days { from, to }: Days) -> String {
    match (from, to) {
        (Some(from), Some(to)) => format!("{from} to {to}, both included (UTC)"),
        (Some(from), None) => format!("from {from} (UTC)"),
        (None, Some(to)) => format!("up to and including {to} (UTC)"),
        (None, None) => "all of the evidence".to_owned(),
    }
}

fn flags(words: &[String]) -> String {
    if words.is_empty() { "none".to_owned() } else { words.join(" ") }
}

fn digest(input: &Input) -> String {
    let caveat = if input.changed { " (it was being written: audit a copy to sign)" } else { "" };
    format!("{} {}{caveat}", input.sha256, input.name)
}

fn span(span: &PolicySpan) -> String {
    let PolicySpan { first_seq, last_seq, mode, environment, policy_hash, .. } = span;
    let version = span.policy_version.as_ref().map(|it| format!(", version {it}"));
    format!(
        "{} to {}: {mode} mode in {environment}, under {} ({policy_hash:.19}{}); {}, from \
         {first_seq} to {last_seq}",
        time(span.from),
        time(span.to),
        span.policy.as_deref().unwrap_or("a policy that was not supplied"),
        version.unwrap_or_default(),
        count(span.receipts, "receipt"),
    )
}

fn reconciliation(compared: &Reconciliation) -> Section<'_> {
    let mut read = format!("{}: {}", compared.file, count(compared.rows, "row"));
    for (status, rows) in &compared.other_statuses {
        read += &format!(", {rows} left out as {status:?}");
    }
    if compared.total_rows > 0 {
        read += &format!(", besides {} of totals", count(compared.total_rows, "row"));
    }
    read +=
        &format!(". Committed once, and in the file once: {}. ", count(compared.matched, "key"));
    read += &match compared.amounts_compared {
        Some(keys) => format!("Amounts were compared for {}.", count(keys, "key")),
        None => "Amounts were not compared.".to_owned(),
    };
    let mut lines = vec![read];
    for (_, same) in compared.by_kind() {
        lines.extend(capped(same, DIFFERENCES_SHOWN, difference));
    }
    if !compared.resolve.is_empty() {
        lines.push(
            "If the file is complete, these record what it shows. If you audited a copy, replace its \
             --store-url with the live store's, or they will change your evidence:"
                .to_owned(),
        );
    }
    Section { heading: "Reconciliation", lines, commands: &compared.resolve }
}

fn difference(Difference { kind, key, line, detail }: &Difference) -> String {
    let line = line.map(|line| format!(" (line {line})")).unwrap_or_default();
    format!("{} {key}{line}: {detail}", kind.name())
}

fn capped<T>(items: &[T], most: usize, line: impl Fn(&T) -> String) -> Vec<String> {
    let more = (items.len() > most)
        .then(|| format!("and {} more, which the JSON report lists", items.len() - most));
    items.iter().take(most).map(line).chain(more).collect()
}
