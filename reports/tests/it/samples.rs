//! Made-up reports.

use ctrlrun_reports::*;
use serde_json::json;

/// Markup, the end of a CDATA section, a terminal escape, NUL, and what invalid UTF-8 decodes to.
pub const HOSTILE: &str = "<img src=x>]]>\u{1b}[2J\0\u{fffd}\u{ffff}\u{202e}|```\n# [a](b)";

pub fn scenario(id: &str, status: Status) -> ScenarioResult {
    let mut result = ScenarioResult::new(id, "the claim holds", status);
    result.seconds = 0.25;
    result.reason = (status != Status::Pass).then(|| format!("why {id} did not pass"));
    result
}

/// All of the guarantees pass, but for G13.
pub fn passing() -> VerifyReport {
    let row = |id: GuaranteeId| {
        let status = if id == GuaranteeId::G13 { Status::NotApplicable } else { Status::Pass };
        let scenarios = ["first", "second"].map(|name| scenario(&format!("{id}/{name}"), status));
        GuaranteeRow { action: Some("refund".into()), ..GuaranteeRow::new(id, scenarios.into()) }
    };
    VerifyReport {
        started_at: "2030-01-02T03:04:05Z".parse().unwrap(),
        finished_at: "2030-01-02T03:04:07.5Z".parse().unwrap(),
        subject: Subject::ReferenceKernel,
        policy: PolicyInfo {
            path: "ctrlrun.yaml".into(),
            sha256: "0".repeat(64),
            schema: "ctrlrun.policy/v8".into(),
            mode: "enforce".into(),
            actions: 3,
        },
        authority: None,
        store: "sqlite".into(),
        partial: false,
        guarantees: GuaranteeId::ALL.map(row).into(),
        scripts: Vec::new(),
        problems: Vec::new(),
    }
}

/// [`passing`], with other statuses for G4's two scenarios.
pub fn with_g4(first: Status, second: Status) -> VerifyReport {
    let mut report = passing();
    report.guarantees[3].scenarios =
        vec![scenario("G4/first", first), scenario("G4/second", second)];
    report
}

/// G4 fails, and `name` stands wherever a policy, store or driver has a say.
pub fn failing(name: &str) -> VerifyReport {
    let step = |lane: &str, what: &str, outcome: &str| Step {
        lane: lane.into(),
        what: what.into(),
        outcome: outcome.into(),
    };
    let mut report = with_g4(Status::Pass, Status::Fail);
    report.subject = Subject::Deployment { name: name.into(), version: "1.0".into() };
    report.policy.path = format!("{name}.yaml");
    report.guarantees[0].action = Some(name.into());
    report.guarantees[0].arguments = Some("{\"amount\": 36893488147419103232}".parse().unwrap());
    report.scripts = vec![scenario(name, Status::Pass), scenario(name, Status::Pass)];
    let failed = &mut report.guarantees[3].scenarios[1];
    failed.reason = Some(format!("{name} ran twice"));
    failed.notes = vec![format!("{name} wrote no event")];
    failed.counterexample = Some(Counterexample {
        expected: format!("one call of {name}"),
        observed: format!("two calls of {name}, {}", "one after the other, ".repeat(6)),
        steps: vec![
            step("driver 1", &format!("call {name}"), "parked"),
            step("driver 2", &format!("call {name}"), "parked"),
            step("grader", "release both", ""),
            step(name, "is called twice", name),
        ],
        receipts: vec![json!({"seq": 1, "action": name, "result": "committed"})],
        events: vec![json!({"type": "EFFECT_RESERVED", "data": {"attempt": 1}})],
        effects: vec![json!({"effect_key": name, "state": "committed", "attempt": 1})],
        rerun: format!(
            "ctrlrun verify {} --driver 'python3 my driver.py' --only G4/second",
            "p".repeat(50)
        ),
    });
    report
}

/// Two transitions of three were reached, and `name` stands in each list.
pub fn exploration(name: &str) -> Exploration {
    let mut explored = Exploration::default();
    (explored.seed, explored.histories, explored.steps) = (7, 200, 4812);
    explored.reached = vec!["key: new -> running".into(), format!("taken {name}")];
    explored.never_reached = vec![format!("missed {name}")];
    explored.counterexamples = vec![format!("saved/{name}.yaml")];
    explored
}

pub fn erroring(stderr: &str) -> VerifyReport {
    let mut report = with_g4(Status::Pass, Status::Error);
    report.guarantees[3].scenarios[1].reason = Some(format!("the driver exited\n{stderr}"));
    report
}

/// G3 is violated, G11 holds, and nothing else is checkable.
pub fn audit(name: &str) -> AuditReport {
    let row = |id| AuditRow {
        id,
        checked: if matches!(id, GuaranteeId::G3 | GuaranteeId::G11) { 9 } else { 0 },
        violations: if id == GuaranteeId::G3 { 5 } else { 0 },
        lacks: "no receipt shows it".into(),
    };
    let rows = vec![format!("effect {name}")];
    let mut report = AuditReport::default();
    report.source.kind = "sqlite".into();
    report.source.location = name.into();
    report.source.rows.insert("receipts".into(), 9);
    report.head = Some(ChainHead { seq: 9, hash: format!("sha256:{}", "0".repeat(64)) });
    report.guarantees = GuaranteeId::ALL.map(row).into();
    report.findings.push(Finding {
        guarantee: GuaranteeId::G3,
        rule: "committed-twice".into(),
        sentence: format!("{name} was committed twice."),
        rows: rows.clone(),
    });
    report.notes.push(Note {
        kind: "ambiguous".into(),
        sentence: "1 is ambiguous.".into(),
        count: 1,
        rows,
    });
    report.limits.push("A consistent rewrite of every table.".into());
    report
}
