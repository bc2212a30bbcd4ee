//! A quarter's refunds, audited as an auditor would: against the provider, for a period, with
//! workpapers.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use ctrlrun_kernel::{Call, Digest, ManualClock, NotExecuted, Principal};
use serde_json::{Value, json};

use crate::project::{Project, ours};

const POLICY: &str = "
schema: ctrlrun.policy/v8
actions:
  refund: {decision: allow, effect: 'refund:{id}'}
  mail: {decision: allow, effect: 'mail:{id}'}
";

/// The day, the action, its id and amount, and how it ends.
const WORK: [(&str, &str, &str, i64, &str); 11] = [
    ("2029-12-31", "refund", "early", 100, "done"),
    ("2030-01-01", "refund", "fine", 123_450, "done"),
    ("2030-01-15", "refund", "twice", 200, "done"),
    ("2030-01-16", "refund", "unpaid", 300, "done"),
    ("2030-02-01", "refund", "more", 1999, "done"),
    ("2030-02-02", "refund", "declined", 400, "failed"),
    ("2030-02-03", "refund", "it's paid", 500, "lost"),
    ("2030-02-04", "refund", "lost", 600, "lost"),
    ("2030-02-05", "mail", "=cmd|'/c calc'!A1", 0, "done"),
    ("2030-03-31", "refund", "Zoë", 700, "done"),
    ("2030-04-01", "refund", "after", 800, "lost"),
];

const CSV: &str = "Payment ID,Amount,Status,Created
fine,1234.50,succeeded,2030-01-01
twice,2.00,succeeded,2030-01-15
twice,2.00,succeeded,2030-01-16
more,19.98,succeeded,2030-02-01
declined,4.00,failed,2030-02-02
it's paid,5.00,succeeded,2030-02-03
byhand,9.00,succeeded,2030-03-13
Zoë,7.00,succeeded,2030-04-01
april,1.00,succeeded,2030-04-02
";

const QUARTER: &str = "--policy ctrlrun.yaml --from 2030-01-01 --to 2030-03-31";
const COLUMNS: &str = "--amount-column amount --amount-units major --status-column Status \
    --status succeeded --date-column Created";

const PLANTED: [&str; 6] = [
    "ungated refund:byhand",
    "repeated refund:twice",
    "missing refund:unpaid",
    "amount_differs refund:more",
    "acted refund:it's paid",
    "not_acted refund:lost",
];

fn work(project: &Project, (day, action, id, amount, ending): (&str, &str, &str, i64, &str)) {
    let clock = Arc::new(ManualClock::new(format!("{day}T23:59:59Z").parse().unwrap()));
    let call =
        Call::new(action, json!({"id": id, "amount": amount})).principal(Principal::new("bot"));
    drop(project.builder().clock(clock).build().unwrap().call_blocking(call, |_| match ending {
        "done" => Ok(()),
        "failed" => Err(NotExecuted::new("declined").into()),
        _ => Err("no reply".into()),
    }));
}

fn shop() -> Project {
    let project = Project::empty();
    project.write("ctrlrun.yaml", POLICY);
    fs::create_dir(project.path(".ctrlrun")).unwrap();
    WORK.into_iter().for_each(|it| work(&project, it));
    project
}

/// The JSON report, or the message of exit 2.
fn audit(project: &Project, words: &str, more: &[&str]) -> Result<Value, String> {
    let output =
        project.command(ours(), &format!("audit --json {words}")).args(more).output().unwrap();
    match output.status.code().unwrap() {
        2 => Err(String::from_utf8(output.stderr).unwrap()),
        code => {
            let report: Value = serde_json::from_slice(&output.stdout).unwrap();
            assert_eq!(report["exit_code"], code);
            Ok(report)
        }
    }
}

fn reconcile(project: &Project, csv: impl AsRef<[u8]>, words: &str) -> Result<Value, String> {
    project.write("paid.csv", csv);
    audit(project, &format!("{words} --against paid.csv"), &["--key", "refund:{Payment ID}"])
}

