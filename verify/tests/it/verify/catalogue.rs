//! G25 to G32: how they are asked for, and what our kernel gets.

use ctrlrun_scenarios::{Deployment, Documents, Options, RunError, verify_catalogue};
use ctrlrun_testbed::{fixture, peer_python, postgres};

use super::{in_repository, verify};

const FURTHER: &str = "G25,G26,G27,G28,G29,G30,G31,G32";

fn policy() -> String {
    std::fs::read_to_string(fixture("policies/hops-and-retention.yaml")).unwrap()
}

#[test]
fn our_kernel_passes_all_eight_on_each_store() {
    let on_postgres = postgres().map(|server| (server.url(), vec!["G29/queued-retry"]));
    let on_sqlite = ("sqlite".to_owned(), vec!["G29/racing-retry", "G30/before-prune"]);
    for (url, of_the_other_store) in [on_sqlite].into_iter().chain(on_postgres) {
        let run = verify(&["p.yaml", "--only", FURTHER, "--store-url", &url]);
        let report = run.file("p.yaml", policy()).report();
        report.assert_exit(0);
        assert_eq!(report.guarantees("pass").join(","), FURTHER);
        assert_eq!(report.scenarios("not_applicable"), of_the_other_store);
    }
}

#[test]
fn the_example_has_all_32_graded_on_postgres() {
    let Some(server) = postgres() else { return };
    let report = verify(&["--example", "--catalogue=v7", "--store-url", &server.url()]).report();
    report.assert_exit(0);
    assert_eq!(report.guarantees("pass").len(), 32);
    assert_eq!(report.json["catalogue"], "ctrlrun.guarantees/v7");
}

#[test]
fn a_report_keeps_24_rows_unless_asked_and_says_what_it_left_out() {
    let run = |more| verify(&["p.yaml", "--only", "G7"]).args(more).file("p.yaml", policy());
    let rows = |more| run(more).report().json["guarantees"].as_array().unwrap().len();
    assert_eq!([&[][..], &["--catalogue=v6"], &["--catalogue=v7"]].map(rows), [24, 27, 32]);
    let hints = |more| {
        let printed = String::from_utf8(run(more).output().stdout).unwrap();
        printed.lines().filter(|line| line.contains("--catalogue v7")).count()
    };
    assert_eq!([&[][..], &["--catalogue=v7"]].map(hints), [1, 0]);
}

#[test]
fn one_level_of_delegation_and_a_pin_of_a_tool_alone_are_graded() {
    const POLICY: &str = "
schema: ctrlrun.policy/v8
actions:
  pay: {decision: allow, effect: 'pay:{id}'}
  ship:
    decision: allow
    upstream: {tool_schema_sha256: 'sha256:76a141cea69bf947b13d3aa7d583f7eb9cae62d89951db1d52f45f909fb92ba5'}
authority:
  max_delegation_depth: 1
  grants:
    - {id: lead, subject: {agent: lead}, actions: ['*'], delegable: true, expires_at: '2099-01-01T00:00:00Z'}
";
    let report = verify(&["p.yaml", "--only", "G25,G26,G27"]).file("p.yaml", POLICY).report();
    assert_eq!(report.guarantees("pass"), ["G25", "G26", "G27"]);
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn a_driver_without_the_new_capabilities_passes_none_of_the_eight() {
    let (python, file) = (peer_python(), in_repository("drivers/tutorial.py"));
    let driver = format!("'{}' '{}'", python.display(), file.display());
    let run = verify(&["--example", "--only", FURTHER, "--driver", &driver]);
    assert_eq!(run.arg("--drain=0").report().guarantees("not_applicable").join(","), FURTHER);
}

#[test]
fn the_library_grades_beyond_g24_only_into_a_report_that_has_the_rows() {
    let mut options = Options::new(Deployment::Reference(env!("CARGO_BIN_EXE_ctrlrun").into()));
    options.only = "G28/untouched".parse().unwrap();
    let refused = ctrlrun_scenarios::verify(&Documents::example(), &options, &|_| {});
    assert!(matches!(refused, Err(RunError::BeyondG24)));
    let mut report = verify_catalogue(&Documents::example(), &options, &|_| {}).unwrap();
    report.require(&options.only);
    assert_eq!(report.exit(), ctrlrun_reports::Exit::Success);
}
