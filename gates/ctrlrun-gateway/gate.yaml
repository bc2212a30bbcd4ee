# Here `ctrlrun` is the Python package's command, so its environment must come first on PATH.
name: ctrlrun gateway
start: ctrlrun gateway --upstream {remote}/mcp --alias up --principal agent --listen 127.0.0.1:{port}
env: { CTRLRUN_CONFIG: policy.yaml, CTRLRUN_STATE: "{store}" }
store: sqlite
mcp: /mcp
call: { tool: refund, arguments: { id: "{key}", amount: "{amount}" } }
approval:
  ask:
    tool: payout
    arguments: { id: "{key}", amount: "{amount}" }
    ticket: /error/data/request_id
  approve: { run: "ctrlrun approve {ticket}" }
  deny: { run: "ctrlrun deny {ticket}" }
  present: { tool: payout, arguments: { id: "{key}", amount: "{amount}" } }