fn differences(report: &Value) -> Vec<String> {
    let line =
        |it: &Value| format!("{} {}", it["kind"].as_str().unwrap(), it["key"].as_str().unwrap());
    report["reconciliation"].as_array().unwrap().iter().map(line).collect()
}

fn sheet(project: &Project, name: &str) -> Vec<BTreeMap<String, String>> {
    let mut reader = csv::Reader::from_path(project.path(name)).unwrap();
    reader.deserialize().map(Result::unwrap).collect()
}

#[test]
fn each_planted_difference_is_found_however_the_file_was_saved() {
    let project = shop();
    let european = CSV.replace(',', ";").replace('.', ",").replace("1234,", "1.234,");
    let slashed = |line: &str| match line.rsplit_once(",2030-") {
        Some((rest, day)) => format!("{rest},{}/{}/2030\n", &day[3..], &day[..2]),
        None => format!("{line}\n"),
    };
    for csv in [
        CSV.to_owned(),
        format!(
            "\u{feff}Refunds, Q1\r\n\r\n{},,,\r\nTotal,1283.48,,",
            CSV.replace('\n', "\r\n\r\n")
        ),
        format!("sep=;\n{european}"),
        CSV.replace(',', "\t").replace('\n', "\r").replace("Payment ID", " PAYMENT  id "),
        CSV.replace(",1234.50", ", \"$1,234.50\"").replace("succeeded", "Succeeded"),
        CSV.replace('ë', "e\u{308}"),
        CSV.lines().map(slashed).collect(),
    ] {
        let report = reconcile(&project, &csv, &format!("{QUARTER} {COLUMNS}")).unwrap();
        assert_eq!(differences(&report), PLANTED, "{csv}");
        assert_eq!((&report["exit_code"], &report["findings"]), (&json!(1), &json!([])));
    }
}

#[test]
fn a_file_that_would_need_a_guess_is_refused_with_the_cause() {
    let (project, header) = (shop(), CSV.lines().next().unwrap());
    let one = |row: &str| format!("{header}\n{row}\n").into_bytes();
    let utf16 = CSV.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (csv, cause) in [
        (
            format!("Refunds\n{}", CSV.replace("Payment ID", "Payment")).into(),
            "are: Payment, Amount, Status",
        ),
        (CSV.replace("succeeded", "paid").into(), "Its statuses are: failed, paid"),
        (one("fine,\"1,234\",succeeded,2030-01-01"), "--decimal-mark"),
        (one("fine,1,succeeded,01/02/2030"), "--date-order"),
        (one("fine,1,succeeded,47484"), "date 47484 on line 2"),
        (one("\nfine,n/a,succeeded,2030-01-01"), "on line 3 is not a number"),
        (one("fine,1234,50,succeeded,2030-01-01"), "5 cells"),
        (one("fine,1,succeeded,\"2030-01-01\nbyhand,9,succeeded,2030-01-01"), "never closed"),
        (one(",EUR,,"), "units"),
        (one("1.23457E+11,1,succeeded,2030-01-01"), "spreadsheet"),
        (CSV.replace("fine", "FINE").into(), "differs only in case"),
        (CSV.replace("19.98", "\"19,98\"").into(), "line 5 is not written as"),
        ([header.as_bytes(), b"\nZo\xeb,7,succeeded,2030-01-01"].concat(), "not UTF-8"),
        (format!("```csv\n{CSV}```").into(), "fence"),
        (one(",1,succeeded,2030-01-01\n,2,succeeded,2030-01-01"), "in every row"),
        (format!("{header},AMOUNT\n").into(), "two columns"),
        (one(&"x".repeat(2 << 20)), "1 MiB"),
        (b"PK\x03\x04".into(), "spreadsheet"),
        (utf16, "UTF-16"),
        (Vec::new(), "empty"),
    ] {
        let said = reconcile(&project, csv, &format!("{QUARTER} {COLUMNS}")).unwrap_err();
        assert!(said.contains(cause), "{cause}: {said}");
    }
    for (words, cause) in [
        (COLUMNS.replace("major", "minor"), "not in minor units"),
        (format!("{COLUMNS} --amount-argument cents"), "the argument cents"),
    ] {
        let said = reconcile(&project, CSV, &words).unwrap_err();
        assert!(said.contains(cause), "{cause}: {said}");
    }
}

