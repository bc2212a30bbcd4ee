"""A refund service that pays at most once for each Idempotency-Key."""

import os
import sqlite3
from contextlib import closing
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen


def sql(statement: str, *values: object) -> list[tuple[object, ...]]:
    with closing(sqlite3.connect(os.environ["DATABASE"], timeout=0.2)) as db, db:
        return db.execute(statement, values).fetchall()


def refund(key: str, body: bytes) -> int:
    try:
        sql("INSERT INTO refunds VALUES (?, ?, FALSE)", key, body)  # Only one request can win.
    except sqlite3.IntegrityError:
        [(first, paid)] = sql("SELECT body, paid FROM refunds WHERE key = ?", key)
        return 422 if first != body else 200 if paid else 409
    request = Request(os.environ["PROVIDER_URL"], body, {"Content-Type": "application/json"})
    try:
        urlopen(request, timeout=30).close()
    except (OSError, HTTPException):
        return 502  # The provider may have paid, so the key stays taken until someone checks.
    sql("UPDATE refunds SET paid = TRUE WHERE key = ?", key)
    return 200


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        key = self.headers["Idempotency-Key"]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status = refund(key, body) if key else 400
        except sqlite3.Error:
            status = 503
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()


if __name__ == "__main__":
    sql("CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, body BLOB, paid BOOLEAN)")
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
