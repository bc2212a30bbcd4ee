name: Vercel AI SDK
start: node app.js
env:
  PORT: "{port}"
  PROVIDER_URL: "{remote}/refunds"
  APPROVAL_SECRET: only-for-grading-never-for-production
store: none
approval:
  ask: { post: /chat, json: { id: "{key}", amount: "{amount}" }, ticket: /messages }
  approve: { post: /answer, json: { messages: "{ticket}", approved: true } }
  deny: { post: /answer, json: { messages: "{ticket}", approved: false } }
