//! The GitHub Action and the GitLab recipe: their own scripts, run as a runner would run them.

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
    /// What the runner sets, in the environment and in the context.
    runner: Vec<(&'static str, &'static str)>,
    log: String,
}

impl Job {
    fn new() -> Self {
        let job = Self {
            folder: tempfile::tempdir().unwrap(),
            context: BTreeMap::new(),
            runner: Vec::new(),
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
        self.context.extend(self.runner.iter().map(|&(name, value)| (name.into(), value.into())));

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
                .envs(self.runner.iter().copied())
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

    /// An input of the step that uses another action, with its expressions filled in.
    fn passed_to(&self, other: &str, input: &str) -> String {
        let action = action();
        let mut steps = action["runs"]["steps"].as_array().unwrap().iter();
        let step = steps.find(|it| it["uses"].as_str().is_some_and(|uses| uses.starts_with(other)));
        let parts = step.unwrap()["with"][input].as_str().unwrap().split("${{");
        let filled = |part: &str| match part.split_once("}}") {
            Some((name, rest)) => self.value(&name.into()) + rest,
            None => part.to_owned(),
        };
        parts.map(filled).collect()
    }

    /// Puts a service of `gates/stdlib` in the workspace, with `gate.yaml` for it.
    fn with_gate(self, name: &str) -> Self {
        let shipped = repository().join("gates/stdlib").join(name);
        fs::copy(shipped.with_extension("py"), self.path(&format!("{name}.py"))).unwrap();
        fs::copy(shipped.with_extension("yaml"), self.path("gate.yaml")).unwrap();
        fs::remove_file(self.path("ctrlrun.yaml")).unwrap();
        self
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
fn it_grades_and_explores_a_gate_file_with_no_policy_and_no_package() {
    let mut job = Job::new().with_gate("broken");
    job.program("python", "touch installed");
    let only = ("only", "G3/repeat,G5/explored/*");
    let code = job.run(&[("gate", "gate.yaml"), only, ("explore", "30"), ("seed", "3")]);
    assert_eq!(code, 1, "{}", job.log);
    let report: Value = job.read("verify-report.json").parse().unwrap();
    assert_eq!([&report["explored"]["histories"], &report["explored"]["seed"]], [30, 3]);
    let saved = report["explored"]["counterexamples"][0].as_str().unwrap();
    let uploaded = job.passed_to("actions/upload-artifact", "path");
    assert!(uploaded.lines().any(|path| Path::new(saved).starts_with(path)), "{saved}");
    assert!(job.path(saved).is_file() && !job.path("installed").exists());

    assert_eq!(job.run(&[("gate", "gate.yaml"), ("only", "G3/repeat")]), 0, "{}", job.log);
    assert!(!job.path(saved).exists());
}

#[test]
fn runs_in_a_matrix_or_with_a_label_have_names_of_their_own() {
    let names = |place: [&'static str; 3], with: &[(&str, &str)]| {
        let mut job = Job::new();
        job.runner.extend(
            ["github.job", "strategy.job-index", "strategy.job-total"].into_iter().zip(place),
        );
        assert_eq!(job.run(&[&[("install", ""), ("only", "G6/unlisted")], with].concat()), 0);
        let artifact = job.passed_to("actions/upload-artifact", "name");
        assert_eq!(artifact, job.output("artifact-name"));
        let report = job.read("verify-report.xml");
        let label = report.split_once("G6 unknown action refused").unwrap().1.split('"').next();
        [artifact, label.unwrap().to_owned()]
    };
    assert_eq!(names(["grade", "0", "1"], &[]), ["ctrlrun-verify", ""]);
    assert_eq!(names(["grade", "0", "2"], &[]), ["ctrlrun-verify-grade-0", " [grade-0]"]);
    assert_eq!(names(["grade", "1", "2"], &[("artifact-name", "mine")]), ["mine", " [grade-1]"]);
    assert_eq!(
        names(["grade", "1", "2"], &[("junit-label", "a/b\\c:*\nd=$HOME")]),
        ["ctrlrun-verify-a_b_c__ d=$HOME-grade-1", " [a/b\\c:* d=$HOME]"]
    );
}

#[test]
fn a_cached_binary_is_for_one_image_and_one_glibc() {
    let key = |image, glibc| {
        let mut job = Job::new();
        job.runner.push(("ImageOS", image));
        job.program("getconf", &format!("echo glibc {glibc}"));
        assert_eq!(job.run(&[("install", ""), ("binary", "true")]), 0, "{}", job.log);
        job.passed_to("actions/cache", "key")
    };
    let usual = key("ubuntu24", "2.39");
    assert_eq!(usual, key("ubuntu24", "2.39"));
    assert_ne!(usual, key("ubuntu22", "2.39"));
    assert_ne!(usual, key("ubuntu24", "2.36"));
}

#[test]
fn the_gitlab_recipe_grades_a_gate_file_and_labels_its_report() {
    let manual = fs::read_to_string(repository().join("docs/ci.md")).unwrap();
    let section = manual.split_once("## GitLab CI").unwrap().1;
    let recipe = section.split("```").find_map(|block| block.strip_prefix("yaml\n")).unwrap();
    let recipe = Source::new("recipe", recipe).value().unwrap();
    let job = Job::new().with_gate("mended");
    fs::create_dir_all(job.path(".tools/bin")).unwrap();
    symlink(env!("CARGO_BIN_EXE_ctrlrun"), job.path(".tools/bin/ctrlrun")).unwrap();

    let shared = &recipe[".ctrlrun"];
    let mut shell = Command::new("bash");
    let lines = shared["script"].as_array().unwrap().iter().map(|line| line.as_str().unwrap());
    shell.args(["-ec", &lines.collect::<Vec<_>>().join("\n")]).current_dir(&job.folder);
    for variables in [&shared["variables"], &recipe["gate"]["variables"]] {
        shell.envs(
            variables.as_object().unwrap().iter().map(|(name, it)| (name, it.as_str().unwrap())),
        );
    }
    let ran = shell.env("CI_JOB_NAME", "gate: [a, b]").env("EXPLORE", "2").output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    let report = job.read(shared["artifacts"]["reports"]["junit"].as_str().unwrap());
    assert!(report.contains("refused [gate: [a, b]]\"") && report.contains("explored.seed"));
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
