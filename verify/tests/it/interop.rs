//! This kernel and the Python package on one live store.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use ctrlrun_kernel::{Gate, Policy, store};
use ctrlrun_testbed::{fixture, peer_command, peer_python};
use serde_json::Value;

use crate::project::{POLICY, Project, call, ours, request, text, with};

/// Makes the SQLite test serve as one of our agents, so that each racer is a process.
const AGENT_STORE: &str = "CTRLRUN_TEST_AGENT_STORE";

/// A process that makes calls.
struct Agent {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Agent {
    fn python(project: &Project) -> Self {
        let mut python = Command::new(peer_python());
        Self::start(
            python
                .arg(fixture("writers/shared_store.py"))
                .arg(project.path("ctrlrun.yaml"))
                .arg(project.store_url()),
        )
    }

    fn rust(project: &Project) -> Self {
        let mut this = Command::new(std::env::current_exe().unwrap());
        this.args(["interop::on_sqlite", "--exact", "--include-ignored", "--nocapture"]);
        Self::start(this.env(AGENT_STORE, project.store_url()))
    }

    fn start(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut agent = Self { replies: BufReader::new(process.stdout.take().unwrap()), process };
        assert_eq!(agent.reply()["outcome"], "ready");
        agent
    }

    fn send(&mut self, request: &Value) {
        self.process.stdin.as_ref().unwrap().write_all(format!("{request}\n").as_bytes()).unwrap();
    }

    fn reply(&mut self) -> Value {
        let mut lines = (&mut self.replies).lines().map(Result::unwrap);
        lines.find(|line| line.starts_with('{')).expect("the agent is alive").parse().unwrap()
    }

    fn call(&mut self, request: &Value) -> Value {
        self.send(request);
        self.reply()
    }

