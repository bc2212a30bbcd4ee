"""A refund endpoint behind asgi-idempotency-header, on Redis."""

import os
from typing import Any

import httpx
from fastapi import FastAPI
from idempotency_header_middleware import IdempotencyHeaderMiddleware
from idempotency_header_middleware.backends import RedisBackend
from redis.asyncio import from_url

app = FastAPI()
backend = RedisBackend(redis=from_url(os.environ["REDIS_URL"]))
app.add_middleware(IdempotencyHeaderMiddleware, backend=backend)


@app.post("/refunds")
def refund(order: dict[str, Any]) -> dict[str, str]:
    # An exception leaves the key taken. An error reply that is not JSON would free it.
    httpx.post(os.environ["PROVIDER_URL"], json=order).raise_for_status()
    return {"outcome": "refunded"}
