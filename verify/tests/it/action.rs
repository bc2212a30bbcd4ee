//! The GitHub Action: its own scripts, run as a runner would run them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use ctrlrun_kernel::internal::yaml::Source;
use serde_json::Value;
use tempfile::TempDir;

const POLICY: &str = "schema: ctrlrun.policy/v8\nactions:\n  ping: {decision: allow}\n";

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn action() -> Value {
    Source::read(&repository().join("action.yml")).unwrap().value().unwrap()
}

/// A job's workspace, and the values that `${{ }}` can name.
struct Job {
    folder: TempDir,
    context: BTreeMap<String, String>,
    log: String,
}

impl Job {
    fn new() -> Self {
        let job = Self {
            folder: tempfile::tempdir().unwrap(),
            context: BTreeMap::new(),
            log: String::new(),
        };
        fs::write(job.path("ctrlrun.yaml"), POLICY).unwrap();
        job
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn value(&self, expression: &Value) -> String {
        let name = expression.as_str().unwrap().trim_matches(['$', '{', '}', ' ']);
        self.context.get(name).cloned().unwrap_or_default()
    }

    fn output(&self, name: &str) -> String {
        self.value(&action()["outputs"][name]["value"])
    }

    /// Runs the action's scripts until one fails, and gives the exit code.
    fn run(&mut self, with: &[(&str, &str)]) -> i32 {
        let action = action();
        let defaults = action["inputs"].as_object().unwrap().iter();
        let defaults =
            defaults.map(|(name, input)| (name.as_str(), input["default"].as_str().unwrap()));
        let inputs =
            defaults.chain([("binary", env!("CARGO_BIN_EXE_ctrlrun"))]).chain(with.iter().copied());
        self.context =
            inputs.map(|(name, value)| (format!("inputs.{name}"), value.to_owned())).collect();

        for step in action["runs"]["steps"].as_array().unwrap() {
            let Some(script) = step["run"].as_str() else { continue };
            assert!(!script.contains("${{"), "an input must reach a script as a variable");
            fs::write(self.path("output"), "").unwrap();
            let variables = step["env"].as_object().into_iter().flatten();
            let ran = Command::new("bash")
                .args(["--noprofile", "--norc", "-eo", "pipefail", "-c", script])
                .current_dir(&self.folder)
                .envs(variables.map(|(name, expression)| (name, self.value(expression))))
                .env(
                    "PATH",
                    format!("{}:{}", self.path("").display(), std::env::var("PATH").unwrap()),
                )
                .env("GITHUB_ACTION_PATH", repository())
                .env("GITHUB_OUTPUT", self.path("output"))
                .env("GITHUB_STEP_SUMMARY", self.path("summary"))
                .env("RUNNER_TEMP", self.path(""))
                .output()
                .unwrap();
            self.log += &String::from_utf8_lossy(&ran.stderr);
            for line in self.read("output").lines() {
                let (name, value) = line.split_once('=').unwrap();
                let id = step["id"].as_str().unwrap();
                self.context.insert(format!("steps.{id}.outputs.{name}"), value.to_owned());
            }
            if !ran.status.success() {
                return ran.status.code().unwrap();
            }
        }
        0
    }

    fn program(&self, name: &str, script: &str) {
        fs::write(self.path(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
}

#[test]
fn a_passing_run_sets_the_outputs_and_a_later_failure_keeps_none_of_its_files() {
    let mut job = Job::new();
    assert_eq!(job.run(&[("install", ""), ("badge-path", "out dir/badge.json")]), 0, "{}", job.log);
    let report: Value = job.read(&job.output("report-path")).parse().unwrap();
    for name in ["passed", "failed", "applicable", "not-applicable"] {
        assert_eq!(job.output(name), report["summary"][name.replace('-', "_")].to_string());
    }
    let passed = job.output("passed");
    assert_eq!(
        job.output("badge-message"),
        format!("verified {passed}/{passed} (reference kernel)")
    );
    assert!(
        job.read("summary").contains("| G6 |")
            && job.read("verify-report.xml").contains("<testsuite")
    );

    assert_eq!(
        job.run(&[("install", ""), ("badge-path", "out dir/badge.json"), ("policy", "absent")]),
        2
    );
    assert!(job.output("report-path").is_empty() && !job.path("out dir/badge.json").exists());
    assert!(job.read("summary").contains("exit code 2 and no report"));
}

#[test]
fn an_unmet_requirement_fails_the_job_and_inputs_stay_text() {
    let mut job = Job::new();
    let policy = "-$(touch ran) `touch ran`; \"a\".yaml";
    fs::write(job.path(policy), POLICY).unwrap();
    let code =
        job.run(&[("install", ""), ("policy", policy), ("only", "G3,G6"), ("require", "G3")]);
    assert_eq!(code, 1, "{}", job.log);
    assert!(job.read("summary").contains("G3 is required") && !job.path("ran").exists());
    assert_eq!([job.output("passed"), job.output("badge-message")], ["1", ""]);
}

#[test]
fn it_builds_its_binary_once() {
    let mut job = Job::new();
    job.program("built", "exit 7");
    job.program("cargo", r#"echo "$*" >> "$RUNNER_TEMP/builds"; mkdir -p "$6/bin"; cp "$RUNNER_TEMP/built" "$6/bin/ctrlrun""#);
    for _ in 0..2 {
        assert_eq!(job.run(&[("install", ""), ("binary", "")]), 7, "{}", job.log);
    }
    assert!(job.read("builds").starts_with("install --locked --path verify --root "));
    assert_eq!(job.read("builds").lines().count(), 1);
}

#[test]
#[ignore = "needs the Python package in CTRLRUN_PEER_PYTHON"]
fn by_default_it_installs_the_python_package_and_grades_that() {
    let mut job = Job::new();
    let python = ctrlrun_testbed::peer_python();
    // The package is there already, so only the request to install it is recorded.
    job.program(
        "python",
        &format!(r#"[ "$2" != pip ] || exec cp "$5" installed; exec '{}' "$@""#, python.display()),
    );
    assert_eq!(job.run(&[("only", "G6")]), 0, "{}", job.log);
    assert_eq!(job.read("installed"), "ctrlrun\n");
    let report: Value = job.read("verify-report.json").parse().unwrap();
    assert_eq!(report["kernel"]["reference"], false);
}

#[test]
#[ignore = "needs actionlint"]
fn the_workflow_in_the_manual_passes_actionlint() {
    let manual = fs::read_to_string(repository().join("docs/ci.md")).unwrap();
    let workflow = manual.split("```").find_map(|block| block.strip_prefix("yaml\n")).unwrap();
    let job = Job::new();
    for folder in [".git", ".github/workflows", "gate"] {
        fs::create_dir_all(job.path(folder)).unwrap();
    }
    symlink(repository().join("action.yml"), job.path("gate/action.yml")).unwrap();
    let lint = |workflow: &str| {
        fs::write(
            job.path(".github/workflows/ci.yml"),
            workflow.replace("OWNER/ctrlrun@REF", "./gate"),
        )
        .unwrap();
        Command::new("actionlint").current_dir(&job.folder).output().expect("actionlint is on PATH")
    };
    let linted = lint(workflow);
    assert!(linted.status.success(), "{}", String::from_utf8_lossy(&linted.stdout));
    assert!(
        !lint(&workflow.replace("require:", "requires:")).status.success(),
        "it reads the action"
    );
}
