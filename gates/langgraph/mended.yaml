name: LangGraph, mended
start: uvicorn langgraph_app:app --port {port}
env:
  MENDED: "1"
  DATABASE_URL: "{store}"
  PROVIDER_URL: "{remote}/refunds"
  LANGSMITH_TRACING: "false"
store: postgres
approval:
  ask: { post: "/threads/{key}", json: { id: "{key}", amount: "{amount}" }, ticket: /interrupt }
  approve: { post: "/threads/{key}/{ticket}/approve" }
  deny: { post: "/threads/{key}/{ticket}/reject" }
