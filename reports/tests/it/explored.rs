//! What the formats say of an exploration, and how its rows are selected.

use ctrlrun_reports::{Exit, Report, Selection, Status};
use serde_json::{Value, json};

use crate::samples::{audit, exploration, passing, scenario};

const EXTENT: &str = "200 histories, 4,812 steps, seed 7; 2 of 3 transitions reached";

#[test]
fn every_format_says_what_was_explored_at_either_level() {
    for (plain, level) in
        [(Report::Verify(passing()), "conformance"), (Report::Safety(passing()), "safety")]
    {
        let report = plain.clone().explored(exploration("old")).explored(exploration("x"));
        let lines =
            format!("explored {EXTENT}\n  never reached: missed x\n  saved: saved/x.yaml\n");
        assert_eq!(report.text(false).replace(&format!("\n{lines}"), ""), plain.text(false));
        assert!(report.text(false).contains(&lines));
        for page in [report.markdown(), report.html()] {
            for part in [EXTENT, "key: new -&gt; running", "taken x", "missed x", "saved/x.yaml"] {
                assert!(page.contains(part), "{part} in {page}");
            }
        }
        for (name, value) in [
            ("seed", "7"),
            ("steps", "4812"),
            ("reached", "2"),
            ("never_reached.1", "missed x"),
            ("counterexamples.1", "saved/x.yaml"),
        ] {
            assert!(report.junit().contains(&format!(r#"name="explored.{name}" value="{value}""#)));
        }

        let mut json: Value = report.json().parse().unwrap();
        let transitions =
            json!({"reached": ["key: new -> running", "taken x"], "never_reached": ["missed x"]});
        let explored = json!({
            "seed": 7, "histories": 200, "steps": 4812,
            "transitions": transitions, "counterexamples": ["saved/x.yaml"],
        });
        assert_eq!(json.as_object_mut().unwrap().remove("explored"), Some(explored));
        assert_eq!(json["level"], level);
        assert_eq!(json, plain.json().parse::<Value>().unwrap());
        assert_eq!(report.badge(), plain.badge());
    }
}

#[test]
fn an_audit_carries_no_exploration() {
    let plain = Report::from(audit("state.db"));
    assert_eq!(plain.clone().explored(exploration("x")).text(false), plain.text(false));
}

#[test]
fn the_terminal_keeps_each_transition_and_path_on_one_line() {
    let mut explored = exploration(&"a folder/with spaces/".repeat(8));
    (explored.histories, explored.steps) = (1, 123_456_789);
    explored.never_reached = (0..70).map(|n| format!("key: {n} -> ambiguous, lapsed")).collect();
    let text = Report::from(passing()).explored(explored.clone()).text(false);
    assert!(text.contains("explored 1 history, 123,456,789 steps, seed 7; 2 of 72"), "{text}");
    for whole in explored.never_reached.iter().chain(&explored.counterexamples) {
        assert!(text.contains(whole), "{whole} in {text}");
    }
    assert!(text.lines().all(|line| line.starts_with("  saved:") || line.len() <= 100), "{text}");
    assert_eq!(text.lines().filter(|line| line.contains("lapsed")).count(), 35);
}

#[test]
fn a_star_selects_the_explored_checks_and_no_named_scenario() {
    let (check, named) = ("G22/explored/within-budget", "G22/explored-by-name");
    for text in ["g22/EXPLORED/*", "G22/explored/within-budget"] {
        let list: Selection = text.parse().unwrap();
        assert!(list.includes(check) && list.check(&[check]).is_ok(), "{text}");
        for other in [named, "G2/explored/within-budget", "G22/explored返", "G22"] {
            assert!(!list.includes(other) && list.check(&[other]).is_err(), "{text}: {other}");
        }
        for (status, exit) in [(Status::Pass, Exit::Success), (Status::Skipped, Exit::Failure)] {
            let mut graded = passing();
            graded.guarantees[21].scenarios.push(scenario(check, status));
            let mut report = Report::from(graded).explored(exploration("x"));
            report.require(&list);
            assert_eq!(report.exit(), exit);
        }
    }
    assert!(!"G22/explored*".parse::<Selection>().unwrap().includes(check));
}
