//! `ctrlrun turn`, as separate processes.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

struct Turns {
    root: TempDir,
    run: String,
}

impl Turns {
    fn of(run: &str) -> Self {
        Self { root: tempfile::tempdir().unwrap(), run: run.to_owned() }
    }

    fn dir(&self) -> PathBuf {
        self.root.path().join("all turns")
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ctrlrun"));
        command.args(["turn", verb, "--run", &self.run, "--dir"]).arg(self.dir());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn allow(&self, budget: u64) -> i32 {
        code(&self.command("allow").arg(format!("--budget={budget}")).output().unwrap())
    }

    /// Why the hook blocks, if it does.
    fn block(&self) -> Option<String> {
        let output = self.command("hook").output().unwrap();
        assert!(output.stdout.is_empty(), "printing `allow` would skip the user's own prompt");
        let why = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(code(&output), if why.is_empty() { 0 } else { 2 });
        Some(why).filter(|why| !why.is_empty())
    }

    fn status(&self) -> Value {
        serde_json::from_slice(&self.command("status").arg("--json").output().unwrap().stdout)
            .unwrap()
    }

    fn ledger(&self) -> PathBuf {
        self.status()["ledger"].as_str().unwrap().into()
    }

    fn append(&self, text: &str) {
        fs::File::options()
            .append(true)
            .open(self.ledger())
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
    }
}

fn code(output: &Output) -> i32 {
    output.status.code().unwrap()
}

#[test]
fn exactly_the_budget_is_granted_among_32_racing_processes() {
    for budget in [0, 1, 5] {
        let turns = Turns::of("race");
        // Each racer waits for a line, so that all of them are running before any asks.
        let racer = |_| {
            let allow = turns.command("allow");
            Command::new("sh")
                .args(["-c", r#"read -r _; exec "$@""#, "sh"])
                .arg(allow.get_program())
                .args(allow.get_args())
                .arg(format!("--budget={budget}"))
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .spawn()
                .unwrap()
        };
        let mut racers: Vec<_> = (0..32).map(racer).collect();
        racers.iter_mut().for_each(|racer| drop(racer.stdin.take()));
        let mut codes: Vec<_> =
            racers.iter_mut().map(|r| r.wait().unwrap().code().unwrap()).collect();
        codes.sort();
        assert_eq!(codes, [vec![0; budget], vec![1; 32 - budget]].concat());
        assert_eq!(turns.status()["granted"], budget, "a tombstone is not a turn");
        let lines = fs::read_to_string(turns.ledger()).unwrap().lines().count();
        assert_eq!(lines, budget + 1, "a hammered gate writes one tombstone");
    }
}

#[test]
fn the_hook_allows_the_last_turn_and_blocks_after_a_refusal() {
    let turns = Turns::of("loop");
    assert_eq!(turns.block(), None);
    assert!(!turns.dir().exists(), "the hook writes nothing");
    for _ in 0..3 {
        assert_eq!(turns.allow(3), 0);
        // A hook that blocked at `granted >= budget` would fail here on the third turn.
        assert_eq!(turns.block(), None);
    }
    assert_eq!(turns.allow(3), 1);
    // One that blocked only at `granted > budget` would fail here.
    assert!(turns.block().unwrap().contains("already refused this run (3 of 3"));
}

#[test]
fn the_hook_blocks_on_more_grants_than_the_budget() {
    let turns = Turns::of("breach");
    assert_eq!(turns.allow(1), 0);
    turns.append(&fs::read_to_string(turns.ledger()).unwrap());
    assert!(turns.block().unwrap().contains("more turns than the budget"));
    assert_eq!(turns.allow(1), 1);
}

#[test]
fn a_torn_line_is_cut_off_and_a_corrupt_one_closes_both() {
    let turns = Turns::of("torn");
    assert_eq!(turns.allow(5), 0);
    turns.append(r#"{"run":"torn","budget":5,"exhausted":tr"#);
    assert_eq!((turns.block(), turns.allow(5)), (None, 0));
    assert_eq!(turns.status()["granted"], 2);
    turns.append("{}\n");
    assert!(turns.block().unwrap().contains("ledger.jsonl:3: "));
    assert_eq!(turns.allow(5), 2);
}

#[test]
fn a_lost_grant_stays_spent() {
    let turns = Turns::of("crash");
    assert_eq!(turns.allow(2), 0);
    fs::remove_file(turns.ledger()).unwrap();
    assert_eq!([turns.allow(2), turns.allow(2)], [0, 1]);
    assert_eq!(turns.status()["granted"], 1);
    assert!(turns.block().is_some());
}

#[test]
fn a_ledger_that_cannot_be_written_grants_nothing() {
    for (budget, expected) in [(1, 1), (2, 2)] {
        let turns = Turns::of("full");
        assert_eq!(turns.allow(budget), 0);
        // A file size limit binds root too, which permissions do not.
        let allow = turns.command("allow");
        let output = Command::new("sh")
            .args(["-c", r#"trap '' XFSZ; ulimit -f 0; exec "$@""#, "sh"])
            .arg(allow.get_program())
            .args(allow.get_args())
            .arg(format!("--budget={budget}"))
            .output()
            .unwrap();
        assert_eq!(code(&output), expected);
        assert!(String::from_utf8_lossy(&output.stderr).contains("ledger.jsonl"));
        assert_eq!(turns.status()["granted"], 1);
    }
}

#[test]
fn the_first_budget_stands() {
    let turns = Turns::of("greedy");
    assert_eq!([turns.allow(1), turns.allow(9), turns.allow(1), turns.allow(9)], [0, 2, 1, 2]);
}

#[test]
fn any_run_id_has_its_own_turns_inside_the_folder() {
    let mut turns = Turns::of("");
    let long = "é".repeat(500);
    let runs =
        ["../x", "..", ".", "a/b", "a%2fb", "x", "X", "\u{1b}\n", &long, &format!("{long}.")];
    for run in runs {
        turns.run = run.to_owned();
        assert_eq!([turns.allow(1), turns.allow(1)], [0, 1], "{run}");
    }
    assert_eq!(fs::read_dir(turns.dir()).unwrap().count(), runs.len());
    assert_eq!(fs::read_dir(turns.root.path()).unwrap().count(), 1);
}

#[test]
fn the_hook_is_silent_outside_a_run_and_blocks_on_every_error() {
    let turns = Turns::of("");
    assert_eq!((turns.block(), turns.allow(1)), (None, 2));
    assert!(Turns::of(&"x".repeat(2000)).block().is_some());

    let turns = Turns::of("broken");
    fs::write(turns.dir(), "not a folder").unwrap();
    assert!(turns.block().is_some());
    for arguments in [&["--run", "no-folder"][..], &["--unknown"]] {
        let mut hook = Command::new(env!("CARGO_BIN_EXE_ctrlrun"));
        assert_eq!(
            code(&hook.env_clear().args(["turn", "hook"]).args(arguments).output().unwrap()),
            2
        );
    }
}

#[test]
fn the_hook_blocks_rather_than_outwait_its_caller() {
    let turns = Turns::of("stuck");
    assert_eq!(turns.allow(2), 0);
    let writer = fs::File::open(turns.ledger()).unwrap();
    writer.lock().unwrap();
    assert!(turns.block().unwrap().contains("in time"));
}

#[test]
fn the_hook_believes_nothing_in_its_input_and_does_not_wait_for_its_end() {
    let turns = Turns::of("real");
    assert_eq!(turns.allow(0), 1);
    let mut hook = turns.command("hook").stdin(Stdio::piped()).spawn().unwrap();
    let mut input = hook.stdin.take().unwrap();
    // The hook may already have answered.
    let _ = input.write_all(br#"{"tool_input": {"run": "other", "budget": 9}}"#);
    assert_eq!(hook.wait().unwrap().code(), Some(2));
}

#[test]
fn a_ledger_of_version_0_1_is_still_read_and_extended() {
    let turns = Turns::of("Nightly/42");
    let ledger = turns.dir().join("%4eightly%2f42/ledger.jsonl");
    fs::create_dir_all(ledger.parent().unwrap()).unwrap();
    let kept = fs::read_to_string(ctrlrun_testbed::fixture("compat/0.1/turns.jsonl")).unwrap();
    fs::write(&ledger, &kept).unwrap();
    assert!(turns.block().unwrap().contains("(2 of 2"));
    fs::write(&ledger, kept.split_inclusive('\n').next().unwrap()).unwrap();
    assert_eq!([turns.allow(2), turns.allow(2)], [0, 1]);
}

#[test]
fn require_dir_blocks_until_the_folder_exists() {
    let turns = Turns::of("nightly");
    let hook = || turns.command("hook").arg("--require-dir").output().unwrap();
    assert_eq!((code(&hook()), turns.block()), (2, None));
    assert!(String::from_utf8_lossy(&hook().stderr).contains("there is no folder"));
    fs::create_dir(turns.dir()).unwrap();
    assert_eq!(code(&hook()), 0);
}