#[test]
fn the_printed_commands_settle_the_unknown_outcomes() {
    let project = shop();
    let words = format!("{QUARTER} {COLUMNS}");
    let report = reconcile(&project, CSV, &words).unwrap();
    for command in report["provider"]["resolve"].as_array().unwrap() {
        let words = shlex::split(command.as_str().unwrap()).unwrap();
        let mut resolve = project.command(ours(), &words[1]);
        assert!(
            resolve
                .args(&words[2..])
                .args(["--store-url", &project.store_url()])
                .status()
                .unwrap()
                .success()
        );
    }
    let report = reconcile(&project, CSV, &words).unwrap();
    assert_eq!(differences(&report), PLANTED[..4]);
    assert_eq!(report["findings"], json!([]));
}

#[test]
fn no_key_is_reopened_on_a_file_that_leaves_a_doubt() {
    let project = shop();
    let reopens = |csv: String, period: &str| {
        let report = reconcile(&project, csv, &format!("{period} {COLUMNS}")).unwrap();
        assert!(differences(&report).contains(&"not_acted refund:lost".to_owned()));
        report["provider"]["resolve"].to_string().contains("refund:lost --failed --attempt 1")
    };
    assert!(reopens(format!("{CSV}lost,6,failed,2030-02-04"), QUARTER));
    assert!(!reopens(format!("{CSV}lost,6,pending,2030-02-04"), QUARTER));
    assert!(!reopens(CSV.split("more").next().unwrap().to_owned(), "--from 2030-01-01"));
    assert!(!reopens(format!("{CSV},6,succeeded,2030-02-04"), QUARTER));
    let header = CSV.lines().next().unwrap();
    assert!(!reopens(format!("{header}\nZoë,7,succeeded,2030-03-31"), "--to 2030-03-31"));
    assert!(!reopens(format!("{header}\nre_1,6,succeeded,2030-02-04"), QUARTER));
}

#[test]
fn what_ran_in_observe_mode_is_reconciled_too() {
    let project = Project::of("stores/quirks/observed-refunds.db.gz", "stores/quirks/observe.yaml");
    let words = "--amount-column Amount --amount-units minor";
    let report = reconcile(&project, "Payment ID,Amount\np1,101\n", words).unwrap();
    assert_eq!(differences(&report), ["amount_differs refund:p1", "not_acted refund:p2"]);
    // A second call with that key succeeded, holding nothing.
    assert_eq!(report["provider"]["resolve"], json!([]));
}

#[test]
fn an_amount_in_another_currency_differs() {
    let project = shop();
    let arguments = json!({"id": "priced", "amount": "12.50", "currency": "usd"});
    let call = Call::new("refund", arguments).principal(Principal::new("bot"));
    project.gate().call_blocking(call, |_| Ok(())).unwrap();
    let differs = |row: &str, more: &str| {
        let words =
            format!("--amount-column Amount --amount-units minor --argument-units major{more}");
        let report =
            reconcile(&project, format!("Payment ID,Amount,Currency\npriced,{row}"), &words);
        differences(&report.unwrap()).contains(&"amount_differs refund:priced".to_owned())
    };
    let named = " --currency-column Currency";
    assert!(!differs("1250,USD", named) && differs("1250,EUR", named) && differs("JPY 1250,", ""));
}

#[test]
fn unknown_outcomes_alone_fail_nothing_unless_they_are_asked_to() {
    let (project, february) = (shop(), "--from 2030-02-02 --to 2030-02-28");
    let exit = |words: &str| reconcile(&project, CSV, words).unwrap()["exit_code"].clone();
    assert_eq!(exit(&format!("{february} {COLUMNS}")), 0);
    assert_eq!(exit(&format!("{february} {COLUMNS} --fail-on observed,Unknown-Outcome")), 1);
    let exit = |words| audit(&project, words, &[]).map(|report| report["exit_code"].clone());
    assert_eq!(exit("--to 2030-01-31 --fail-on unknown_outcome"), Ok(json!(0)));
    assert_eq!(exit("--to 2030-01-31 --fail-on unbound"), Ok(json!(1)));
    assert!(exit("--fail-on unbund").unwrap_err().contains("unbound"));
    assert!(exit("--from 2030-02-01 --to 2030-01-01").unwrap_err().contains("is after"));
}

