name: ContextForge
start: uvicorn contextforge_app:app --port {port}
env:
  PROVIDER_URL: "{remote}/refunds"
  DATABASE_URL: "sqlite:///{dir}/contextforge.db"
  SSRF_ALLOW_LOCALHOST: "true"
  MCP_REQUIRE_AUTH: "false"
  MCPGATEWAY_CATALOG_ENABLED: "false"
  OTEL_SDK_DISABLED: "true"
  # It does not start with its default secrets. These guard a scratch database on loopback.
  JWT_SECRET_KEY: Only-For-Grading-1-jwt-Zq7vXw2pLk9Rb4Tm
  AUTH_ENCRYPTION_SECRET: Only-For-Grading-2-enc-Hs5yNc8dJf3Vu6Ka
  BASIC_AUTH_PASSWORD: Only-For-Grading-3-Wp4xQe7z!
  PLATFORM_ADMIN_PASSWORD: Only-For-Grading-4-Mb9tUj2c!
  DEFAULT_USER_PASSWORD: Only-For-Grading-5-Yk6hDs8v!
store: none
mcp: /mcp/
call:
  tool: refund
  arguments: { id: "{key}", amount: "{amount}" }
  keyed: false
