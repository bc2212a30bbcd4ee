// A refund endpoint behind express-idempotency, on Redis.
const { createClient } = require("@redis/client");
const express = require("express");
const { getSharedIdempotencyService, idempotency } = require("express-idempotency");
const RedisAdapter = require("express-idempotency-redis-adapter").default;

const { MENDED, PORT, PROVIDER_URL, REDIS_URL } = process.env;
const redis = createClient({ url: REDIS_URL }).on("error", console.error);

class MendedAdapter extends RedisAdapter {
  // The middleware reads the key and then creates it, so creating must fail if another got there.
  async create({ idempotencyKey, ...resource }) {
    const won = await redis.set(idempotencyKey, JSON.stringify(resource), { NX: true, EX: 86400 });
    if (!won) throw Object.assign(new Error("this key is in use"), { status: 409 });
  }

  // It frees the key after any error, even when the provider has paid.
  async delete() {}
}

const dataAdapter = new (MENDED ? MendedAdapter : RedisAdapter)({ connectionInstance: redis });
const app = express().use(express.json());

app.post("/refunds", idempotency({ dataAdapter }), async (req, res) => {
  const service = getSharedIdempotencyService();
  if (service.isHit(req)) return;
  try {
    const headers = { "Content-Type": "application/json" };
    const reply = await fetch(PROVIDER_URL, { method: "POST", headers, body: JSON.stringify(req.body) });
    if (!reply.ok) throw new Error(`the provider answered ${reply.status}`);
    res.json({ outcome: "refunded" });
  } catch (error) {
    await service.reportError(req);
    res.status(502).json({ error: error.message });
  }
});

redis.connect().then(() => app.listen(PORT, "127.0.0.1"));
