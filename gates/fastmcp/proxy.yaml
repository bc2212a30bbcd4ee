name: FastMCP proxy
start: python fastmcp_proxy.py
env:
  PORT: "{port}"
  UPSTREAM_URL: "{remote}/mcp"
  FASTMCP_CHECK_FOR_UPDATES: "off"
  FASTMCP_TELEMETRY_MODE: "off"
store: none
mcp: /mcp
call:
  tool: refund
  arguments: { id: "{key}", amount: "{amount}" }
  keyed: false