    #[track_caller]
    fn gets(&mut self, request: &Value, outcome: &str) {
        assert_eq!(self.call(request)["outcome"], outcome);
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.process.wait();
    }
}

fn serve(url: &str) {
    let gate = Gate::new(Policy::from_yaml(POLICY).unwrap(), store::open(url).unwrap()).unwrap();
    println!("\n{{\"outcome\": \"ready\"}}");
    for line in std::io::stdin().lines() {
        println!("{}", call(&gate, &line.unwrap().parse().unwrap()));
    }
}

/// `first` starts each story and `second` finishes it. The operator uses `second`'s own command.
fn hand_over(project: &Project, first: &mut Agent, second: &mut Agent, command: &Path, id: &str) {
    let operate = |words: String| project.ok_with(command, &words);

    let refund = request("bøt", "refund", id);
    let asked = first.call(&refund);
    let refund = with(refund, "approval", asked["request"].clone());
    second.gets(&refund, "pending");
    operate(format!("approve {}", text(&asked["request"])));
    first.gets(&refund, "done");
    second.gets(&refund, "consumed");

    let pay = request("bøt", "pay", id);
    first.gets(&with(pay.clone(), "lose_reply", true), "lost");
    second.gets(&pay, "ambiguous");
    operate(format!("resolve pay:{id} --failed"));
    second.gets(&with(pay.clone(), "lose_reply", true), "lost");
    operate(format!("resolve pay:{id} --committed"));
    first.gets(&pay, "committed");

    let worker = format!("worker-{id}");
    project.write_grant(&worker, 200);
    let made: Value = operate("delegate --parent capped --file grant.yaml --as lead --json".into())
        .parse()
        .unwrap();
    let spend = |n: u32| request(&worker, "pay", &format!("{id}{n}"));
    first.gets(&spend(1), "done");
    second.gets(&spend(2), "done");
    first.gets(&spend(3), "budget_exhausted");
    second.gets(&spend(3), "budget_exhausted");
    operate(format!("revoke {}", text(&made["delegation_id"])));
    first.gets(&spend(3), "authority_revoked");
    second.gets(&spend(3), "authority_revoked");
}

/// Every agent calls at once. One runs, and each other is refused for one of these reasons.
#[track_caller]
fn race(agents: &mut [Agent], request: impl Fn(usize) -> Value, refusals: &[&str]) {
    // A different agent is first off the mark each time.
    agents.rotate_left(1);
    agents.iter_mut().enumerate().for_each(|(n, agent)| agent.send(&request(n)));
    let replies: Vec<_> = agents.iter_mut().map(Agent::reply).collect();
    let (winners, losers): (Vec<_>, Vec<_>) =
        replies.iter().partition(|reply| reply["ran"] == true);
    assert!(winners.len() == 1 && winners[0]["outcome"] == "done", "{replies:?}");
    assert!(losers.iter().all(|reply| refusals.contains(&text(&reply["outcome"]))), "{replies:?}");
}

fn share(project: &Project, mut agents: [Agent; 4], rust_is_first: bool) {
    let [a, b, ..] = &mut agents;
    let (rust, python) = if rust_is_first { (a, b) } else { (b, a) };
    hand_over(project, python, rust, ours(), "é");
    hand_over(project, rust, python, &peer_command(), "ü");

    for round in 0..5 {
        let id = format!("racé{round}");
        race(&mut agents, |_| request("bøt", "pay", &id), &["committed", "in_progress"]);

        let refund = request("bøt", "refund", &id);
        let approval = agents[0].call(&refund)["request"].take();
        project.ok(&format!("approve {}", text(&approval)));
        let refund = with(refund, "approval", approval);
        race(&mut agents, |_| refund.clone(), &["consumed", "committed", "in_progress"]);

        project.write_grant(&id, 100);
        project.ok("delegate --parent capped --file grant.yaml --as lead");
        race(&mut agents, |n| request(&id, "pay", &format!("{id}/{n}")), &["budget_exhausted"]);
    }

    let chain = project.json("receipts --verify-chain").remove(0);
    assert_eq!(theirs(project, "receipts --verify-chain"), [chain]);
    assert_eq!(theirs(project, "receipts"), project.json("receipts"));
    let evidence = project.url.clone().unwrap_or(".ctrlrun/state.db".into());
    project
        .ok(&format!("audit {evidence} --policy ctrlrun.yaml --require G1,G2,G3,G4,G5,G9,G11,G22"));
}

/// What the Python package's command prints with `--json`.
fn theirs(project: &Project, words: &str) -> Vec<Value> {
    let printed = project.ok_with(&peer_command(), &format!("{words} --json"));
    serde_json::Deserializer::from_str(&printed).into_iter().map(Result::unwrap).collect()
}

#[test]
#[ignore = "needs the Python package in CTRLRUN_PEER_PYTHON"]
fn on_sqlite() {
    if let Ok(url) = std::env::var(AGENT_STORE) {
        return serve(&url);
    }
    // We create this store, and the Python package creates the other.
    let project = Project::new();
    share(
        &project,
        [Agent::rust, Agent::python, Agent::rust, Agent::python].map(|start| start(&project)),
        true,
    );
}

#[test]
#[ignore = "needs the Python package in CTRLRUN_PEER_PYTHON"]
fn on_postgres() {
    let Some(postgres) = ctrlrun_testbed::postgres() else { return };
    let mut project = Project::new();
    project.url = Some(postgres.store_url(&postgres.create_schema()));
    share(
        &project,
        [Agent::python, Agent::rust, Agent::python, Agent::rust].map(|start| start(&project)),
        false,
    );
}

#[test]
#[ignore = "needs the Python package in CTRLRUN_PEER_PYTHON"]
fn both_commands_inspect_a_store_alike() {
    let project = Project::of("stores/honest-rich.db.gz", "stores/shop-v8.yaml");
    let receipts = project.json("receipts");
    let first = |key: &str, wanted: fn(&str) -> bool| {
        receipts.iter().find(|receipt| receipt[key].as_str().is_some_and(wanted)).unwrap()
    };
    for words in [
        format!("inspect {}", text(&first("approval_id", |_| true)["action_id"])),
        format!("inspect {}", text(&first("result", |result| result == "ambiguous")["action_id"])),
        format!(
            "inspect --hop {}",
            text(&first("authority_grant_id", |id| id.starts_with("dlg_"))["authority_grant_id"])
        ),
        "receipts --control FIN-1 --last 3".to_owned(),
    ] {
        assert_eq!(project.json(&words), theirs(&project, &words), "{words}");
    }
}
