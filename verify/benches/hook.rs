//! How long `ctrlrun turn hook` takes, as a ratio to `ctrlrun --version`.

use std::error::Error;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use ctrlrun_kernel::turn::{Answer, TurnGate};

const TURNS: u64 = 100;
const ROUNDS: usize = 500;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let gate = TurnGate::new(&folder, "bench")?;
    for turn in 1..=TURNS {
        assert_eq!(gate.allow(TURNS)?, Answer::Granted { turn });
    }
    let dir = folder.path().to_string_lossy();
    let commands = [&["--version"][..], &["turn", "hook", "--run", "bench", "--dir", &dir]];

    // The two take turns, so that a change in the machine's load falls on both.
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (arguments, times) in commands.iter().zip(&mut times) {
            times.push(time(arguments)?);
        }
    }
    let [version, hook] = times.map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
    let ratio = hook.div_duration_f64(version);
    println!(
        "median of {ROUNDS}: --version {version:.2?}, hook on {TURNS} turns {hook:.2?}, ratio {ratio:.2}"
    );
    Ok(())
}

fn time(arguments: &[&str]) -> Result<Duration, Box<dyn Error>> {
    let (input, mut writer) = std::io::pipe()?;
    writer.write_all(
        br#"{"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {}}"#,
    )?;
    drop(writer);
    let mut command = Command::new(env!("CARGO_BIN_EXE_ctrlrun"));
    command.args(arguments).stdin(input).stdout(Stdio::null());
    let started = Instant::now();
    assert!(command.status()?.success());
    Ok(started.elapsed())
}
