"""A FastMCP proxy in front of another MCP server."""

import os

from fastmcp.server import create_proxy

proxy = create_proxy(os.environ["UPSTREAM_URL"])
proxy.run(transport="http", host="127.0.0.1", port=int(os.environ["PORT"]), show_banner=False)
