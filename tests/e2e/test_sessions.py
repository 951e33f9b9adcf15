"""Resuming, undoing and killing the installed command."""

import json
import os
import random
import re
import signal
import subprocess
import time
import uuid
from pathlib import Path

from support.headless import run_job
from support.running import BUDDY, needs, run_buddy, wait_for
from support.scripted import call, calls
from support.trees import sh, tree

BYPASS = ("--permission-mode", "bypass")
KILLS = int(os.environ.get("BUDDY_TEST_KILLS", "3"))


@needs("git")
def test_a_command_is_undone_with_no_key_and_the_resumed_model_is_told(model, project, home):
    sh("echo old >a; echo old >b")
    before = tree(project)
    model.script(call("Bash", command="echo new >a; rm b"), "done", "I see")
    key = "sk-" + "secret" * 50  # so long that the request's title ends inside it
    flags = ("--output-format", "json", *BYPASS)
    first = run_buddy("-p", f"change things {key}", *flags, env={"OPENAI_API_KEY": key})
    assert "sk-secret" not in next(home.glob("sessions/*/*")).read_text()
    session_id = json.loads(first.stdout)["session_id"]

    no_model = {"OPENAI_BASE_URL": "", "OPENAI_MODEL": ""}
    undone = run_buddy("undo", env=no_model)
    assert (undone.returncode, tree(project)) == (0, before)
    assert "restored  a\n  restored  b" in undone.stdout
    assert run_buddy("undo", env=no_model).returncode == 1

    assert run_job("-p", "-r", session_id, "and now?").stdout == "I see\n"
    assert "change things" in model.last_text
    assert "undid the file changes of request 1" in model.last_text


def assert_paired(messages):
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting
            waiting = [each["id"] for each in message.get("tool_calls", ())]
    assert not waiting


@needs("git")
def test_a_kill_at_any_moment_leaves_whole_files_and_a_conversation_that_resumes(model, project):
    """BUDDY_TEST_KILLS=50 runs it at length."""
    rng, filler = random.Random(1), "filler\n" * 100_000

    def busy_work(request):
        word = uuid.uuid4().hex
        return calls(
            ("Write", {"file_path": f"new/{word}", "content": word * 20}),
            ("Read", {"file_path": "big", "limit": 1}),
            ("Edit", {"file_path": "big", "old_string": "end", "new_string": "more end"}),
            ("Bash", {"command": f"echo {word} >>log"}),
        )

    Path("big").write_text("end\n" + filler)
    model.script("hello")
    model.otherwise = busy_work
    assert run_job("-p", "the first words").returncode == 0
    for _ in range(KILLS):
        model.received.clear()
        command = [BUDDY, "-c", "-p", "go on", "--quiet", *BYPASS]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as buddy:
            wait_for(lambda buddy=buddy: model.received or buddy.poll() is not None)
            time.sleep(rng.uniform(0, 0.25))
            buddy.kill()
        assert buddy.returncode == -signal.SIGKILL
        assert_paired(model.requests[0]["messages"])
        assert "the first words" in model.last_text
        first_line, _, rest = Path("big").read_text().partition("\n")
        assert re.fullmatch("(more )*end", first_line) and rest == filler
        assert all(file.read_text() == file.name * 20 for file in project.glob("new/[!.]*"))

    model.otherwise = "still here"
    assert run_job("-c", "-p", "and now?").stdout == "still here\n"
    assert_paired(model.requests[-1]["messages"])
