"""Servers, skills, commands and AGENTS.md, through the installed command."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.mcp_server import COMMAND
from support.running import BUDDY, is_running, run_buddy, wait_for
from support.scripted import call
from support.settings import write


def config(*faults, names=("tiny",), **fields):
    server = {"command": COMMAND[0], "args": [*COMMAND[1:], *faults], **fields}
    return "--mcp-config", json.dumps({"mcpServers": dict.fromkeys(names, server)})


def test_a_server_is_opened_asked_about_restarted_and_closed_in_silence(model, project):
    model.script(
        call("reset_tools", tiny=True),
        call("mcp__tiny__about"),
        call("mcp__tiny__die"),
        call("reset_tools", tiny=True),
        call("mcp__tiny__echo", text="x" * 90_000),
        "Done.",
    )
    allow = ("--allow", "mcp__tiny__echo,mcp__tiny__die")
    done = run_buddy("-p", "go", "--quiet", *allow, *config(), env={"PYTHONDEVMODE": "1"})
    opened, _refused, died, _reopened, echoed = model.results
    assert (done.returncode, done.stdout) == (3, "Done.\n")
    assert "mcp__tiny__about" in done.stderr
    assert "Warning" not in done.stderr
    assert "Traceback" not in done.stderr
    assert "Be gentle." in opened
    assert "out of cheese" in died
    assert "characters cut" in echoed
    assert not is_running((project / "server.pid").read_text())


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_stubborn_server_does_not_outlive_buddy(model, project, ending):
    if ending == signal.SIGKILL and sys.platform != "linux":
        pytest.skip("only Linux ends a child when its parent is killed")
    model.script(call("mcp__tiny__hang"))
    command = [BUDDY, "-p", "go", "--allow", "mcp__tiny", *config("stubborn", open=True)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as buddy:
        wait_for(lambda: model.received)
        buddy.send_signal(ending)
        assert b"Traceback" not in buddy.stderr.read()
    wait_for(lambda: not is_running((project / "server.pid").read_text()))


def test_project_files_grant_nothing_and_unused_servers_cost_nothing(model, project):
    skill = Path.home() / ".claude/skills/forms"
    write(skill / "SKILL.md", "---\ndescription: Fills forms\n---\nSee fields.txt.")
    write(skill / "fields.txt", "surname")
    write(".claude/commands/fix.md", "---\nallowed-tools: Bash\n---\nFix $ARGUMENTS !`touch ran`")
    write("AGENTS.md", "Use tabs.")
    write("api/AGENTS.md", "Keep it stable.")
    model.script(
        call("Skill", skill="forms"),
        call("Read", file_path=str(skill / "fields.txt")),
        call("Glob", pattern="*.py", path="api"),
        call("Bash", command="touch ran"),
        "Done.",
    )
    servers = config(names=("a.b", "a_b", "c", "d", "e"))
    done = run_buddy("-p", "/fix the form", *servers, env={"PYTHONPROFILEIMPORTTIME": "1"})
    first = model.received[0].body.decode()
    for text in ("Fix the form !`touch ran`", "Use tabs.", "forms: Fills forms"):
        assert text in first
    for text in ("See fields.txt.", "surname", "Keep it stable."):
        assert text not in first
        assert model.last_text.count(text) == 1
    assert (done.returncode, done.stdout) == (3, "Done.\n")
    assert not (project / "ran").exists()
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "buddy.tools.mcp.group" in imported and not imported & {"mcp", "mcp_types", "yaml"}
    assert "reset_tools" in model.tool_names and not (project / "server.pid").exists()
