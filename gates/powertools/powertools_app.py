"""A refund function behind the idempotency utility of Powertools for AWS Lambda, on Redis."""

import os
from typing import Any

import httpx
from aws_lambda_powertools.utilities.idempotency import IdempotencyConfig, idempotent_function
from aws_lambda_powertools.utilities.idempotency.exceptions import (
    IdempotencyAlreadyInProgressError,
    IdempotencyValidationError,
)
from aws_lambda_powertools.utilities.idempotency.persistence.cache import CachePersistenceLayer
from fastapi import FastAPI, HTTPException

MENDED = "MENDED" in os.environ


class LambdaContext:
    """Stands in for Lambda's. A record that is in progress lapses when this time is up."""

    def get_remaining_time_in_millis(self) -> int:
        return int(float(os.environ["LEASE_SECONDS"]) * 1000)


store = CachePersistenceLayer(url=os.environ["REDIS_URL"], ssl=False)
config = IdempotencyConfig(event_key_jmespath="id", payload_validation_jmespath="amount")
if "LEASE_SECONDS" in os.environ:
    config.register_lambda_context(LambdaContext())


@idempotent_function(data_keyword_argument="order", config=config, persistence_store=store)
def refund(order: dict[str, Any]) -> dict[str, str]:
    try:
        httpx.post(os.environ["PROVIDER_URL"], json=order).raise_for_status()
    except httpx.HTTPError:
        if MENDED:  # An exception would delete the record, and the provider may have paid.
            return {"outcome": "unknown"}
        raise
    return {"outcome": "refunded"}


app = FastAPI()


@app.post("/refunds")
def post(order: dict[str, Any]) -> Any:
    try:
        return refund(order=order)
    except IdempotencyAlreadyInProgressError:
        raise HTTPException(409) from None
    except IdempotencyValidationError:
        raise HTTPException(422) from None
