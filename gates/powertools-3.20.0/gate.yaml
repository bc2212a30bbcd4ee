name: Powertools 3.20.0, no Lambda context
start: uvicorn powertools_app:app --app-dir ../powertools --port {port}
env:
  REDIS_URL: "{store}"
  PROVIDER_URL: "{remote}/refunds"
  POWERTOOLS_TRACE_DISABLED: "true"
  AWS_EC2_METADATA_DISABLED: "true"
store: redis
call:
  post: /refunds
  json: { id: "{key}", amount: "{amount}" }
