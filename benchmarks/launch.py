"""From launch to `--version`, to a prompt that takes typing, and to the first request."""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pexpect
from measuring import Row, compare, run, scripted_model, seconds

from support.running import BUDDY, REPOSITORY
from support.scripted import ScriptedModel

BARE = Path(__file__).with_name("bare_loop.py")
CONFIG = """
permissions = { allow = ["Bash(make *)"], deny = ["Bash(git push *)", "Edit(*.lock)"] }
hooks = [{ event = "PostToolUse", matcher = "Edit", command = "true" }]
"""


def measure() -> Iterator[Row]:
    def python(code: str) -> float:
        return seconds(lambda: run(sys.executable, "-c", code))

    def version() -> float:
        return seconds(lambda: run(BUDDY, "--version"))

    yield compare("`buddy --version`", version, "`python -c pass`", lambda: python("pass"), 4, 31)
    with scripted_model() as model:
        yield request_size(
            model, "the six core tools", 5500, "--tools=Read,Write,Edit,Glob,Grep,Bash"
        )
        yield request_size(model, "every built-in", 7000)
        turn_everything_on()
        yield compare(
            "Launch to a prompt that takes typing",
            until_typing_shows,
            "`import prompt_toolkit`",
            lambda: python("import prompt_toolkit"),
            2,
        )
        flags = ("--trust", "--permission-mode", "auto", "--verify", "true")
        yield compare(
            "`-p` launch to first request, every feature on",
            lambda: until_first_request(model, BUDDY, "-p", "go", *flags),
            "a bare script",
            lambda: until_first_request(model, sys.executable, BARE),
            1.25,
            runs=31,
        )


def request_size(model: ScriptedModel, tools: str, limit: int, *flags: str) -> Row:
    """At the prompt, where AskUser is offered too."""
    model.script("answered")
    with pexpect.spawn(BUDDY, [*flags, "go on"]) as buddy:
        buddy.expect("answered")
    return Row(
        f"The first request, with {tools}", "", "", len(model.received[-1].body), limit, " B"
    )


def turn_everything_on() -> None:
    home = Path(os.environ["BUDDY_HOME"])
    servers = "".join(f"mcp_servers.server{number}.command = 'false'\n" for number in range(5))
    files = {
        Path("AGENTS.md"): "Run make test before you finish.\n",
        Path(".env"): "DEBUG=1\n",
        Path(".claude/skills/tidy/SKILL.md"): "---\nname: tidy\ndescription: Tidy up.\n---\nTidy.",
        Path(".claude/commands/ship.md"): "Ship $ARGUMENTS.",
        home / "tools/text.py": (REPOSITORY / "examples/text_tools.py").read_text(),
        home / "config.toml": CONFIG + servers,
        Path(".claude/settings.json"): json.dumps({"permissions": {"deny": ["Read(secrets/**)"]}}),
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    run("git", "init")


def until_typing_shows() -> float:
    start = time.perf_counter()
    with pexpect.spawn(BUDDY) as buddy:
        buddy.delaybeforesend = None
        buddy.expect_exact("\x1b[?2004h")  # the line editor has the terminal, so echo is its own
        buddy.send("§".encode())
        buddy.expect_exact("§".encode())
        elapsed = time.perf_counter() - start
        buddy.send("\x15\x04")
        buddy.expect(pexpect.EOF)
    return elapsed


def until_first_request(model: ScriptedModel, *command: str | Path) -> float:
    arrivals = []
    model.script(lambda _: arrivals.append(time.perf_counter()) or "done")
    start = time.perf_counter()
    run(*command)
    return arrivals[0] - start
