name: Pydantic AI, mended
start: uvicorn pydantic_app:app --port {port}
env:
  MENDED: "1"
  DATABASE_URL: "{store}"
  PROVIDER_URL: "{remote}/refunds"
  OTEL_SDK_DISABLED: "true"
store: postgres
approval:
  ask: { post: /chats, json: { id: "{key}", amount: "{amount}" }, ticket: /call }
  approve: { post: "/calls/{ticket}/approve" }
  deny: { post: "/calls/{ticket}/deny" }
