"""ContextForge, unchanged, with one REST tool that is registered before the port opens."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx
from mcpgateway.main import app, lifespan
from mcpgateway.utils.create_jwt_token import create_jwt_token

TOOL = {
    "name": "refund",
    "url": os.environ["PROVIDER_URL"],
    "integration_type": "REST",
    "request_type": "POST",
    "visibility": "public",
}


@asynccontextmanager
async def with_tool(_: Any) -> AsyncIterator[None]:
    async with lifespan(app):
        admin = {"email": "admin@example.com", "is_admin": True}
        token = await create_jwt_token({"sub": admin["email"]}, user_data=admin, teams=None)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            reply = await client.post(
                "http://localhost/tools",
                json={"tool": TOOL},
                headers={"Authorization": f"Bearer {token}"},
            )
        if reply.status_code != 409:  # Another worker has registered it.
            reply.raise_for_status()
        yield


app.router.lifespan_context = with_tool
