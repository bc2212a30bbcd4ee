name: express-idempotency
start: node app.js
env:
  PORT: "{port}"
  REDIS_URL: "{store}"
  PROVIDER_URL: "{remote}/refunds"
store: redis
call:
  post: /refunds
  headers: { Idempotency-Key: "{key}" }
  json: { id: "{key}", amount: "{amount}" }
