name: DBOS, mended
start: uvicorn dbos_app:app --port {port}
env:
  MENDED: "1"
  DATABASE_URL: "{store}"
  PROVIDER_URL: "{remote}/refunds"
  EXECUTOR_ID: "worker-{worker}"
  OTEL_SDK_DISABLED: "true"
store: postgres
call:
  post: /refunds
  headers: { Idempotency-Key: "{key}" }
  json: { id: "{key}", amount: "{amount}" }
remote: { dedupes: Idempotency-Key }
