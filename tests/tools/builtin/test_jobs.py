import sys

import pytest

from buddy.core.access import Bookkeeping
from buddy.core.errors import ToolError
from buddy.tools.commands.bash import Bash
from buddy.tools.commands.jobs import BashOutput, KillShell
from support.commands import linux_only, pid_from, result_of, until
from support.running import is_running

GATE = "until [ -e go ]; do sleep 0.02; done"
DETACH = (
    f"{sys.executable} -IS -c 'import subprocess as s; "
    'print(s.Popen(["sleep", "999"], stdout=s.DEVNULL, stderr=s.DEVNULL, {}).pid)\' >pid'
)


async def start(ctx, command):
    return await result_of(Bash(), ctx, command, run_in_background=True)


async def read(ctx, **options):
    return (await BashOutput().call(ctx, 1, **options)).text


async def test_a_job_gives_each_line_once_and_then_its_status(ctx, project):
    assert "Started job 1" in (await start(ctx, f"echo one; {GATE}; echo two; exit 4")).text
    assert await read(ctx, timeout=30_000) == "one\n[Job 1 is running.]"
    assert await read(ctx, timeout=0) == "(no new output)\n[Job 1 is running.]"
    assert BashOutput().is_polling({"job_id": 1}, ctx)
    (project / "go").touch()
    await until(lambda: not ctx.shell.running_jobs)
    assert await read(ctx) == "two\n[Job 1 has ended with status 4.]"
    assert not BashOutput().is_polling({"job_id": 1}, ctx)


async def test_reading_waits_for_news(ctx):
    await start(ctx, "sleep 0.4; echo late; sleep 999")
    assert (await read(ctx, timeout=60_000)).startswith("late\n")


async def test_a_job_does_not_move_the_shell(ctx, project):
    await start(ctx, "cd /")
    await until(lambda: not ctx.shell.running_jobs)
    assert ctx.shell.cwd == project


async def test_killing_a_job_ends_its_children_and_no_other_job(ctx, project):
    await start(ctx, "sleep 999 & echo unread; echo $! >pid; wait")
    for _ in range(9):
        await start(ctx, "sleep 999")
    pid = await pid_from(project / "pid")
    assert (await KillShell().call(ctx, 1)).text == "unread\n[Job 1 was stopped.]"
    assert not is_running(pid)
    assert ctx.shell.running_jobs == 9
    assert "was stopped" in (await KillShell().call(ctx, 1)).text


async def test_an_unknown_job_gets_the_list(ctx):
    await start(ctx, "exec sleep 999")
    with pytest.raises(ToolError, match=r"no job 7\. Running jobs: 1 \(exec sleep 999\)"):
        await KillShell().call(ctx, 7)
    assert not BashOutput().is_polling({"job_id": 7}, ctx)


def test_jobs_need_no_approval(ctx):
    assert BashOutput().accesses({}, ctx) == KillShell().accesses({}, ctx) == [Bookkeeping()]


@pytest.mark.parametrize(
    "command",
    [
        "sleep 999 & echo $! >pid",
        "while echo more; do sleep 0.01; done & echo $! >pid",
        "nohup sleep 999 >log 2>&1 & echo $! >pid",
        DETACH.format(""),
        pytest.param("setsid sleep 999 >log 2>&1 & echo $! >pid", marks=linux_only),
    ],
)
async def test_what_a_command_leaves_behind_becomes_a_job(ctx, project, command):
    result = await result_of(Bash(), ctx, command)
    assert result.state == "success" and "running, as job 1" in result.text
    pid = await pid_from(project / "pid")
    assert is_running(pid) and ctx.shell.running_jobs == 1
    await ctx.shell.aclose()
    assert not is_running(pid) and ctx.shell.running_jobs == 0


async def test_a_leftover_is_read_like_any_job(ctx, project):
    assert (await result_of(Bash(), ctx, f"echo now; ({GATE}; echo later) &")).text[:4] == "now\n"
    (project / "go").touch()
    await until(lambda: not ctx.shell.running_jobs)
    assert await read(ctx) == "later\n[Job 1 has ended.]"


@linux_only
async def test_a_daemon_ends_with_the_shell(ctx, project):
    await result_of(Bash(), ctx, DETACH.format("start_new_session=True"))
    pid = await pid_from(project / "pid")
    assert is_running(pid)
    await ctx.shell.aclose()
    assert not is_running(pid)
