"""An OpenAI Agents SDK agent whose refund tool waits for a human.

As the SDK's guide asks, the paused run stays on the server and is consumed before it resumes.
"""

import os
from typing import Any
from uuid import uuid4

import httpx
import psycopg
from agents import Agent, Runner, RunState, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from fastapi import FastAPI, HTTPException

DATABASE = os.environ["DATABASE_URL"]


@function_tool(needs_approval=True)
def refund(id: str, amount: int) -> str:
    """Refund a payment."""
    httpx.post(os.environ["PROVIDER_URL"], json={"id": id, "amount": amount}).raise_for_status()
    return "refunded"


def agent_that_says(turn: object) -> Agent:
    return Agent(name="refunds", model=ScriptedModel([[turn]]), tools=[refund])


with psycopg.connect(DATABASE) as setup:
    setup.execute("CREATE TABLE IF NOT EXISTS paused (id TEXT PRIMARY KEY, state TEXT)")
app = FastAPI()


@app.post("/runs")
async def ask(order: dict[str, Any]) -> dict[str, str]:
    agent = agent_that_says(function_call("refund", order, call_id=uuid4().hex))
    result = await Runner.run(agent, "Refund this order.")
    run, state = uuid4().hex, result.to_state().to_string()
    async with await psycopg.AsyncConnection.connect(DATABASE, autocommit=True) as db:
        await db.execute("INSERT INTO paused VALUES (%s, %s)", [run, state])
    return {"run": run}


@app.post("/runs/{run}/{decision}")
async def answer(run: str, decision: str) -> None:
    async with await psycopg.AsyncConnection.connect(DATABASE, autocommit=True) as db:
        taken = await db.execute("DELETE FROM paused WHERE id = %s RETURNING state", [run])
        row = await taken.fetchone()
    if row is None:
        raise HTTPException(409, "already answered")
    agent = agent_that_says(assistant_message("done"))
    state = await RunState.from_string(agent, row[0])
    for item in state.get_interruptions():
        if decision == "approve":
            state.approve(item)
        else:
            state.reject(item)
    await Runner.run(agent, state)
