name: Powertools
start: uvicorn powertools_app:app --port {port}
env:
  REDIS_URL: "{store}"
  PROVIDER_URL: "{remote}/refunds"
  LEASE_SECONDS: "{lease}"
  POWERTOOLS_TRACE_DISABLED: "true"
  AWS_EC2_METADATA_DISABLED: "true"
store: redis
call:
  post: /refunds
  json: { id: "{key}", amount: "{amount}" }
