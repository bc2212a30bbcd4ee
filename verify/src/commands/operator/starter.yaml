# What an agent may do. An action that is not listed is denied.
# `ctrlrun policy check` lints this file, and `ctrlrun verify` grades a gate on it.
schema: ctrlrun.policy/v8

actions:
  orders.lookup:
    decision: allow
    effect: "lookup:{request_id}"

  payments.refund:
    # Two calls with the same effect key are one effect, and it happens at most once.
    effect: "refund:{payment_id}"
    resource: "payment:{payment_id}"
    max_attempts: 3
    # The first rule that matches decides. Amounts are whole cents: floats are refused.
    rules:
      - when: { amount_gte: 1, amount_lte: 5000 }
        decision: allow
      - when: { amount_gte: 1, amount_lte: 500000 }
        decision: approve
      - decision: deny

  customers.delete:
    decision: approve
    effect: "delete:{customer_id}"
