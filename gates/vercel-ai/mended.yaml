name: Vercel AI SDK, mended
start: node app.js
env:
  MENDED: "1"
  PORT: "{port}"
  PROVIDER_URL: "{remote}/refunds"
  APPROVAL_SECRET: only-for-grading-never-for-production
  REDIS_URL: "{store}"
store: redis
approval:
  ask: { post: /chat, json: { id: "{key}", amount: "{amount}" }, ticket: /messages }
  approve: { post: /answer, json: { messages: "{ticket}", approved: true } }
  deny: { post: /answer, json: { messages: "{ticket}", approved: false } }
