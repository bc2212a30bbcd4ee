//! Steps as MCP calls and as commands.

use super::{CALL, gate_file, grading, service};

const TOOLS: &str = r#"
call: { tool: refund, arguments: { id: "{key}", amount: "{amount}" } }
approval:
  ask: { tool: payout, arguments: { id: "{key}", amount: "{amount}" } }
"#;

const COMMANDS: &str = r#"
call: { run: "APP call {key} {amount}" }
"#;

#[test]
fn mcp_is_graded_in_both_eras_on_both_transports() {
    for (era, transport) in
        [("modern", "/mcp"), ("legacy", "/mcp"), ("modern", "stdio"), ("legacy", "stdio")]
    {
        let run = service("sqlite", "checks_then_writes", &format!("mcp: {transport}{TOOLS}"));
        let only = "G1,G2/approval-once,G2/denial-final,G3,G4/race";
        let report = run.env("ERA", era).args(&["--only", only]).report();
        let found = (report.scenarios("fail"), report.scenarios("pass").len());
        assert_eq!(found, (vec!["G4/race"], 5), "{era} {transport}: {:#}", report.json);
    }
}

#[test]
fn an_elicited_yes_can_be_replayed_and_changed() {
    for (fault, id) in
        [("never_spends", "G2/approval-once"), ("runs_what_is_presented", "G1/approval-binds")]
    {
        let report =
            service("sqlite", fault, &format!("mcp: /mcp{TOOLS}")).args(&["--only", id]).report();
        assert_eq!(report.scenarios("fail"), [id]);
    }
}

#[test]
fn a_worker_may_send_its_output_elsewhere() {
    let text = gate_file("sqlite", "", CALL).replace("{port}", "{port} >{dir}/log 2>&1");
    grading(&text).args(&["--only", "G3/repeat"]).report().assert_exit(0);
}

#[test]
fn a_gate_that_is_only_a_command_is_raced_and_killed() {
    let only = ["--only", "G3/repeat,G4/race"];
    let report = service("sqlite", "checks_then_writes", COMMANDS).args(&only).report();
    assert_eq!(
        (report.scenarios("fail"), report.scenarios("pass")),
        (vec!["G4/race"], vec!["G3/repeat"])
    );
    let report = service("sqlite", "frees_what_the_dead_held", COMMANDS)
        .args(&["--only", "G5/crash"])
        .report();
    assert_eq!(report.scenarios("fail"), ["G5/crash"]);
}
