"""Names for MCP servers and their tools that every provider accepts."""

import re
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from buddy.config.settings import McpServer

MAX_NAME = 64
MAX_SERVER_NAME = 48  # leaves room for the prefix and a tool's checksum

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


def server_name(name: str) -> str:
    """A server's name without `__`, so that a rule for it never covers another's tools."""
    plain = _UNSAFE.sub("_", name)
    tidy = re.sub("_+", "_", plain).strip("_")
    if tidy == plain and name.isascii() and 0 < len(name) <= MAX_SERVER_NAME:
        return plain
    return _with_checksum(tidy or "server", name, MAX_SERVER_NAME)


def dedupe_server_names(servers: Sequence[McpServer]) -> list[McpServer]:
    """Add a checksum to each name that would be spelt as another is, such as `a.b` and `a_b`."""
    uses = Counter(server_name(server.name) for server in servers)

    def distinct(name: str) -> str:
        plain = server_name(name)
        is_free = name == plain or uses[plain] == 1
        return name if is_free else _with_checksum(plain, name, MAX_SERVER_NAME)

    return [replace(server, name=distinct(server.name)) for server in servers]


def tool_names(server: str, tools: Collection[str]) -> dict[str, str]:
    """From each of the server's own names to `mcp__server__tool`."""
    prefix = f"mcp__{server_name(server)}__"
    room = MAX_NAME - len(prefix)
    plain = {tool: _UNSAFE.sub("_", tool) for tool in tools}
    uses = Counter(plain.values())
    names = {}
    for tool, name in plain.items():
        fits = len(name) <= room and (name == tool or uses[name] == 1)
        names[tool] = prefix + (name if fits else _with_checksum(name, tool, room))
    return names


def _with_checksum(name: str, original: str, limit: int) -> str:
    checksum = f"-{zlib.crc32(original.encode(errors='replace')):08x}"
    return name[: limit - len(checksum)] + checksum
