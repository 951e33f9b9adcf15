"""One run of an MCP server, from its start to its end."""

import asyncio
import logging
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.client import MCPMessage, SendNext
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from buddy import __version__
from buddy.config.settings import McpServer
from buddy.core.errors import ToolError
from buddy.core.text import cut_end
from buddy.tools.base import ToolBase
from buddy.tools.mcp.names import server_name, tool_names
from buddy.tools.mcp.tool import McpTool, OnProgress, repair_entry
from buddy.tools.mcp.transport import HttpTransport, StdioTransport, expand_variables

log = logging.getLogger(__name__)

# Seconds. Each of these variables overrides its default, in milliseconds.
TIMEOUTS = {"MCP_TIMEOUT": 60, "MCP_TOOL_TIMEOUT": 600}
MAX_PAGES = 100
MAX_REASON_CHARS = 2_000
NO_HANDSHAKE = (types.UNSUPPORTED_PROTOCOL_VERSION, types.METHOD_NOT_FOUND)

# With no handler at all, Python would print the SDK's logged tracebacks over the screen.
for logger in ("mcp", "client"):
    logging.getLogger(logger).addHandler(logging.NullHandler())


class Connection:
    """A session with a server, which starts at once and keeps `tools` up to date.

    The SDK's contexts must be left by the task that entered them, so one task holds them all.
    """

    def __init__(
        self, server: McpServer, cwd: Path, hidden_env: Sequence[str], tools: list[ToolBase]
    ) -> None:
        self.instructions = ""
        self.failure = ""
        self.is_running = False
        self._name = server.name
        self._tools = tools
        self._transport: HttpTransport | StdioTransport | None = None
        self._client: Client
        self._scope = anyio.CancelScope()
        self._start_ended = asyncio.Event()
        self._stale = asyncio.Event()
        self._listing = asyncio.Lock()
        self._task = asyncio.create_task(self._run(server, cwd, hidden_env))

    async def started(self) -> None:
        seconds = _timeout("MCP_TIMEOUT")
        with anyio.move_on_after(seconds):
            await self._start_ended.wait()
        if not self.is_running:
            self._fail(f"it gave no answer in {seconds:g} s (MCP_TIMEOUT sets that, in ms).")
            await self.aclose()
            raise ToolError(
                f"The MCP server {self._name} did not start: {self.failure}\n"
                "Go on without it, and tell the user."
            )

    async def aclose(self) -> None:
        self._scope.cancel()
        await asyncio.wait([self._task])  # if this wait is cancelled, the shutdown still goes on

    async def _run(self, server: McpServer, cwd: Path, hidden_env: Sequence[str]) -> None:
        try:
            server = expand_variables(server, cwd, hidden_env)
            self._transport = (
                HttpTransport(server)
                if server.url
                else StdioTransport(server, cwd, hidden_env, self._fail)
            )
            with self._scope:
                async with AsyncExitStack() as stack:
                    self._client = await self._connect(self._transport, stack)
                    self.instructions = self._client.instructions or ""
                    await self._list_tools()
                    log.debug("MCP server %s started with %d tools", self._name, len(self._tools))
                    self.is_running = True
                    self._start_ended.set()
                    while True:
                        await self._stale.wait()
                        await self._refresh_tools()
        except Exception as error:
            self._fail(_reason(error))
        finally:
            self.is_running = False
            self._start_ended.set()

    async def _connect(
        self, transport: HttpTransport | StdioTransport, stack: AsyncExitStack
    ) -> Client:
        """Open a client, the older handshake first: many servers exit on anything else."""
        try:
            return await stack.enter_async_context(self._new_client(transport, "legacy"))
        except Exception as error:
            if getattr(_first_error(error), "code", None) not in NO_HANDSHAKE:
                raise
        client = await stack.enter_async_context(self._new_client(transport, "auto"))
        tools = client.server_capabilities.tools
        if tools and tools.list_changed:
            with suppress(MCPError):  # a newer server announces changes only to a subscriber
                await stack.enter_async_context(client.listen(tools_list_changed=True))
        return client

    def _new_client(self, transport: HttpTransport | StdioTransport, mode: str) -> Client:
        return Client(
            transport.open(),
            mode=mode,
            client_info=types.Implementation(name="buddy", version=__version__),
            message_handler=self._on_message,
            middleware=[_repair_tool_list],
            cache=None,
            validate_tool_results=False,  # the call has had its effect, so show what came back
        )

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._stale.set()

    async def _list_tools(self) -> None:
        listed: dict[str, types.Tool] = {}
        cursor = None
        for _ in range(MAX_PAGES if self._client.server_capabilities.tools else 0):
            page = await self._client.list_tools(cursor=cursor)
            listed |= {tool.name: tool for tool in page.tools}
            cursor = page.next_cursor
            if not cursor:
                break
        names = tool_names(self._name, listed)
        self._tools[:] = [McpTool(names[name], tool, self._call) for name, tool in listed.items()]

    async def _refresh_tools(self) -> None:
        async with self._listing:
            if self._stale.is_set():
                self._stale.clear()
                # If it fails, the old list is better than none.
                with suppress(MCPError, ValueError), anyio.move_on_after(_timeout("MCP_TIMEOUT")):
                    await self._list_tools()

    async def _call(
        self, name: str, arguments: dict[str, Any], on_progress: OnProgress
    ) -> types.CallToolResult:
        if not self.is_running:
            raise self._stopped_error("The call was not sent.")
        seconds = _timeout("MCP_TOOL_TIMEOUT")

        async def report(progress: float, total: float | None, message: str | None) -> None:
            timeout.deadline = anyio.current_time() + seconds
            count = f"{progress:.10g}/{total:.10g}" if total else f"{progress:.10g}"
            on_progress(f"{count} {message or ''}".strip())

        try:
            with anyio.fail_after(seconds) as timeout:
                result = await self._client.call_tool(name, arguments, progress_callback=report)
        except TimeoutError:
            raise ToolError(
                f"The MCP server {self._name} was silent for {seconds:g} s (MCP_TOOL_TIMEOUT sets "
                "that, in ms), so the call was cancelled. Its effect is unknown."
            ) from None
        except (ConnectionClosedError, SessionNotFoundError) as error:
            self._fail(_reason(error))
            await self.aclose()
            raise self._stopped_error("The call's effect is unknown.") from error
        except (MCPError, ValueError) as error:
            reason = self._with_diagnostics(_reason(error))
            raise ToolError(f"The MCP server {self._name} failed: {reason}") from error
        if self.is_running:
            await self._refresh_tools()  # so that the next request has what this call added
        return result

    def _fail(self, reason: str) -> None:
        log.debug("MCP server %s ended: %s", self._name, reason)
        self.failure = self.failure or self._with_diagnostics(reason)
        self.is_running = False
        self._scope.cancel()

    def _with_diagnostics(self, reason: str) -> str:
        return f"{reason}\n{self._transport.diagnostics if self._transport else ''}".strip()

    def _stopped_error(self, outcome: str) -> ToolError:
        return ToolError(
            f"The MCP server {self._name} has stopped: {self.failure or 'it was closed.'}\n"
            f"{outcome} To start it again, call reset_tools with {server_name(self._name)}: true."
        )


async def _repair_tool_list(request: MCPMessage, send: SendNext) -> dict[str, Any]:
    """Repair each listed tool, since the SDK refuses the whole list for one malformed entry."""
    result = await send(request)
    if request.method == "tools/list" and isinstance(result.get("tools"), list):
        return result | {"tools": list(filter(None, map(repair_entry, result["tools"])))}
    return result


def _timeout(variable: str) -> float:
    milliseconds = os.environ.get(variable, "").strip()
    return int(milliseconds) / 1000 if milliseconds.isdecimal() else TIMEOUTS[variable]


def _first_error(error: BaseException) -> BaseException:
    return _first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _reason(error: BaseException) -> str:
    error = _first_error(error)
    if isinstance(error.__cause__, httpx2.ConnectError):  # the SDK's message leaves out why
        return f"its url cannot be reached ({error.__cause__})."
    return cut_end(str(error) or type(error).__name__, MAX_REASON_CHARS)
