import asyncio
import threading

import pytest

from buddy import BuddyError, LimitError, Nested, ToolFinished, create_agent
from support.agents import agent_with, ask, assert_calls_are_paired
from support.scripted import call, calls


async def test_subagents_run_together_in_fresh_contexts_and_return_their_reports(model, project):
    (project / "a.txt").write_text("alpha\n")
    both_asking = threading.Barrier(2, timeout=30)

    def subagent(request):
        task, *rest = request["messages"][2:]
        if rest:
            return f"report on {task['content']}"
        both_asking.wait()
        return call("Read", file_path="a.txt")

    model.script(calls(("Agent", {"prompt": "one"}), ("Agent", {"prompt": "two"})), *[subagent] * 4)
    model.script(call("Write", file_path="a.txt", content="blind"), "done")
    reply = await ask(permission_mode="bypass", events=(events := []))
    assert model.results[:2] == ["report on one", "report on two"]
    assert [t["function"]["name"] for t in model.requests[1]["tools"]] == ["Read", "Glob", "Grep"]
    assert sum(isinstance(e, Nested) and isinstance(e.event, ToolFinished) for e in events) == 2
    assert reply.usage.input_tokens == 700
    assert (project / "a.txt").read_text() == "alpha\n"


async def test_the_parents_rules_hold_and_refusals_are_listed(model, project):
    (project / "private.txt").write_text("hush")
    model.script(call("Agent", prompt="look"), call("Read", file_path="private.txt"), "no", "done")
    reply = await ask(deny=["Read(private.txt)"])
    assert [denial.tool_name for denial in reply.denials] == ["Read"]
    assert "hush" not in str(model.requests)


async def test_a_subagent_spends_the_parents_budget(model, home):
    (home / "config.toml").write_text("models.scripted.price = { input = 10000, output = 0 }")
    model.script(call("Agent", prompt="look"))
    model.otherwise = lambda _: call("Glob", pattern=str(len(model.received)))
    async with agent_with(max_budget_usd=2.5) as agent:
        with pytest.raises(LimitError, match="budget"):
            await agent.reply("go")
    assert len(model.received) == 3  # at $1 each


async def test_an_interrupt_stops_a_subagent(model):
    asked, release = threading.Event(), threading.Event()
    model.script(call("Agent", prompt="look"), lambda _: asked.set() or (release.wait() and "late"))
    model.script("here")
    async with create_agent() as agent:
        request = asyncio.create_task(agent.reply("go"))
        await asyncio.to_thread(asked.wait)
        request.cancel()
        await asyncio.wait([request])
        await agent.reply("hello?")
    release.set()
    assert_calls_are_paired(model.requests[-1]["messages"])
    assert model.results[0].startswith("Interrupted")


async def test_a_hook_that_stops_a_subagent_stops_its_parent(model, home):
    (home / "config.toml").write_text(
        '[[hooks]]\nevent = "PreToolUse"\nmatcher = "Glob"\n'
        """command = '''echo '{"continue": false, "stopReason": "enough"}' '''"""
    )
    model.script(call("Agent", prompt="look"), call("Glob", pattern="*"))
    async with agent_with() as agent:
        with pytest.raises(BuddyError, match=r"hook stopped the run\. enough"):
            await agent.reply("go")
    assert len(model.received) == 2
