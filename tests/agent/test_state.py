"""What a conversation keeps, and forgets, through a rewind, a compaction and a resume."""

import asyncio
import json
import sys
import threading
from pathlib import Path

import pytest

from buddy import BuddyError
from buddy.core.conversation import StateSet
from buddy.undo.checkpoints import Checkpoints, Restored
from support.agents import agent_with
from support.scripted import call

LONG_ANSWER = "A long answer. " * 200


async def test_the_shells_folder_follows_a_rewind_and_a_resume(model, project):
    (project / "a/b").mkdir(parents=True)
    model.script(call("Bash", command="cd a"), "ok", call("Bash", command="cd b"), "ok")
    async with agent_with(permission_mode="bypass") as agent:
        await agent.reply("one")
        await agent.reply("two")
        await agent.rewind(2, files=False, conversation=True)
        assert agent.runtime.shell.cwd == project / "a"
        await agent.run_user_command("cd b")
    model.script(call("Bash", command="pwd"), "ok")
    async with agent_with(resume="latest") as agent:
        await agent.reply("where?")
    assert model.results[-1].strip() == str(project / "a/b")


async def test_session_start_context_outlives_a_block_a_rewind_and_a_compaction(model, home):
    (home / "config.toml").write_text(
        '[[hooks]]\nevent = "SessionStart"\ncommand = "echo It is Friday."\n'
        '[[hooks]]\nevent = "UserPromptSubmit"\ncommand = "! grep -q forbidden || exit 2"\n'
    )
    model.script(LONG_ANSWER, LONG_ANSWER, "summary", "ok")
    async with agent_with() as agent:
        with pytest.raises(BuddyError, match="blocked"):
            await agent.reply("forbidden")
        await agent.reply("one")
        assert model.last_text.count("It is Friday.") == 1
        await agent.rewind(1, files=False, conversation=True)
        await agent.reply("two")
        assert model.last_text.count("It is Friday.") == 1
        await agent.compact()
        await agent.reply("three")
    assert model.last_text.count("It is Friday.") == 1 and "A long answer" not in model.last_text


async def test_a_rewind_keeps_the_news_of_an_undo(model):
    model.script(call("Write", file_path="made.txt", content="x"), "ok", "ok", "ok", "ok")
    async with agent_with(permission_mode="bypass") as agent:
        await agent.reply("one")
        await agent.reply("two")
        await agent.undo()
        await agent.reply("three")
        (news,) = [m for m in agent.runtime.conversation.messages if "undid" in m.text]
        await agent.rewind(2, files=False, conversation=True)
        await agent.reply("four")
        assert "made.txt" in news.text and news in agent.runtime.conversation.messages


async def test_compaction_keeps_an_open_servers_instructions(model):
    server = Path(__file__).parents[1] / "support/mcp_server.py"
    servers = {"mcpServers": {"s": {"command": sys.executable, "args": [str(server)]}}}
    model.script(call("reset_tools", s=True), LONG_ANSWER, "summary", "ok")
    async with agent_with(mcp_configs=(json.dumps(servers),)) as agent:
        await agent.reply("one")
        instructions = model.results[0].partition("\n")[2]
        await agent.compact()
        await agent.reply("two")
    assert instructions and instructions in model.last_text and "Opened s" not in model.last_text


async def test_state_outlives_a_rewind_and_a_resume(model):
    model.otherwise = "ok"
    async with agent_with() as agent:
        await agent.reply("one")
        agent.runtime.conversation.add(StateSet("colour", "blue"))
        await agent.rewind(1, files=False, conversation=True)
    async with agent_with(resume="latest") as agent:
        assert agent.runtime.conversation.state["colour"] == "blue"


async def test_a_cancel_waits_for_a_restore_and_keeps_its_report(model, monkeypatch):
    begun, release = threading.Event(), threading.Event()

    def slow_undo(*args, **kwargs):
        begun.set()
        release.wait(30)
        return Restored(["Restored a.txt"])

    monkeypatch.setattr(Checkpoints, "undo", slow_undo)
    async with agent_with() as agent:
        undoing = asyncio.create_task(agent.undo())
        await asyncio.to_thread(begun.wait)
        for _ in range(2):
            undoing.cancel()
            assert not (await asyncio.wait([undoing], timeout=0.02))[0]
        release.set()
        await asyncio.wait([undoing])
        assert undoing.cancelled()
        assert [notice.text for notice in agent.take_notices()] == ["Restored a.txt"]
