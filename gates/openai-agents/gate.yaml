name: OpenAI Agents SDK
start: uvicorn openai_app:app --port {port}
env:
  DATABASE_URL: "{store}"
  PROVIDER_URL: "{remote}/refunds"
  OPENAI_AGENTS_DISABLE_TRACING: "1"
store: postgres
approval:
  ask: { post: /runs, json: { id: "{key}", amount: "{amount}" }, ticket: /run }
  approve: { post: "/runs/{ticket}/approve" }
  deny: { post: "/runs/{ticket}/reject" }
