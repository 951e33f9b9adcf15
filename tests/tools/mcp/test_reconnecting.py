import asyncio

import pytest

from buddy.config.settings import McpServer
from buddy.core.errors import ToolError
from buddy.tools.toolkit import ResetTools
from support.mcp_calls import use


@pytest.fixture
async def group(web, groups):
    opened = groups(McpServer("web", url=web.url))
    await opened.open()
    return opened


@pytest.mark.parametrize("status", [400, 404])
async def test_a_forgotten_session_is_replaced_and_the_call_runs_once(web, group, status, home):
    web.unknown_session = status
    for calls in (1, 2):
        web.sessions.clear()
        assert (await use(group, "run")).state == "success"
        assert len(web.ran) == calls
    assert not list(home.iterdir())  # a server that needs no login leaves nothing there


async def test_calls_at_once_share_the_new_session(web, group):
    web.sessions.clear()
    results = await asyncio.gather(*(use(group, "run") for _ in range(3)), return_exceptions=True)
    assert len(web.sessions) == 1
    assert len(web.ran) == sum(not isinstance(each, Exception) for each in results) > 0


@pytest.mark.parametrize("then", [None, 400, 404, 500])
async def test_a_call_that_may_have_run_is_not_sent_again(web, group, then):
    with pytest.raises(ToolError, match=f"HTTP {then}" if then else "effect is unknown"):
        await use(group, "run", then=then)
    assert len(web.ran) == 1
    assert (await use(group, "run")).state == "success"


async def test_closing_and_opening_gives_a_fresh_connection(web, group, ctx):
    for is_open in (True, False):
        await ResetTools([group]).call(ctx, web=is_open)
        await use(group, "run")  # as another agent that has it open may
    await ResetTools([group]).call(ctx, web=True)
    await use(group, "run")
    assert web.ran[0] == web.ran[1] != web.ran[2]
