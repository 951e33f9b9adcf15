"""What every front end gets from the agent."""

import logging

from buddy import ToolFinished, ToolStarted
from support.agents import Person, agent_with, ask
from support.scripted import call


async def test_a_commands_edit_is_checked_although_nothing_is_stored(model):
    model.script("only talk", call("Bash", command="touch made"), "done")
    options = {"permission_mode": "bypass", "persist": False, "verify": "test -e made"}
    async with agent_with(user=Person(), **options) as agent:
        assert (await agent.reply("one")).verified is None
        reply = await agent.reply("two")
    assert reply.verified and not reply.changed_files_complete


async def test_a_command_is_explained_alike_before_and_after_the_first_request(model):
    model.script("ok")
    async with agent_with(permission_mode="auto") as agent:
        before = await agent.explain("make test")
        await agent.reply("go")
        assert await agent.explain("make test") == before


async def test_the_users_own_command_is_shown_and_shared(model):
    model.script("ok")
    async with agent_with() as agent:
        await agent.run_user_command("echo $((6 * 7))", (events := []).append)
        await agent.reply("go")
    assert (type(events[0]), type(events[-1])) == (ToolStarted, ToolFinished)
    assert "42" in model.last_text


async def test_each_decision_is_logged_with_its_reason(model, caplog):
    caplog.set_level(logging.DEBUG, "buddy")
    model.script(call("Write", file_path="a.txt", content="x"), "done")
    await ask(user=Person(False))
    assert "Write(a.txt) in default mode: ask. It changes a.txt." in caplog.text
    assert "Write: the user refused" in caplog.text
