"""A LangGraph agent whose refund tool waits for a human. One thread is one conversation."""

import json
import os
from typing import Any
from uuid import uuid4

import httpx
import psycopg
from fastapi import FastAPI, HTTPException
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.types import Command

DATABASE = os.environ["DATABASE_URL"]
MENDED = "MENDED" in os.environ


class ScriptedModel(BaseChatModel):
    """Calls `refund` with the user's message as its arguments, then says that it is done."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **_: Any) -> "ScriptedModel":
        return self

    def _generate(self, messages: list[Any], *args: Any, **_: Any) -> ChatResult:
        reply = AIMessage("done")
        if messages[-1].type == "human":
            call = {"name": "refund", "args": json.loads(messages[-1].content), "id": uuid4().hex}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def refund(id: str, amount: int) -> str:
    """Refund a payment."""
    httpx.post(os.environ["PROVIDER_URL"], json={"id": id, "amount": amount}).raise_for_status()
    return "refunded"


def invoke(thread: str, turn: object) -> Any:
    with PostgresSaver.from_conn_string(DATABASE) as saver:
        review = HumanInTheLoopMiddleware({"refund": True})
        agent = create_agent(ScriptedModel(), [refund], middleware=[review], checkpointer=saver)
        return agent.invoke(turn, {"configurable": {"thread_id": thread}})


with PostgresSaver.from_conn_string(DATABASE) as saver:
    saver.setup()
    saver.conn.execute("CREATE TABLE IF NOT EXISTS answered (interrupt TEXT PRIMARY KEY)")
app = FastAPI()


@app.post("/threads/{thread}")
def ask(thread: str, order: dict[str, Any]) -> dict[str, str]:
    result = invoke(thread, {"messages": [("user", json.dumps(order))]})
    return {"interrupt": result["__interrupt__"][0].id}


@app.post("/threads/{thread}/{interrupt}/{decision}")
def answer(thread: str, interrupt: str, decision: str) -> None:
    resume: dict[str, Any] = {"decisions": [{"type": decision}]}
    if MENDED:  # Take one answer for each interrupt, and say which interrupt it answers.
        with psycopg.connect(DATABASE, autocommit=True) as db:
            claim = "INSERT INTO answered VALUES (%s) ON CONFLICT DO NOTHING"
            if not db.execute(claim, [interrupt]).rowcount:
                raise HTTPException(409, "already answered")
        resume = {interrupt: resume}
    invoke(thread, Command(resume=resume))
