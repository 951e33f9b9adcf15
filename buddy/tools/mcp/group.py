"""An MCP server as a tool group. Nothing starts, and the SDK is not imported, until it opens."""

import asyncio
import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from buddy.config.settings import McpServer
from buddy.core.text import counted, cut_end
from buddy.host.threads import in_thread
from buddy.tools.mcp.names import server_name
from buddy.tools.toolkit import ToolGroup

if TYPE_CHECKING:
    from buddy.tools.mcp.connection import Connection

MAX_INSTRUCTIONS_CHARS = 8_000


class McpGroup(ToolGroup):
    def __init__(self, server: McpServer, *, cwd: Path, hidden_env: Sequence[str] = ()) -> None:
        description = server.description or f"Tools of the MCP server {server.name}."
        super().__init__(server_name(server.name), description)
        self.server = server
        self.starts_open = server.open
        self._cwd = cwd
        self._hidden_env = hidden_env
        self._connection: Connection | None = None
        self._opening = asyncio.Lock()

    @property
    def status(self) -> str:
        if not self._connection:
            return "not started"
        if self._connection.failure:
            return f"failed: {self._connection.failure}"
        if not self._connection.is_running:
            return "starting"
        return f"running, {counted(len(self.tools), 'tool')}"

    async def open(self) -> str:
        """Start the server, unless it still runs."""
        async with self._opening:
            if not (self._connection and self._connection.is_running):
                await self.aclose()
                # The import takes most of a second, for which the screen would freeze.
                await in_thread(importlib.import_module, "buddy.tools.mcp.connection")
                from buddy.tools.mcp.connection import Connection

                self._connection = Connection(self.server, self._cwd, self._hidden_env, self.tools)
                try:
                    await self._connection.started()
                except asyncio.CancelledError:
                    await self.aclose()
                    raise
            self.instructions = cut_end(self._connection.instructions, MAX_INSTRUCTIONS_CHARS)
            return self.instructions

    async def aclose(self) -> None:
        if self._connection:
            await self._connection.aclose()
            self._connection = None
