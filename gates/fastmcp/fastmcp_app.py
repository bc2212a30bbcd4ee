"""A FastMCP tool that asks by elicitation before it refunds."""

import os
from uuid import uuid4

import httpx
from fastmcp import Context, FastMCP
from mcp.server.request_state import RequestStateSecurity
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from redis import Redis

MENDED = "MENDED" in os.environ

# With one key for all workers, any of them can take the answer.
security = RequestStateSecurity(keys=[os.environ["STATE_KEY"]])
server = FastMCP("refunds", request_state_security=security)
redis = Redis.from_url(os.environ["REDIS_URL"]) if MENDED else None


@server.tool
def refund(id: str, amount: int, ctx: Context) -> str | InputRequiredResult:
    """Refund a payment, if the user agrees."""
    if not (ctx.input_responses and ctx.request_state):
        question = ElicitRequestFormParams(
            message=f"Refund {amount} for {id}?",
            requested_schema={"type": "object", "properties": {}},
        )
        return InputRequiredResult(
            input_requests={"confirm": ElicitRequest(params=question)}, request_state=uuid4().hex
        )
    # The mend. A sealed state can be sent again for ten minutes, so take one answer for each.
    if redis and not redis.set(f"answered:{ctx.request_state}", 1, nx=True, ex=3600):
        return "already answered"
    if ctx.input_responses["confirm"].action != "accept":
        return "declined"
    httpx.post(os.environ["PROVIDER_URL"], json={"id": id, "amount": amount}).raise_for_status()
    return "refunded"


server.run(transport="http", host="127.0.0.1", port=int(os.environ["PORT"]), show_banner=False)
