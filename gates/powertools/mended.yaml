name: Powertools, mended
start: uvicorn powertools_app:app --port {port}
env:
  MENDED: "1"
  REDIS_URL: "{store}"
  PROVIDER_URL: "{remote}/refunds"
  LEASE_SECONDS: "3600"  # As long as the record itself, so a slow call never loses its claim.
  POWERTOOLS_TRACE_DISABLED: "true"
  AWS_EC2_METADATA_DISABLED: "true"
store: redis
call:
  post: /refunds
  json: { id: "{key}", amount: "{amount}" }
