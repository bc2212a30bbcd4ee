name: broken refunds
start: python3 broken.py
env:
  PORT: "{port}"
  DATABASE: "{store}"
  PROVIDER_URL: "{remote}/refunds"
store: sqlite
call:
  post: /refunds
  headers: { Idempotency-Key: "{key}" }
  json: { id: "{key}", amount: "{amount}" }
