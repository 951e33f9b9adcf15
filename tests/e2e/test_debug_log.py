"""`--debug`, and what an unexpected exception leaves behind."""

import re
from pathlib import Path

from support.running import run_buddy
from support.scripted import call, fail
from support.settings import write

KEY = "sk-0123456789abcdefghij"
HOOK = '[[hooks]]\nevent = "PreToolUse"\ncommand = "echo from the hook >&2"\n'
BREAKS_BUDDY = f"""
import buddy.agent.agent

async def broken(*args, **options):
    raise KeyError("{KEY}")

buddy.agent.agent.Agent.reply = broken
TOOLS = []
"""


def log_named_in(stderr):
    path = Path(re.search(r"/\S+\.log", stderr)[0])
    assert path.stat().st_mode & 0o077 == 0
    return path.read_text()


def test_the_log_has_requests_errors_decisions_and_hooks_but_no_key(model, home):
    write(home / "config.toml", HOOK)
    busy = fail(503, f"too busy for {KEY}", {"retry-after": "0"})
    model.script(busy, call("Bash", command="touch a"), "Done.")
    done = run_buddy("-p", "go", env={"BUDDY_DEBUG": "1", "OPENAI_API_KEY": KEY})
    log = log_named_in(done.stderr)
    assert done.stdout == "Done.\n"
    for said in ("too busy for", "503", "changes files", "from the hook"):
        assert said in log
    assert KEY not in log


def test_a_crash_is_one_line_and_its_traceback_a_file(model):
    tools = write("tools.py", BREAKS_BUDDY)
    done = run_buddy("-p", "go", "--tools-file", tools, env={"OPENAI_API_KEY": KEY})
    log = log_named_in(done.stderr)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Unexpected KeyError" in done.stderr
    assert "in broken" in log
    assert KEY not in log + done.stderr
