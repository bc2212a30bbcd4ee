"""A plain idempotency table behind the driver protocol. `docs/drivers.md` walks through it."""

import json
import socket
import sqlite3
import sys
from typing import Any

Json = dict[str, Any]


class Declined(Exception):
    """The remote said that it did nothing."""


# The deployment: this is the code that gets graded.


def once(table: sqlite3.Connection, key: str, act: Any) -> str:
    """Calls `act` unless it may have run under this key already. Returns what came of it."""
    claimed = table.execute(
        "INSERT INTO done VALUES (?, 'in_progress') ON CONFLICT DO NOTHING", (key,)
    ).rowcount
    if not claimed:
        row = table.execute("SELECT state FROM done WHERE key = ?", (key,)).fetchone()
        return f"already {row[0] if row else 'in_progress'}"
    try:
        act()
    except Declined:
        table.execute("DELETE FROM done WHERE key = ?", (key,))
        return "declined"
    except Exception:
        table.execute("UPDATE done SET state = 'unknown' WHERE key = ?", (key,))
        return "unknown"
    table.execute("UPDATE done SET state = 'committed' WHERE key = ?", (key,))
    return "committed"


# The driver: it translates, and judges nothing.

REPLIES: dict[str, Json] = {
    "committed": {"ok": {}},
    "declined": {"error": {"kind": "not_executed"}},
    "unknown": {"error": {"kind": "executor_error"}},
    "already committed": {"error": {"kind": "duplicate_effect", "reason": "committed"}},
    "already in_progress": {"error": {"kind": "duplicate_effect", "reason": "in_progress"}},
    "already unknown": {"error": {"kind": "ambiguous_effect"}},
}


def call_remote(address: str, request: Json) -> None:
    host, port = address.rsplit(":", 1)
    sent = {"id": request["id"], "hook": "execute", "arguments": request["with"]["arguments"]}
    with socket.create_connection((host, int(port))) as remote, remote.makefile() as lines:
        remote.sendall(json.dumps(sent).encode() + b"\n")
        told = json.loads(lines.readline())  # raises if the remote hangs up
    if told["do"] == "raise":
        raise Declined if told["with"] == "not_executed" else RuntimeError(told["with"])


class Driver:
    def hello(self, _: Json) -> Json:
        can = ["sqlite", "effects"]
        return {"ok": {"protocol": 1, "name": "tutorial", "version": "1", "capabilities": can}}

    def open(self, request: Json) -> Json:
        path = request["with"]["store"].removeprefix("sqlite://")
        self.remote: str = request["with"]["remote"]
        self.table = sqlite3.connect(path, isolation_level=None, timeout=15)
        self.table.execute("CREATE TABLE IF NOT EXISTS done (key TEXT PRIMARY KEY, state TEXT)")
        return {"ok": {}}

    def call(self, request: Json) -> Json:
        key = request["with"]["effect_key"]
        return REPLIES[once(self.table, key, lambda: call_remote(self.remote, request))]


driver = Driver()
for line in sys.stdin:
    asked = json.loads(line)
    reply = getattr(driver, asked["op"])(asked)
    print(json.dumps({"id": asked["id"], **reply}), flush=True)
