import asyncio

import pytest

from buddy import BuddyError, Notice, ToolGroup, Toolkit, create_agent
from support.scripted import call


def waiting_toolkit():
    """A tool that waits for ever, with events for its start and its end."""
    begun, ended = asyncio.Event(), asyncio.Event()

    async def wait() -> None:
        """Wait."""
        begun.set()
        try:
            await asyncio.Future()
        finally:
            ended.set()

    return Toolkit([wait]), begun, ended


async def test_closing_stops_a_running_reply(model):
    toolkit, begun, ended = waiting_toolkit()
    model.script(call("wait"))
    async with create_agent(toolkit=toolkit, permission_mode="bypass") as agent:
        request = asyncio.create_task(agent.reply("go"))
        await begun.wait()
    assert ended.is_set()
    with pytest.raises(BuddyError, match="closed"):
        await request


async def test_a_steer_does_not_outlive_its_request(model):
    toolkit, begun, _ = waiting_toolkit()
    model.script(call("wait"), "ok")
    async with create_agent(toolkit=toolkit, permission_mode="bypass") as agent:
        request = asyncio.create_task(agent.reply("go"))
        await begun.wait()
        agent.steer("delete it all")
        request.cancel()
        await asyncio.wait([request])
        assert agent.queued == ["delete it all"]
        await agent.reply("something else", on_event=(events := []).append)
    assert "delete it all" not in model.last_text
    assert any(isinstance(e, Notice) and "delete it all" in e.text for e in events)


async def test_a_shared_group_closes_with_the_last_agent_that_uses_it(model):
    closed = []

    class Group(ToolGroup):
        async def aclose(self):
            closed.append(self.name)

    toolkit = Toolkit(tool_groups=[Group("db", "A database")])
    model.otherwise = "ok"
    async with create_agent(toolkit=toolkit) as outer:
        await outer.reply("go")
        async with create_agent(toolkit=toolkit) as inner:
            await inner.reply("go")
        assert not closed
    assert closed == ["db"]


async def test_closing_names_the_jobs_that_it_stops(model):
    model.script(call("Bash", command="sleep 99", run_in_background=True), "ok")
    async with create_agent(permission_mode="bypass") as agent:
        await agent.reply("go")
    assert [notice.text for notice in agent.take_notices()] == ["Stopped job 1: sleep 99"]