#[test]
fn a_period_keeps_earlier_records_as_context_and_every_sign_of_an_edit() {
    let project = Project::of("stores/bad-effect-twice.db.gz", "stores/shop-v8.yaml");
    let whole = audit(&project, "--workpapers all", &[]).unwrap();
    let second = whole["findings"][0]["rows"][1].as_str().unwrap();
    let actions = sheet(&project, "all/actions.csv");
    let day =
        &actions.iter().find(|it| second.contains(&it["receipt_id"])).unwrap()["finished_at"][..10];
    assert_eq!(
        audit(&project, &format!("--from {day} --to {day}"), &[]).unwrap()["findings"],
        whole["findings"]
    );
    let later = audit(&project, "--from 2040-01-01", &[]).unwrap();
    assert_eq!(
        (&later["exit_code"], &later["notes"][0]["kind"]),
        (&json!(0), &json!("outside_period"))
    );

    let edited = Project::of("stores/bad-chain-edited.db.gz", "stores/shop-v8.yaml");
    assert_eq!(audit(&edited, "--from 2040-01-01", &[]).unwrap()["exit_code"], 1);
}

#[test]
fn every_format_says_what_was_audited_and_two_runs_agree() {
    let project = shop();
    let head = audit(&project, QUARTER, &[]).unwrap()["head"].clone();
    let head = format!("{}:{}", head["seq"], head["hash"].as_str().unwrap());
    let words = format!(
        "{QUARTER} --expect-head {head} --junit a.xml --html a.html --markdown a.md --workpapers w"
    );
    let mut runs = [(); 2].map(|()| reconcile(&project, CSV, &words).unwrap());
    for run in &mut runs {
        (run["started_at"], run["finished_at"]) = (Value::Null, Value::Null);
    }
    assert_eq!(runs[0], runs[1]);
    assert_eq!(runs[0]["pinned_head"]["result"], "holds");

    let read = |name| fs::read_to_string(project.path(name)).unwrap();
    let hash =
        |name| Digest::of(&fs::read(project.path(name)).unwrap()).to_string()[7..].to_owned();
    let text = project.run(&format!("audit {words} --against paid.csv --key {{status}}")).stdout;
    let reports = ["a.xml", "a.html", "a.md", "w/about.csv"].map(read);
    for report in reports.into_iter().chain([String::from_utf8(text).unwrap(), runs[0].to_string()])
    {
        let hashes = [".ctrlrun/state.db", "ctrlrun.yaml", "paid.csv"].map(hash);
        let others =
            ["2029-12-31", "2030-04-01", "--expect-head", &head[3..], env!("CARGO_PKG_VERSION")];
        for wanted in hashes.iter().map(String::as_str).chain(others) {
            assert!(report.contains(wanted), "no {wanted} in {report}");
        }
    }
}

#[test]
fn the_timeline_shows_each_policy_and_mode_in_turn() {
    let project = shop();
    for (day, policy) in
        [("2030-05-01", format!("mode: observe{POLICY}")), ("2030-06-01", POLICY.into())]
    {
        project.write("ctrlrun.yaml", policy);
        work(&project, (day, "mail", day, 0, "done"));
    }
    let report = audit(&project, "--policy ctrlrun.yaml", &[]).unwrap();
    let span = |it: &Value| json!([it["mode"], it["receipts"], it["policy"], it["to"]]);
    assert_eq!(
        report["timeline"].as_array().unwrap().iter().map(span).collect::<Value>(),
        json!([
            ["enforce", 11, "ctrlrun.yaml", "2030-04-01T23:59:59Z"],
            ["observe", 1, null, "2030-05-01T23:59:59Z"],
            ["enforce", 1, "ctrlrun.yaml", "2030-06-01T23:59:59Z"],
        ])
    );
}

