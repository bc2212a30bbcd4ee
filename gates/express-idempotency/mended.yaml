name: express-idempotency, mended
start: node app.js
env:
  MENDED: "1"
  PORT: "{port}"
  REDIS_URL: "{store}"
  PROVIDER_URL: "{remote}/refunds"
store: redis
call:
  post: /refunds
  headers: { Idempotency-Key: "{key}" }
  json: { id: "{key}", amount: "{amount}" }
