"""Using MCP servers without a model."""

from types import SimpleNamespace

from buddy.config.settings import McpServer
from buddy.tools.base import Invocation, invoke
from support.mcp_server import COMMAND


def tiny(*faults, **fields):
    return McpServer("tiny", command=COMMAND[0], args=(*COMMAND[1:], *faults), **fields)


def context(user=None, emit=lambda event: None):
    """The part of a ToolContext that MCP uses."""
    return SimpleNamespace(user=user, emit=emit)


async def use(group, own_name, on_progress=lambda text: None, ctx=None, /, **arguments):
    [tool] = (tool for tool in group.tools if tool.name == f"mcp__{group.name}__{own_name}")
    call = Invocation(tool.name, tool.declaration.validate(arguments), ctx or context())
    return await invoke(tool, [], on_progress, call)
