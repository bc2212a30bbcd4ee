name: asgi-idempotency-header
start: uvicorn asgi_app:app --port {port}
env:
  REDIS_URL: "{store}"
  PROVIDER_URL: "{remote}/refunds"
store: redis
call:
  post: /refunds
  headers: { Idempotency-Key: "{key}" }
  json: { id: "{key}", amount: "{amount}" }
