# yaml-language-server: $schema=gate.schema.json
#
# Describes a service that stands in front of an action. `ctrlrun verify --gate gate.yaml` starts two
# workers of it, calls them as a client, and stands behind them as the remote: the outside system,
# such as a payment provider, where the action takes effect.
name: my-gate

# Starts one worker, with /bin/sh, in this file's folder. It has to listen on {port}.
start: uvicorn app:app --port {port}
env:
  PROVIDER_URL: "{remote}" # send the action there, with the call's key and amount in it
  DATABASE_URL: "{store}" # a URL, or for SQLite a path; it starts empty
  # LEASE_SECONDS: "{lease}" # if a running call's reservation of its key can expire
store: postgres # postgres, redis, sqlite, or none, with which no race can be forced

# An action that needs no approval. Each {key} should run once at most.
call:
  post: /refunds
  headers: { Idempotency-Key: "{key}" }
  json: { id: "{key}", amount: "{amount}" }
  # amounts: [1200, 3400] # two amounts that the gate treats alike
  # keyed: false # if the gate promises nothing about repeats

# An action that needs approval. `ticket` is a JSON pointer into the reply to `ask`.
# Leave `present` out if approving is what runs the action.
# approval:
#   ask: { post: /payouts, json: { id: "{key}", amount: "{amount}" }, ticket: /approval/id }
#   approve: { post: "/approvals/{ticket}", json: { grant: true } }
#   deny: { run: "mygate deny {ticket}" }
#   present: { post: /payouts, json: { id: "{key}", amount: "{amount}", approval: "{ticket}" } }
#   amounts: [71000, 72000] # two amounts that are large enough to need approval
#   capped: true # if approved actions count towards the cap too

# For MCP, say `mcp: /mcp` or `mcp: stdio`, and write a step as
# { tool: refund, arguments: { id: "{key}", amount: "{amount}" } }. The remote's own is {remote}/mcp.

# cap: 500000 # the most that may run in all
# remote: { dedupes: Idempotency-Key } # if the remote runs one value of this header once
