//! `--explore` on a gate.

use super::{APPROVAL, CALL, gate_file, service};
use crate::verify::verify;

const EXPLORED: &str = "G1/explored/*,G2/explored/*,G3/explored/*,G4/explored/*,G5/explored/*";

#[test]
fn a_sound_gate_passes_its_histories() {
    let run = service("sqlite", "", &format!("{CALL}{APPROVAL}"));
    let report = run.args(&["--explore", "40", "--only", EXPLORED]).report();
    report.assert_exit(0);
    assert_eq!(report.scenarios("pass").len(), 6);
    assert_eq!(report.json["explored"]["histories"], 40);
}

#[test]
fn a_failing_history_is_shrunk_to_a_script_that_fails_only_that_gate() {
    let mut run = service("sqlite", "frees_after_503", CALL);
    run = run.args(&["--explore", "40", "--only", EXPLORED, "--counterexamples", "found"]);
    assert!(run.report().scenarios("fail").contains(&"G5/explored/no-blind-retry"));
    let script =
        std::fs::read_to_string(run.folder.path().join("found/G5-no-blind-retry-1.yaml")).unwrap();
    assert_eq!(script.matches("{do: call").count(), 2, "{script}");
    for (design, status) in [("frees_after_503", "fail"), ("", "pass")] {
        let run = verify(&["--gate", "gate.yaml", "--drain", "0", "--script", "script.yaml"]);
        let mut run =
            run.file("gate.yaml", gate_file("sqlite", design, CALL)).file("script.yaml", &script);
        assert_eq!(run.report().json["scripts"][0]["status"], status);
    }
}

#[test]
fn a_script_says_which_of_its_steps_and_faults_were_not_played() {
    let script = "steps:
  - {do: call, statement: 50}
  - {do: call, key: 2, statement: 1, fault: reply_lost}
  - {do: approve}
  - {do: ask}
  - {do: deny, statement: 1}
  - {do: fill_cap}
  - {do: call, key: 3, statement: 1}
";
    let run = service("sqlite", "", &format!("{CALL}{APPROVAL}")).args(&["--script", "s.yaml"]);
    let report = run.file("s.yaml", script).report();
    let notes = report.json["scripts"][0]["notes"].as_array().unwrap();
    let steps = notes.iter().map(|note| note.as_str().unwrap().split(':').next().unwrap());
    assert_eq!(
        Vec::from_iter(steps),
        ["step 1", "step 2", "step 3", "step 5", "step 6"],
        "{notes:?}"
    );
}
