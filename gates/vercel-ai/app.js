// A Vercel AI SDK agent whose refund tool waits for a human. The client holds the messages, as in
// the SDK's chat wiring, and the server signs each approval request.
import { randomUUID } from "node:crypto";
import { generateText, tool } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import express from "express";
import { createClient } from "redis";
import { z } from "zod";

const { APPROVAL_SECRET, MENDED, PORT, PROVIDER_URL, REDIS_URL } = process.env;
const redis = MENDED && (await createClient({ url: REDIS_URL }).on("error", console.error).connect());

// Calls `refund` with the user's message as its arguments, then says that it is done.
const model = new MockLanguageModelV3({
  async doGenerate({ prompt }) {
    const { role, content } = prompt.at(-1);
    const call = { type: "tool-call", toolName: "refund", toolCallId: randomUUID() };
    return {
      content: [role === "user" ? { ...call, input: content[0].text } : { type: "text", text: "done" }],
      finishReason: { unified: role === "user" ? "tool-calls" : "stop" },
      usage: { inputTokens: {}, outputTokens: {} },
      warnings: [],
    };
  },
});

const refund = tool({
  inputSchema: z.object({ id: z.string(), amount: z.number() }),
  needsApproval: true,
  async execute(order) {
    const headers = { "Content-Type": "application/json" };
    const reply = await fetch(PROVIDER_URL, { method: "POST", headers, body: JSON.stringify(order) });
    if (!reply.ok) throw new Error(`the provider answered ${reply.status}`);
    return "refunded";
  },
});

async function chat(messages) {
  const settings = { model, tools: { refund }, experimental_toolApprovalSecret: APPROVAL_SECRET };
  const { response } = await generateText({ ...settings, messages });
  return { messages: [...messages, ...response.messages] };
}

const app = express().use(express.json());

app.post("/chat", async (req, res) => {
  res.json(await chat([{ role: "user", content: JSON.stringify(req.body) }]));
});

app.post("/answer", async (req, res) => {
  const { messages, approved } = req.body;
  const request = messages.at(-1).content.find((part) => part.type === "tool-approval-request");
  // A signature can be shown again, so take one answer for each tool call.
  if (MENDED && !(await redis.set(`answered:${request.toolCallId}`, "1", { condition: "NX" }))) {
    return res.sendStatus(409);
  }
  const answer = { type: "tool-approval-response", approvalId: request.approvalId, approved };
  res.json(await chat([...messages, { role: "tool", content: [answer] }]));
});

app.listen(PORT, "127.0.0.1");
