//! The first page of an audit in HTML, for someone who is not an engineer.

use jiff::civil::Date;
use jiff::tz::Offset;

use super::chart;
use super::markup::{definitions, escape};
use super::numbers::grouped;
use crate::examination::{Activity, DatedReceipt, Ending, Examination, PinResult, Total};
use crate::{CatalogueId, ProblemKind, Status};

/// More rows would push the chart off the printed page. The rest fold away below them.
const TOTALS_SHOWN: usize = 14;

/// The notes that someone who signs should know of, and what each counts.
const MATTERS: [(&[&str], &str); 9] = [
    (
        &["ran_twice"],
        "Actions that took effect twice, because a first attempt was wrongly declared failed",
    ),
    (
        &["ambiguous_effect", "lapsed_lease", "in_flight"],
        "Actions of which it is still not known whether they took effect",
    ),
    (&["observed"], "Actions that ran while the gate only watched, and could stop nothing"),
    (
        &["unbound"],
        "Actions that could not be checked against their policy, which was not supplied",
    ),
    (
        &["key_off_template"],
        "Actions that were not guarded against repeats in the way that their policy lays down",
    ),
    (&["policy_change_unapproved"], "Changes to the policy that nobody approved"),
    (
        &[
            "outcome_without_receipt",
            "refusal_without_receipt",
            "approval_without_receipt",
            "effect_without_outcome",
            "event_absent",
            "row_without_event",
            "ids_skipped",
        ],
        "Places where part of a record is absent, as after a crash or a deletion",
    ),
    (
        &["records_differ", "times_apart"],
        "Places where two records of one fact differ, without proving an edit",
    ),
    (&["outside_period"], "Breaches at other times than this period"),
];

pub fn headline(examined: &Examination) -> String {
    let (exceptions, matters) = (exceptions(examined).len(), matters(examined).len());
    let rows = examined.audited().rows();
    let checked = rows.iter().filter(|row| row.status().is_graded()).count();
    let found = match (exceptions, matters) {
        (0, 0) => "No exception was found.",
        (0, _) => "No exception was found, but some matters need attention.",
        _ => "Exceptions were found.",
    };
    let all = rows.len();
    format!("{found} The records allowed {checked} of the gate's {all} guarantees to be tested.")
}

pub fn render(examined: &Examination) -> String {
    let day = |receipt: &Option<DatedReceipt>| {
        receipt.as_ref().map(|receipt| Offset::UTC.to_datetime(receipt.finished_at).date())
    };
    let (first, last) = (day(&examined.first_receipt), day(&examined.last_receipt));
    let range = |from: Option<Date>, to: Option<Date>| match from.zip(to) {
        Some((from, to)) => format!("{} to {}", long(from), long(to)),
        None => "no actions are recorded".to_owned(),
    };
    let (from, to) = (examined.period.from.or(first), examined.period.to.or(last));
    let mut records = range(first, last);
    if last.is_some() && last < to {
        records += ". They end before the period does";
    }
    if first > from {
        records += ". They start after the period does";
    }
    let provider = examined.reconciliation.as_ref().map_or_else(
        || "not compared with the provider's own records".to_owned(),
        |it| format!("compared with {}, in which {} actions match", it.file, grouped(it.matched)),
    );
    let pinned = match examined.pinned_head.as_ref().map(|pin| pin.result) {
        Some(PinResult::Holds) => "the receipts that an earlier audit saw are unchanged",
        Some(PinResult::Broken) => "the receipts that an earlier audit saw have changed",
        Some(PinResult::Unchecked) => "the receipts that an earlier audit saw have been pruned",
        None => "not compared with an earlier audit, so a complete rewrite would not show",
    };
    let scope = [
        ("Period", &*range(from, to)),
        ("Records", &records),
        ("Provider", &provider),
        ("History", pinned),
    ];
    format!(
        "<section class=\"overview\">\n{}\n{}{}{}{}</section>\n<h2 class=\"rest\">What was audited</h2>\n",
        definitions(scope),
        list("Exceptions", "fail", &exceptions(examined)),
        list("Matters for attention", "error", &matters(examined)),
        chart::render(&examined.activity.weeks),
        totals(&examined.activity),
    )
}

fn long(day: Date) -> String {
    day.strftime("%-d %B %Y").to_string()
}

type Counted = (Option<u64>, String);

fn list(heading: &str, tone: &str, items: &[Counted]) -> String {
    let item = |(count, words): &Counted| {
        format!(
            "<li><b>{}</b><span>{}</span></li>",
            count.map(grouped).unwrap_or_default(),
            escape(words)
        )
    };
    let items: String = items.iter().map(item).collect();
    if items.is_empty() {
        items
    } else {
        format!("<h2>{heading}</h2>\n<ul class=\"counted {tone}\">{items}</ul>\n")
    }
}

/// All that fails the run.
fn exceptions(examined: &Examination) -> Vec<Counted> {
    let report = &examined.report;
    let broken = examined.audited().rows().into_iter().filter(|row| row.status() == Status::Fail);
    let mut items: Vec<_> = broken
        .map(|row| (Some(row.violations), format!("{} ({})", breach(row.id), row.id)))
        .collect();
    items.extend(differences(examined, true));
    let others = report.problems.iter().filter(|it| it.kind != ProblemKind::Unreconciled);
    items.extend(others.map(|problem| (None, problem.message.clone())));
    items
}

fn matters(examined: &Examination) -> Vec<Counted> {
    let noted = |(kinds, words): (&[&str], &str)| {
        let notes = examined.report.notes.iter().filter(|note| kinds.contains(&&*note.kind));
        let count: u64 = notes.map(|note| note.count).sum();
        (count > 0).then(|| (Some(count), words.to_owned()))
    };
    MATTERS.into_iter().filter_map(noted).chain(differences(examined, false)).collect()
}

