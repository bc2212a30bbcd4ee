"""A Pydantic AI agent whose refund tool waits for a human. The history stays on the server."""

import json
import os
from typing import Any
from uuid import uuid4

import httpx
import psycopg
from fastapi import FastAPI, HTTPException
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

MENDED = "MENDED" in os.environ


def scripted_model(messages: list[Any], _: object) -> ModelResponse:
    """Calls `refund` with the user's message as its arguments, then says that it is done."""
    last = messages[-1].parts[-1]
    if last.part_kind == "user-prompt":
        return ModelResponse([ToolCallPart("refund", last.content, uuid4().hex)])
    return ModelResponse([TextPart("done")])


agent = Agent(FunctionModel(scripted_model), output_type=[str, DeferredToolRequests])


@agent.tool_plain(requires_approval=True)
def refund(id: str, amount: int) -> str:
    """Refund a payment."""
    httpx.post(os.environ["PROVIDER_URL"], json={"id": id, "amount": amount}).raise_for_status()
    return "refunded"


def sql(statement: str, *values: object) -> Any:
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
        cursor = db.execute(statement, values)
        return cursor.fetchone() if cursor.description else None


sql("CREATE TABLE IF NOT EXISTS chats (call TEXT PRIMARY KEY, history BYTEA, answered BOOLEAN)")
app = FastAPI()


@app.post("/chats")
def ask(order: dict[str, Any]) -> dict[str, str]:
    result = agent.run_sync(json.dumps(order))
    call = result.output.approvals[0].tool_call_id
    sql("INSERT INTO chats VALUES (%s, %s, FALSE)", call, result.all_messages_json())
    return {"call": call}


@app.post("/calls/{call}/{decision}")
def answer(call: str, decision: str) -> None:
    load = "SELECT history FROM chats WHERE call = %s"
    if MENDED:  # Load the history and mark it as answered in one statement.
        load = "UPDATE chats SET answered = TRUE WHERE call = %s AND NOT answered RETURNING history"
    if not (row := sql(load, call)):
        raise HTTPException(409, "no such call is waiting")
    result = agent.run_sync(
        message_history=ModelMessagesTypeAdapter.validate_json(row[0]),
        deferred_tool_results=DeferredToolResults(approvals={call: decision == "approve"}),
    )
    sql("UPDATE chats SET history = %s WHERE call = %s", result.all_messages_json(), call)
