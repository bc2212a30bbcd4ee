  # No real server has these digests.
  shop.carrier.book:
    effect: "booking:{order_id}"
    resource: "order:{order_id}"
    upstream:
      tls_cert_sha256: sha256:03d66dd08835c1ca3f128cceacd1f31ac94163096b20f445ae84285bc0832d72
      tool_schema_sha256: sha256:7c9bbe5ec9b3fb774e8fa0f54247e93c34ddf8e5d16fe3073420de0ae81a262d
    rules:
      - when: { parcels_lte: 10 }
        decision: allow
      - when: { parcels_gt: 10 }
        decision: approve
  shop.carrier.track:
    resource: "order:{order_id}"
    upstream:
      tls_cert_sha256: sha256:03d66dd08835c1ca3f128cceacd1f31ac94163096b20f445ae84285bc0832d72
    decision: allow
