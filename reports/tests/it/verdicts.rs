//! How statuses, requirements and exit codes are derived.

use ctrlrun_reports::Status::{Error, Fail, NotApplicable, Pass, Skipped};
use ctrlrun_reports::{Exit, GuaranteeId, IdError, Report, Selection};

use crate::samples::{audit, passing, scenario, with_g4};

fn list(text: &str) -> Selection {
    text.parse().unwrap()
}

#[test]
fn fail_outranks_error_which_outranks_pass() {
    for (first, second, status, exit) in [
        (Pass, NotApplicable, Pass, Exit::Success),
        (Skipped, NotApplicable, NotApplicable, Exit::Success),
        (Pass, Error, Error, Exit::Error),
        (Fail, Error, Fail, Exit::Failure),
    ] {
        for report in [with_g4(first, second), with_g4(second, first)] {
            assert_eq!((report.guarantees[3].status(), report.exit()), (status, exit));
        }
    }
}

#[test]
fn a_known_failure_stays_a_failure_and_excuses_nothing_else() {
    for (first, second, exit) in [
        (Fail, Pass, Exit::Success),
        (Fail, Fail, Exit::Failure),
        (Fail, Error, Exit::Error),
        (Error, Pass, Exit::Error),
    ] {
        let mut report = with_g4(first, second);
        report.guarantees[3].scenarios[0].known_failure = Some("reported upstream".into());
        assert_eq!((report.guarantees[3].status(), report.exit()), (first, exit));
        assert_eq!(Report::from(report).text(false).contains("FAIL (known)"), first == Fail);
    }
}

#[test]
fn a_run_that_graded_nothing_is_no_success_and_a_script_counts() {
    let mut report = passing();
    report.guarantees.retain(|row| row.id == GuaranteeId::G13);
    assert_eq!(report.exit(), Exit::NothingGraded);
    assert!(Report::from(report.clone()).junit().contains("errors=\"1\""));
    for (status, exit) in [(Pass, Exit::Success), (Fail, Exit::Failure)] {
        report.scripts = vec![scenario("mine.yaml", status)];
        assert_eq!(report.exit(), exit);
    }
}

#[test]
fn a_requirement_is_unmet_by_what_was_not_graded() {
    for (required, second, unmet) in [
        ("g4, G4/FIRST", NotApplicable, &[][..]),
        ("G4/*", NotApplicable, &["G4/second"]),
        ("G4/second,G4/*", Skipped, &["G4/second"]),
        ("G4/third", Pass, &["G4/third"]),
        ("ALL,G13", Pass, &["G13"]),
        ("G1/*", Skipped, &[]),
    ] {
        let mut report = with_g4(Pass, second);
        report.require(&list(required));
        assert_eq!(report.problems.iter().map(|p| &p.id).collect::<Vec<_>>(), unmet, "{required}");
        assert_eq!(report.exit() == Exit::Failure, !unmet.is_empty());
    }
}

#[test]
fn an_unmet_requirement_says_what_is_lacking_in_every_format() {
    let mut clean = audit("state.db");
    clean.findings.clear();
    clean.guarantees[2].violations = 0;
    for (mut report, why) in
        [(Report::from(passing()), "why G13/first"), (clean.into(), "no receipt shows")]
    {
        report.require(&list("G11"));
        assert_eq!(report.exit(), Exit::Success);
        report.require(&list("G13"));
        assert_eq!(report.exit(), Exit::Failure);
        for format in
            [report.text(false), report.json(), report.junit(), report.markdown(), report.html()]
        {
            assert!(
                format.contains(&format!("G13 is required but was not graded: {why}")),
                "{format}"
            );
        }
        assert!(
            report.junit().contains("failures=\"1\"") && report.badge().unwrap().contains("red")
        );
    }
}

#[test]
fn lists_are_read_as_people_type_them() {
    assert_eq!(list(" g1,,G1 , G2\n"), list("G1,G2"));
    assert!(list("").includes("G9/any") && !list("").is_partial() && !list("all").is_partial());
    assert!(
        list("G1").includes("G1/x") && !list("G1").includes("G10/x") && list("G1").is_partial()
    );
    assert_eq!(",".parse::<Selection>(), Err(IdError::Empty));
    assert!(list("g28").includes("G28/x"));
    assert_eq!("g28".parse::<GuaranteeId>(), Err(IdError::NotGraded(28)));
    for unknown in ["G0", "G33", "G01", "4", "/x"] {
        assert!(matches!(unknown.parse::<Selection>(), Err(IdError::Unknown(_))), "{unknown}");
    }
    assert!(list("G1/x").check(&["G1/x"]).is_ok() && list("G1/y").check(&["G1/x"]).is_err());
}

#[test]
fn only_a_whole_and_conclusive_run_earns_a_badge() {
    let badge = |report| Report::Verify(report).badge();
    let green = badge(passing()).unwrap();
    assert!(green.contains("verified 23/23 (reference kernel)") && green.contains("brightgreen"));
    assert!(badge(with_g4(Pass, Fail)).unwrap().contains("red"));
    assert_eq!(badge(with_g4(Pass, Error)), None);
    assert_eq!(badge(ctrlrun_reports::VerifyReport { partial: true, ..passing() }), None);
}
