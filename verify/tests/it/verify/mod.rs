//! `ctrlrun verify`: what it passes, what it catches, and how it ends.

mod catalogue;
mod command;
mod drivers;
mod ending;
mod exploring;
mod false_verdicts;
mod faulty_stores;
mod gate_files;
mod manual;
mod one_process;
mod own_schemas;
mod postgres;
mod python;
mod release;
mod safety;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use ctrlrun_testbed::{Postgres, fixture, peer_python};
use serde_json::Value;
use tempfile::TempDir;

/// Its transport adopts no socket, and it has one way to answer, so these could never fail it.
const NOT_IN_OUR_KERNEL: [&str; 2] = ["G12/foreign-socket", "G17/console"];
fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// A run in a folder of its own, which is also where its scratch files go.
struct Verify {
    command: Command,
    folder: TempDir,
}

fn verify(arguments: &[&str]) -> Verify {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("scratch")).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_ctrlrun"));
    command.arg("verify").args(arguments).current_dir(&folder).env_remove("CTRLRUN_CONFIG");
    command.env("TMPDIR", folder.path().join("scratch"));
    Verify { command, folder }
}

impl Verify {
    fn arg(mut self, argument: impl AsRef<std::ffi::OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    fn args(mut self, arguments: &[&str]) -> Self {
        self.command.args(arguments);
        self
    }

    /// As the last words of another command.
    fn under(mut self, words: &[&str]) -> Self {
        let mut outer = Command::new(words[0]);
        outer.args(&words[1..]).arg(self.command.get_program()).args(self.command.get_args());
        outer.current_dir(&self.folder).env("TMPDIR", self.folder.path().join("scratch"));
        self.command = outer;
        self
    }

    /// A named pipe, `pipe`, on which a driver can say how far the run has got.
    fn pipe(&self) -> std::fs::File {
        let path = self.folder.path().join("pipe");
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        std::fs::OpenOptions::new().read(true).write(true).open(path).unwrap()
    }

    fn env(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    fn file(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.folder.path().join(name), text).unwrap();
        self
    }

    fn assert_no_scratch(&self) {
        let left: Vec<_> = std::fs::read_dir(self.folder.path().join("scratch")).unwrap().collect();
        assert!(left.is_empty(), "left behind: {left:?}");
    }

    fn output(&mut self) -> Output {
        let output = self.command.output().unwrap();
        self.assert_no_scratch();
        output
    }

    /// The message of a run that has to be refused.
    fn refusal(mut self) -> String {
        let output = self.output();
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(2), "{message}");
        message
    }

    fn report(&mut self) -> Report {
        self.command.arg("--json");
        let output = self.output();
        let json = serde_json::from_slice(&output.stdout);
        let json = json.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
        Report { code: output.status.code().unwrap(), json }
    }
}

struct Report {
    code: i32,
    json: Value,
}

impl Report {
    fn guarantees(&self, status: &str) -> Vec<&str> {
        ids(self.json["guarantees"].as_array().unwrap().iter(), status)
    }

    fn all_scenarios(&self) -> impl Iterator<Item = &Value> {
        let rows = self.json["guarantees"].as_array().unwrap().iter();
        rows.flat_map(|row| row["scenarios"].as_array().unwrap())
    }

    fn scenarios(&self, status: &str) -> Vec<&str> {
        ids(self.all_scenarios(), status)
    }

    fn scenario(&self, id: &str) -> &Value {
        self.all_scenarios().find(|scenario| scenario["id"] == id).unwrap()
    }

    #[track_caller]
    fn assert_exit(&self, code: i32) {
        let troubled = |it: &&Value| it["status"] == "fail" || it["status"] == "error";
        let troubled: Vec<_> = self.all_scenarios().filter(troubled).take(3).collect();
        assert_eq!(self.code, code, "{troubled:#?}\n{}", self.json["problems"]);
    }

    /// Why this scenario did not fail in its attack, if it did not.
    fn escaped(&self, id: &str) -> Option<String> {
        let scenario = self.scenario(id);
        let caught = scenario["status"] == "fail" && scenario["reason"] != "control failed";
        (!caught).then(|| format!("{id}: {} ({})", scenario["status"], scenario["reason"]))
    }
}

fn ids<'a>(rows: impl Iterator<Item = &'a Value>, status: &str) -> Vec<&'a str> {
    rows.filter(|row| row["status"] == status).map(|row| row["id"].as_str().unwrap()).collect()
}

/// The command of the example that puts one fault into our kernel.
fn faulty(fault: &str) -> String {
    let built = Path::new(env!("CARGO_BIN_EXE_ctrlrun")).with_file_name("examples/faulty_driver");
    assert!(built.exists(), "build it with `cargo build --examples`");
    format!("'{}' {fault}", built.display())
}

/// The command of a program in `fixtures/gates`.
fn gate(file: &str, arguments: &str) -> String {
    format!("'{}' '{}' {arguments}", peer_python().display(), fixture("gates").join(file).display())
}

fn table(design: &str) -> String {
    gate("table.py", design)
}

/// Our kernel, inside a wrapper that changes one thing.
fn wrapped(change: &str) -> String {
    gate("wrapper.py", &format!("{change} '{}' driver", env!("CARGO_BIN_EXE_ctrlrun")))
}

/// Shakes hands and opens a store properly, and then does `rest` instead of answering a call.
fn until_first_call(rest: &str) -> String {
    let hello = r#""protocol":1,"name":"sh","version":"1","capabilities":["sqlite","effects"]"#;
    format!(
        r#"while read -r line; do id=${{line#*:}}; id=${{id%%,*}}; case $line in
             *'"op":"call"'*) echo 'last words' >&2; {rest} ;;
             *) echo '{{"id":'$id',"ok":{{{hello}}}}}' ;;
           esac; done"#
    )
}

fn assert_no_schema(server: &Postgres) {
    let left = server.sql(r"SELECT nspname FROM pg_namespace WHERE nspname LIKE 'ctrlrun\_%'");
    assert_eq!(left.trim(), "");
}

/// Whether `new` says all that `old` does.
fn keeps(new: &Value, old: &Value) -> bool {
    match old {
        Value::Object(fields) => {
            fields.iter().all(|(name, old)| new.get(name).is_some_and(|new| keeps(new, old)))
        }
        other => new == other,
    }
}
