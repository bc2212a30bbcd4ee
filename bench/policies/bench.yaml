# The rules that `ctrlrun bench` uses.
schema: ctrlrun.policy/v8
actions:
  stripe.refund:
    effect: 'refund:{payment_id}'
    rules:
      - {when: {amount_gte: 0, amount_lte: 50000}, decision: allow}
      - {when: {amount_gte: 0, amount_lte: 500000}, decision: approve}
      - {decision: deny}