#[test]
fn the_first_page_has_the_sums_the_weeks_and_the_exceptions() {
    let project = shop();
    project.ok("resolve refund:lost --committed");
    reconcile(&project, CSV, &format!("{QUARTER} {COLUMNS} --html a.html")).unwrap();
    let html = fs::read_to_string(project.path("a.html")).unwrap();
    let page = html.split_once("<body>").unwrap().1.split_once("</section>").unwrap().0;
    for wanted in [
        "1 January 2030 to 31 March 2030",
        r#"<td>Done</td><td class="n">5</td><td class="n">126,649</td>"#,
        r#"<td>Done, as was found afterwards</td><td class="n">1</td><td class="n">600</td>"#,
        "Week of 2030-01-28: Not known, 1",
        "<b>1</b><span>Carried out by the provider more than once",
    ] {
        assert!(page.contains(wanted), "no {wanted} in {page}");
    }
}

#[test]
fn workpapers_hold_the_population_and_no_formula() {
    let project = shop();
    reconcile(
        &project,
        format!("{CSV}@SUM(A1),1,succeeded,2030-01-02"),
        &format!("{QUARTER} --workpapers w --sample 9"),
    )
    .unwrap();
    let actions = sheet(&project, "w/actions.csv");
    let told = |it: &BTreeMap<_, String>| format!("{} {}", it["amount"], it["outcome"]);
    assert_eq!(
        (actions.len(), told(&actions[0]), told(&actions[5])),
        (9, "123450 committed".into(), "500 ambiguous".into())
    );
    assert!(
        sheet(&project, "w/reconciliation.csv")
            .iter()
            .any(|it| it["key"] == "refund:byhand" && it["line"] == "8")
    );

    project.write("ctrlrun.yaml", POLICY.replace("mail:{id}", "{id}"));
    work(&project, ("2030-03-01", "mail", "=1+1", 0, "done"));
    project.ok("audit --workpapers w");
    assert!(sheet(&project, "w/actions.csv").iter().any(|it| it["effect_key"] == "'=1+1"));
    assert!(
        !project.path("w/reconciliation.csv").exists() && !project.path("w/sample.csv").exists()
    );
    project.fails(
        "audit --workpapers w --against w/actions.csv --key {seq}",
        2,
        "already an input",
    );
}

#[test]
fn workpapers_have_no_cap_and_a_sample_can_be_drawn_again() {
    let project = Project::of("stores/honest-rich.db.gz", "stores/shop-v8.yaml");
    let drawn = |seed: &str| {
        project.ok(&format!("audit --workpapers w --sample 30 --seed {seed}"));
        sheet(&project, "w/sample.csv")
    };
    let (other, sample) = (drawn("8"), drawn("7"));
    assert!(sample == drawn("7") && sample != other);
    let mut ids: Vec<_> =
        sheet(&project, "w/actions.csv").iter().map(|it| it["receipt_id"].clone()).collect();
    ids.sort_by_key(|id| Digest::of(format!("7:{id}").as_bytes()).to_string());
    assert_eq!(sample.iter().map(|it| it["receipt_id"].clone()).collect::<Vec<_>>(), ids[..30]);
    assert_eq!(
        sheet(&project, "w/notes.csv").iter().filter(|it| it["kind"] == "unbound").count(),
        117
    );

    let approved = sample
        .iter()
        .find(|it| !it["approver"].is_empty() && it["outcome"] == "committed")
        .unwrap();
    let trails = sheet(&project, "w/sample-trails.csv");
    let trail: Vec<_> =
        trails.iter().filter(|it| it["draw"] == approved["draw"]).map(|it| &*it["what"]).collect();
    for step in
        ["consumed", "committed", "APPROVAL_REQUESTED", "APPROVAL_GRANTED", "EXECUTION_COMMITTED"]
    {
        assert!(trail.contains(&step), "no {step} in {trail:?}");
    }

    let store = rusqlite::Connection::open(project.path("honest-rich.db")).unwrap();
    store.execute("UPDATE receipts SET hash = NULL", []).unwrap();
    audit(&project, "--workpapers w", &[]).unwrap();
    assert_eq!(sheet(&project, "w/violations.csv").len(), 117);
}
