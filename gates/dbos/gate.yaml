name: DBOS
start: uvicorn dbos_app:app --port {port}
env:
  DATABASE_URL: "{store}"
  PROVIDER_URL: "{remote}/refunds"
  EXECUTOR_ID: "worker-{worker}"
  OTEL_SDK_DISABLED: "true"
store: postgres
call:
  post: /refunds
  headers: { Idempotency-Key: "{key}" }
  json: { id: "{key}", amount: "{amount}" }
