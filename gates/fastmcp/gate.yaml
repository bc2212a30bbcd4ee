name: FastMCP elicitation
start: python fastmcp_app.py
env:
  PORT: "{port}"
  PROVIDER_URL: "{remote}/refunds"
  STATE_KEY: only-for-grading-never-for-production
  FASTMCP_CHECK_FOR_UPDATES: "off"
  FASTMCP_TELEMETRY_MODE: "off"
store: none
mcp: /mcp
approval:
  ask: { tool: refund, arguments: { id: "{key}", amount: "{amount}" } }
  approve: { elicit: accept, content: {} }
  deny: { elicit: decline }