fn differences(examined: &Examination, failing: bool) -> impl Iterator<Item = Counted> {
    let kinds = examined.reconciliation.iter().flat_map(|compared| compared.by_kind());
    let wanted = kinds.filter(move |(kind, _)| kind.fails() == failing);
    wanted.map(|(kind, same)| (Some(same.len() as u64), kind.meaning().to_owned()))
}

fn breach(id: CatalogueId) -> &'static str {
    use CatalogueId::*;
    match id {
        G1 => "An action ran without an approval for exactly that action",
        G2 => "An approval was used twice, too late, or without being marked as used",
        G3 => "An action was carried out again after it had succeeded",
        G4 => "One action was carried out twice at the same time",
        G5 => "An action was tried again while nobody knew whether it had already happened",
        G6 => "An action ran that the policy forbids",
        G7 => "A record does not say who acted",
        G8 => "An action ran after its permission had expired",
        G9 => "An action ran outside its permission, or after that was withdrawn",
        G10 => "An unknown outcome was recorded as a failure, with nobody having checked",
        G11 => "Signs that records were changed or deleted after they were written",
        G14 => "A retry was sent as if it were the earlier attempt",
        G15 => "An action was tried more often than the policy allows",
        G16 => "An action ran although the facts had changed since it was approved",
        G17 => "An action was approved by someone without the role for it",
        G18 => "An action was approved by the party that asked for it",
        G19 => "An action had fewer approvers than it needed",
        G21 => "A policy was marked as approved without a proper approval",
        G22 => "A spending limit was exceeded, or spending was not counted against it",
        G23 => "An action touched something outside its allowed scope",
        G24 => "A permission was used for another task than it was given for",
        G25 => "An agent acted beyond the work that another had handed to it",
        G26 => "A record names the wrong handover of work, or none",
        G28 => "Records that were vouched for outside the store have been changed or deleted",
        G29 => "Old records were deleted in a way that broke the rest, or freed a spending limit",
        G30 => "Records were deleted while they were under a hold",
        G31 => "A record of an older format was changed",
        G32 => "Old records were deleted, and nothing outside the store accounts for that",
        G12 | G13 | G20 | G27 => id.guarantee().title,
    }
}

fn outcome(ending: Ending) -> &'static str {
    match ending {
        Ending::Committed => "Done",
        Ending::ResolvedCommitted => "Done, as was found afterwards",
        Ending::Ambiguous => "Not known",
        Ending::ResolvedFailed => "Not done, as was found afterwards",
        Ending::Failed => "Tried, and not done",
        Ending::Denied => "Refused: not permitted",
        Ending::Blocked => "Refused: a repeat, or no valid approval",
        Ending::Observed => "Run while the gate only watched",
    }
}

fn totals(activity: &Activity) -> String {
    // Where money moves comes first, and an action's rows stay together.
    let mut actions: Vec<_> = activity.totals.chunk_by(|a, b| a.action == b.action).collect();
    actions.sort_by_key(|rows| {
        std::cmp::Reverse(
            rows.iter().fold((0, 0), |sum, row| (sum.0 + row.with_amount, sum.1 + row.count)),
        )
    });
    let mut rows_so_far = 0;
    let fitting = actions.iter().take_while(|rows| {
        rows_so_far += rows.len();
        rows_so_far <= TOTALS_SHOWN || rows_so_far == rows.len()
    });
    let (first, rest) = actions.split_at(fitting.count());
    if first.is_empty() {
        return "<p>No action was recorded in this period.</p>\n".to_owned();
    }
    let argument = escape(&activity.amount_argument);
    let table = |actions: &[&[Total]]| {
        let bodies: String = actions.iter().map(|rows| action(rows)).collect();
        format!(
            "<table class=\"totals\"><thead><tr><th>Action</th><th>Outcome</th><th>Count</th>\
             <th>Sum of <code>{argument}</code>, as recorded</th></tr></thead>\n{bodies}</table>\n"
        )
    };
    let mut out = format!("<h2>Actions</h2>\n{}", table(first));
    out += "<p class=\"why\">Each request that ended counts once. Amounts are often recorded in cents, and are not converted.</p>\n";
    if !rest.is_empty() {
        out +=
            &format!("<details open><summary>Further actions</summary>{}</details>\n", table(rest));
    }
    if activity.others > 0 {
        out += &format!("<p>{} receipts are of yet other actions.</p>\n", grouped(activity.others));
    }
    out
}

fn action(rows: &[Total]) -> String {
    let row = |(place, total): (usize, &Total)| {
        let name = match place {
            0 => format!(
                "<th scope=\"rowgroup\" rowspan=\"{}\">{}</th>",
                rows.len(),
                escape(&total.action)
            ),
            _ => String::new(),
        };
        let mut sum = match &total.sum {
            Some(sum) => grouped(sum),
            None if total.with_amount > 0 => "too large to add".to_owned(),
            None => String::new(),
        };
        if (1..total.count).contains(&total.with_amount) {
            sum += &format!(" ({} have none)", grouped(total.count - total.with_amount));
        }
        // Beside the sum, a currency would pass cents off as whole units.
        let currency = total.currency.as_ref().map(|code| format!(" ({})", escape(code)));
        let words = outcome(total.outcome).to_owned() + &currency.unwrap_or_default();
        let count = grouped(total.count);
        format!(
            "<tr>{name}<td>{words}</td><td class=\"n\">{count}</td><td class=\"n\">{sum}</td></tr>"
        )
    };
    format!("<tbody>{}</tbody>\n", rows.iter().enumerate().map(row).collect::<String>())
}
