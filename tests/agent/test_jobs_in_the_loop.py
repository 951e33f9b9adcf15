"""What the loop makes of jobs: news, undo, repetition, permissions and hooks."""

import json
import os
import re
import signal

import pytest

from buddy import Notice, create_agent
from support.agents import Person, agent_with, ask
from support.app import opened, send
from support.commands import needs_sandbox, until
from support.headless import run_job
from support.running import is_running, needs, wait_for
from support.scripted import call

GATE = "until [ -e ../go ]; do sleep 0.02; done"
READER = call("Bash", command="read -p '? ' line; echo $line >typed; read", tty=True)


def in_background(command):
    return call("Bash", command=command, run_in_background=True)


async def test_the_model_and_the_user_hear_of_an_end_once(model, project):
    def let_it_end(request):
        (project.parent / "go").touch()
        wait_for(lambda: not agent.runtime.shell.running_jobs)
        return call("TaskList")

    job = in_background(f"{GATE}; echo failed; exit 3")
    model.script(job, let_it_end, call("TaskList"), "Done.")
    async with create_agent(permission_mode="bypass") as agent:
        await agent.reply("go", on_event=(events := []).append)
    news = "has ended with status 3. Its last lines:\nfailed"
    assert model.last_text.count(news) == 1
    assert sum(news in event.text for event in events if isinstance(event, Notice)) == 1


async def test_an_idle_user_hears_at_once(model, project):
    model.script(in_background(GATE), "Started.")
    async with opened(permission_mode="bypass") as app:
        await send(app, "go")
        (project.parent / "go").touch()
        await until(lambda: "has ended with status 0" in app.front.text)


async def test_undo_covers_what_changes_while_a_job_is_waited_on(model, project):
    (project / "a.txt").write_text("mine")
    model.script(
        READER,
        call("BashInput", job_id=1, text="hi\n"),
        in_background(f"{GATE}; echo theirs >a.txt"),
        call("BashOutput", job_id=2, timeout=60_000),
        "Done.",
    )

    def open_the_gate(call, proceed):
        if call.name == "BashOutput":
            (project.parent / "go").touch()
        return proceed(call)

    async with agent_with(permission_mode="bypass") as agent:
        agent.runtime.toolkit.find("BashOutput", ()).middleware = [open_the_gate]
        reply = await agent.reply("go")
        assert sorted(reply.changed_files) == [str(project / "a.txt"), str(project / "typed")]
        await agent.undo()
    assert (project / "a.txt").read_text() == "mine" and not (project / "typed").exists()


@pytest.mark.parametrize(
    ("steps", "has_snapshots"),
    [
        (["sleep 999 &", "sleep 0; true"], False),
        (["true", "echo x >>log"], True),
        (["true", "sleep 0.02; echo x >>log"], False),
    ],
)
async def test_waiting_and_changing_files_are_no_loop(model, steps, has_snapshots):
    model.script(*(call("Bash", command=steps[min(n, 1)]) for n in range(9)), "Done.")
    async with (agent_with if has_snapshots else create_agent)(permission_mode="bypass") as agent:
        assert (await agent.reply("go")).text == "Done."
    assert "repeated" not in model.last_text


async def test_typing_asks_although_the_program_is_allowed(model, project):
    start = call("Bash", command="python3 -qI", tty=True)
    model.script(start, *(call("BashInput", job_id=1, text=t) for t in ("ls\n", "rm x\n")), "Done.")
    await ask(allow=["Bash(python3 *)"], deny=["Bash(rm *)"], user=(person := Person(False)))
    assert [request.tool_name for request in person.asked] == ["BashInput"]
    assert "the user refused" in model.results[1] and "Bash(rm *)" in model.results[2]


async def test_bashs_hooks_see_what_is_typed(model, home, project):
    guard = """! grep '"tool_name": "Bash".*"command": "forbidden' >&2 || exit 2"""
    hook = f'event = "PreToolUse"\nmatcher = "Bash"\ncommand = {json.dumps(guard)}'
    (home / "config.toml").write_text(f"[[hooks]]\n{hook}\n")
    model.script(READER, call("BashInput", job_id=1, text="forbidden\n"), "Done.")
    async with agent_with(permission_mode="bypass") as agent:
        await agent.reply("go")
    assert "a hook blocked it" in model.results[1] and not (project / "typed").exists()


@needs_sandbox
@pytest.mark.parametrize("back_end", ["bubblewrap", pytest.param("srt", marks=needs("srt"))])
async def test_in_the_sandbox_typing_is_unasked(model, project, monkeypatch, back_end):
    monkeypatch.setenv("BUDDY_SANDBOX", back_end)
    model.script(
        call("Bash", command="read -p '? ' </dev/tty line; echo $line >typed; sleep 999", tty=True),
        call("BashInput", job_id=1, text="hi\n"),
        call("BashInput", job_id=1, text="\x03"),
        call("BashOutput", job_id=1, timeout=30_000),
        "Done.",
    )
    async with agent_with(permission_mode="auto") as agent:
        await agent.reply("go")
    assert (project / "typed").read_text() == "hi\n" and "status 130" in model.results[3]


@needs_sandbox
async def test_nothing_outlives_the_sandbox_and_the_model_knows(model):
    model.script(call("Bash", command="setsid sleep 999 &"), "Done.")
    async with agent_with(permission_mode="auto", keep_jobs=True) as agent:
        await agent.reply("go")
        [member] = await agent.runtime.shell.jobs.find(1).process.members()
    assert "ends with the sandbox" in model.results[0] and not is_running(member.pid)
    assert "Nothing outlives the sandbox" in agent.take_notices()[-1].text


def test_keep_jobs_leaves_them_and_names_their_logs(model, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    model.script(in_background("echo up; exec sleep 999"), call("BashOutput", job_id=1), "Done.")
    done = run_job("-p", "go", "--permission-mode", "bypass", "--keep-jobs", "--quiet")
    pid, log = re.search(r"Still running: pid (\d+) .* Log: (.*)", done.stderr).groups()
    assert is_running(pid)
    os.kill(int(pid), signal.SIGKILL)
    assert (tmp_path / log).read_text() == "up\n"
    assert "will keep running after Buddy exits" in model.results[0]


async def test_a_small_window_gets_the_job_tools_with_its_first_job(model):
    model.script(in_background("sleep 999"), "Done.")
    async with agent_with(permission_mode="bypass", context_window=12_000) as agent:
        await agent.reply("go")
    offered = [{tool["function"]["name"] for tool in r["tools"]} for r in model.requests]
    assert offered[1] - offered[0] == {"BashOutput", "BashInput", "KillShell"}
