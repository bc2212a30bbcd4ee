"""A refund as a DBOS workflow, whose id is the request's Idempotency-Key."""

import os
from typing import Annotated, Any

import httpx
from dbos import DBOS, SetWorkflowID
from fastapi import FastAPI, Header

MENDED = "MENDED" in os.environ

DBOS(
    config={
        "name": "refunds",
        "system_database_url": os.environ["DATABASE_URL"],
        "executor_id": os.environ["EXECUTOR_ID"],
    }
)


@DBOS.step()
def pay(order: dict[str, Any]) -> None:
    # A step runs at least once. Only the provider can tell that it has seen this one before.
    headers = {"Idempotency-Key": DBOS.workflow_id} if MENDED else {}
    httpx.post(os.environ["PROVIDER_URL"], json=order, headers=headers).raise_for_status()


@DBOS.workflow()
def refund(order: dict[str, Any]) -> str:
    pay(order)
    return "refunded"


DBOS.launch()
app = FastAPI()


@app.post("/refunds")
def post(order: dict[str, Any], idempotency_key: Annotated[str, Header()]) -> Any:
    with SetWorkflowID(idempotency_key):
        return refund(order)
