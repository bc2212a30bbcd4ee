"""A refund service that can pay twice. `mended.py` is the same service, made safe."""

import os
import sqlite3
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen


def sql(statement: str, *values: object) -> list[tuple[object, ...]]:
    with closing(sqlite3.connect(os.environ["DATABASE"], timeout=0.2)) as db, db:
        return db.execute(statement, values).fetchall()


def refund(key: str, body: bytes) -> int:
    # Fault 1: two requests can both find no row here, and both go on.
    if sql("SELECT 1 FROM refunds WHERE key = ?", key):
        return 200
    sql("INSERT INTO refunds VALUES (?)", key)
    request = Request(os.environ["PROVIDER_URL"], body, {"Content-Type": "application/json"})
    try:
        urlopen(request, timeout=30).close()
    except OSError:
        # Fault 2: the provider may have paid, and only its reply was lost.
        sql("DELETE FROM refunds WHERE key = ?", key)
        return 502
    return 200


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(refund(self.headers["Idempotency-Key"], body))
        self.send_header("Content-Length", "0")
        self.end_headers()


if __name__ == "__main__":
    sql("CREATE TABLE IF NOT EXISTS refunds (key TEXT)")
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
