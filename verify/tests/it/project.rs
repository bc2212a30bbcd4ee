//! A folder with a policy and a store, as an operator has it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use ctrlrun_kernel::{Call, Error, Gate, GateBuilder, Policy, Principal, store};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const POLICY: &str = "
schema: ctrlrun.policy/v8
controls:
  FIN-1: {title: A second look, approver_role: finance}
actions:
  pay: {decision: allow, effect: 'pay:{id}'}
  refund: {decision: approve, effect: 'refund:{id}'}
  wire: {decision: approve, effect: 'wire:{id}', controls: [FIN-1], approvals_required: 2}
  ctrlrun.policy.change: {decision: approve}
authority:
  grants:
    - {id: all, subject: {agent: bøt}, actions: ['**']}
    - id: capped
      subject: {agent: lead}
      actions: [pay]
      delegable: true
      expires_at: '2999-01-01T00:00:00Z'
      budgets: [{metric: cents, limit: 1000, window: P1D}]
";

pub struct Project {
    folder: TempDir,
    /// Set as `CTRLRUN_STORE_URL`; without it, commands look beside the policy.
    pub url: Option<String>,
}

impl Project {
    pub fn empty() -> Self {
        Self { folder: tempfile::Builder::new().prefix("a project ").tempdir().unwrap(), url: None }
    }

    pub fn new() -> Self {
        let project = Self::empty();
        project.write("ctrlrun.yaml", POLICY);
        project
    }

    /// A project whose store is a copy of a packed fixture.
    pub fn of(store: &str, policy: &str) -> Self {
        let mut project = Self::empty();
        project.write("ctrlrun.yaml", fs::read(ctrlrun_testbed::fixture(policy)).unwrap());
        project.url = Some(format!(
            "sqlite://{}",
            ctrlrun_testbed::unpack(store, project.folder.path()).display()
        ));
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn store_url(&self) -> String {
        self.url
            .clone()
            .unwrap_or_else(|| format!("sqlite://{}", self.path(".ctrlrun/state.db").display()))
    }

    pub fn builder(&self) -> GateBuilder {
        let policy = Policy::from_path(self.path("ctrlrun.yaml")).unwrap();
        Gate::builder(policy, store::open(&self.store_url()).unwrap()).environment("production")
    }

    pub fn gate(&self) -> Gate {
        self.builder().build().unwrap()
    }

    /// `program` is our `ctrlrun` or the Python package's. The words are split at spaces.
    pub fn command(&self, program: &Path, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words.split(' ')).current_dir(&self.folder).env_clear().env("PYTHONUTF8", "1");
        command.envs(self.url.iter().map(|url| ("CTRLRUN_STORE_URL", url)));
        command
    }

    pub fn run(&self, words: &str) -> Output {
        self.command(ours(), words).output().unwrap()
    }

    /// The stdout of a command that must succeed.
    pub fn ok_with(&self, program: &Path, words: &str) -> String {
        let output = self.command(program, words).output().unwrap();
        assert!(
            output.status.success(),
            "{program:?} {words}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn ok(&self, words: &str) -> String {
        self.ok_with(ours(), words)
    }

    /// The objects that a command prints with `--json`.
    pub fn json(&self, words: &str) -> Vec<Value> {
        self.ok(&format!("{words} --json")).lines().map(|line| line.parse().unwrap()).collect()
    }

    #[track_caller]
    pub fn fails(&self, words: &str, code: i32, saying: &str) {
        let output = self.run(words);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(code) && said.contains(saying),
            "{words}: {}: {said}",
            output.status
        );
    }

    /// Writes `grant.yaml`: a child of `capped` for `agent`, who may spend `cents`.
    pub fn write_grant(&self, agent: &str, cents: u32) {
        let grant = json!({
            "subject": {"agent": agent},
            "actions": ["pay"],
            "delegable": true,
            "expires_at": "2999-01-01T00:00:00Z",
            "budgets": [{"metric": "cents", "limit": cents, "window": "P1D"}],
        });
        self.write("grant.yaml", grant.to_string());
    }
}

pub fn ours() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_ctrlrun"))
}

/// A call's arguments hold text that is not ASCII and an integer past 64 bits.
pub fn request(agent: &str, action: &str, id: &str) -> Value {
    let arguments = json!({"id": id, "cents": 100, "to": "Zoë 返金 🎉", "ref": 1u128 << 70});
    json!({"agent": agent, "action": action, "arguments": arguments})
}

pub fn with(mut request: Value, key: &str, value: impl Into<Value>) -> Value {
    request[key] = value.into();
    request
}

/// Makes a call, and replies as `fixtures/writers/shared_store.py` does.
pub fn call(gate: &Gate, request: &Value) -> Value {
    let text = |key| request[key].as_str();
    let mut call = Call::new(text("action").unwrap(), request["arguments"].clone())
        .principal(Principal::new(text("agent").unwrap()));
    if let Some(id) = text("approval") {
        call = call.approval(id);
    }
    let mut ran = false;
    let result = gate.call_blocking(call, |_| {
        ran = true;
        if request["lose_reply"] == true { Err("the reply was lost".into()) } else { Ok("done") }
    });
    let reply = match result {
        Ok(_) => json!({"outcome": "done"}),
        Err(Error::ApprovalRequired { id, .. }) => json!({"outcome": "asked", "request": id}),
        Err(Error::Ambiguous(_)) => json!({"outcome": "lost"}),
        Err(error) => {
            json!({"outcome": error.reason().map_or(error.to_string(), |why| why.to_string())})
        }
    };
    with(reply, "ran", ran)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}
