import json
from contextlib import asynccontextmanager

import pytest

from buddy import create_agent
from buddy.core.events import Notice
from support.agents import Person, agent_with, ask
from support.scripted import call, calls, say


async def test_a_secret_reaches_the_model_through_no_tool(model, project):
    (project / ".env").write_text("K=planted\n")
    (project / ".env.example").write_text("K=example\n")
    model.script(
        calls(
            ("Read", {"file_path": ".env"}),
            ("Bash", {"command": "cat .env"}),
            ("Bash", {"command": "grep -r K ."}),
            ("Grep", {"pattern": "K", "output_mode": "content"}),
        ),
        say("done"),
    )
    async with create_agent() as agent:
        reply = await agent.reply("go")
    assert [denial.tool_name for denial in reply.denials] == ["Read", "Bash", "Bash"]
    assert "K=example" in model.results[-1]
    assert "planted" not in "".join(model.results)


async def test_plan_mode_stops_a_script_that_would_save_a_file(model, project):
    script = "python3 -c \"open('a.json', 'w').write('{}')\""
    model.script(call("Bash", command=script), say("done"))
    async with create_agent(permission_mode="plan", allow=["Bash"]) as agent:
        reply = await agent.reply("go")
    assert len(reply.denials) == 1
    assert not (project / "a.json").exists()


@pytest.mark.parametrize("command", ["python3 -c 'print(1, 2)' > out", "echo 'touch out' | sh"])
async def test_the_rules_that_a_refusal_names_let_the_call_run(model, project, command):
    model.script(*[call("Bash", command=command), "done"] * 2)
    [denial] = (await ask()).denials
    assert not (await ask(allow=denial.allow_rules)).denials
    assert (project / "out").exists()


ASKING = json.dumps({"hookSpecificOutput": {"permissionDecision": "ask"}})


@pytest.mark.parametrize(
    "config",
    [
        '[permissions]\nask = ["Bash(touch *)"]',
        f"[[hooks]]\nevent = 'PreToolUse'\ncommand = {json.dumps(f'echo {ASKING!r}')}",
    ],
    ids=["rule", "hook"],
)
async def test_no_rule_or_mode_outranks_the_users_wish_to_be_asked(model, home, project, config):
    (home / "config.toml").write_text(config)
    model.script(call("Bash", command="touch out"), "done")
    async with agent_with(permission_mode="bypass", allow=("Bash",), persist=False) as agent:
        [denial] = (await agent.reply("go")).denials
    assert (denial.needs_a_person, denial.allow_rules) == (True, ())
    assert not (project / "out").exists()


async def test_leaving_auto_during_the_snapshot_runs_nothing_unconfined(model, project):
    @asynccontextmanager
    async def snapshot_while_the_user_switches(*_):
        agent.set_mode("default")
        yield []

    model.script(call("Bash", command="touch out"), "done")
    async with agent_with(permission_mode="auto", user=Person()) as agent:
        agent.runtime.has_tried_sandbox = agent.runtime.policy.sandboxed = True
        agent.runtime.checkpoints.around = snapshot_while_the_user_switches
        await agent.reply("go")
    assert "switched the permission mode" in model.results[0]
    assert not (project / "out").exists()


async def test_the_user_hears_that_undo_does_not_cover_a_job_when_it_starts(model):
    model.script(
        call("Bash", command="exec sleep 999", run_in_background=True),
        call("Bash", command="touch a"),
        call("Bash", command="touch b; sleep 999 &"),
        "done",
    )
    events = []
    async with agent_with(permission_mode="bypass") as agent:
        await agent.reply("go", on_event=events.append)
    assert [event.text for event in events if isinstance(event, Notice)] == [
        f"Undo covers job {number} only while Buddy waits for it." for number in (1, 2)
    ]
