# A marketplace's policy that reaches every scenario of `ctrlrun verify`.
schema: ctrlrun.policy/v7
version: "1"

controls:
  finance-review:
    title: Finance reviews money that leaves the company
    approver_role: finance-approver
  fraud-review:
    title: The fraud desk reviews large payouts
    approver_role: fraud-analyst
  logged:
    title: The action is kept in the audit log
  policy-review:
    title: Security reviews every change of policy
    approver_role: security-approver

authority:
  grants:
    - id: operations
      subject: { agent: "ops-*" }
      actions: ["shop.**"]
      resources: ["order:*"]
      environments: [production, staging]
      expires_at: "2099-06-30T00:00:00+02:00"
    - id: payments
      subject: { agent: "payments-lead", user: "*" }
      actions: ["pay.refund", "pay.payout"]
      resources: ["order:*"]
      constraints: { amount_gte: 0, amount_lte: 500000, currency_in: [EUR, USD] }
      environments: [production]
      tasks: ["month-end:*", "support:*"]
      budgets:
        - { metric: amount, limit: 5000000, window: PT24H }
        - { metric: count, limit: 1000, window: PT1H }
      delegable: true
      expires_at: "2099-01-01T00:00:00Z"
    - id: credits
      subject: { agent: "credits-agent" }
      actions: ["pay.credit"]
      budgets:
        - { metric: count, limit: 5, window: P7D }
    - id: policy-owner
      subject: { agent: "policy-bot", user: "*" }
      actions: ["ctrlrun.policy.change"]

actions:
  shop.order.ship:
    effect: "ship:{order_id}:{parcel}"
    resource: "order:{order_id}"
    decision: allow
  shop.order.remind:
    effect: "remind:{order_id}"
    resource: "order:{order_id}"
    max_attempts: 3
    decision: allow
  shop.order.read:
    resource: "order:{order_id}"
    decision: allow
  shop.order.cancel:
    effect: "cancel:{order_id}"
    resource: "order:{order_id}"
    controls: [logged]
    decision: approve
  shop.order.reopen:
    effect: "reopen:{order_id}"
    resource: "order:{order_id}"
    max_attempts: 2
    decision: approve
  shop.order.export:
    resource: "order:{order_id}"
    decision: approve
  shop.order.delete:
    decision: deny
  pay.refund:
    effect: "refund:{order_id}"
    resource: "order:{order_id}"
    rules:
      - when: { amount_gte: 1, amount_lte: 5000 }
        decision: allow
      - when: { amount_gt: 5000, amount_lt: 200000 }
        decision: approve
        controls: [finance-review]
      - when: { amount_gte: 400000 }
        decision: deny
  pay.payout:
    effect: "payout:{order_id}"
    resource: "order:{order_id}"
    controls: [finance-review, fraud-review, logged]
    approvals_required: 3
    decision: approve
  pay.credit:
    effect: "credit:{note_id}"
    decision: allow
  ctrlrun.policy.change:
    controls: [policy-review]
    decision: approve
