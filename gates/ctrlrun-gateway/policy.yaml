# The gateway's policy: a refund runs at once, and a payout waits for a human.
schema: ctrlrun.policy/v2
actions:
  mcp.up.refund:
    effect: "refund:{id}"
    decision: allow
  mcp.up.payout:
    effect: "payout:{id}"
    decision: approve
