from contextlib import AsyncExitStack

import pytest

from buddy.tools.mcp.group import McpGroup
from support.mcp_http import HttpServer


@pytest.fixture
async def groups(project, home):
    """Makes a group from a server, and closes it after the test."""
    async with AsyncExitStack() as stack:

        def make(server, hidden_env=()):
            group = McpGroup(server, cwd=project, home=home, hidden_env=hidden_env)
            stack.push_async_callback(group.aclose)
            return group

        yield make


@pytest.fixture
def web():
    with HttpServer() as server:
        yield server
