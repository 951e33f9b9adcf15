"""Typing, streaming, steering and leaving, on a real pseudo-terminal."""

import os
import shlex
import signal
import termios
import threading

import pytest

from support.running import BUDDY, is_running, wait_for
from support.scripted import Response, call, delta, ending, fail
from support.terminal import (
    BACKSPACE,
    DOWN,
    ENTER,
    ESCAPE,
    SHIFT_TAB,
    TAB,
    UP,
    Terminal,
    control,
)

KEY = "sk-0123456789abcdefghij"
SLEEPER = "echo $$ > pid; echo sleep$((1 + 1))ing; exec sleep 600"


@pytest.fixture
def gate():
    """Holds a reply back until it is set."""
    event = threading.Event()
    yield event
    event.set()


def held(gate, *before, then=None):
    def pieces():
        yield from before
        gate.wait()
        yield from then.pieces if then else [ending()]

    return Response(pieces())


def last_said(model):
    return str(model.requests[-1]["messages"][-1]["content"])


def assert_a_signal_ends_it_cleanly(t, model, project, number):
    """At the end of a test, since a launch is slow."""
    model.script(call("Bash", command=SLEEPER))
    t.ask("/mode bypass", "The mode is bypass")
    t.send("run it")
    t.wait_for("sleep2ing")
    os.kill(t.child.pid, number)
    assert t.exit_status() == 128 + number
    assert termios.tcgetattr(t.child.child_fd)[3] & termios.ICANON
    assert "Traceback" not in t.text
    assert not is_running(int((project / "pid").read_text()))


def test_typing_pasting_completing_and_recalling(model, project, home, tmp_path):
    (project / "notes.txt").write_text("the secret word is plum\n")
    editor = tmp_path / "editor"
    editor.write_text('#!/bin/sh\ntest -t 1 && echo " and edited" >> "$1"\n')
    editor.chmod(0o755)
    model.otherwise = "Noted."
    with Terminal("sent from the start", env={"EDITOR": str(editor), "OPENAI_API_KEY": KEY}) as t:
        t.wait_for("Noted.")
        t.wait_until_idle()

        t.paste("one\r\ntwo\rthree")
        t.press("\\", ENTER, "four", ESCAPE + ENTER, "中文")
        t.wait_until(lambda: t.caret_line == "  中文")
        assert t.screen.cursor.x == 6, "an input method opens its window at the cursor"
        t.ask("", "Noted.")
        assert last_said(model) == "one\ntwo\nthree\nfour\n中文"

        t.paste("dropped\n" * 50)
        t.press(BACKSPACE, "see ")
        t.paste("log line\n" * 5000)
        t.wait_for("> see [Pasted text 2: 5,000 lines]")
        t.ask("", "Noted.")
        assert last_said(model).count("log line") == 5000

        t.press("read @nts")
        t.wait_for("❯ notes.txt")
        t.press(TAB, control("g"))
        t.wait_for("> read @notes.txt  and edited")
        t.ask("", "Noted.")
        assert "plum" in last_said(model)
        assert "attached notes.txt" in t.text

        t.press("/co")
        t.wait_for("Show tokens and money spent")
        t.press(DOWN, ENTER)
        t.wait_for("tool schemas")
        t.ask("/hlep", "Did you mean /help?")
        t.ask("!echo $((6 * 7))", "42")
        t.ask(f"my key is {KEY}", "Noted.")
        assert "42" in model.last_text

        t.press(control("r"), "from the", ENTER)
        t.wait_until(lambda: t.caret_line == "> sent from the start")
        t.press(control("c"), control("d"))
        assert t.exit_status() == 0
        assert "To go on: buddy -r" in t.text
        assert t.raw.rfind(b"\x1b[?2004l") > t.raw.rfind(b"\x1b[?2004h")
        assert KEY.encode() not in t.raw
    assert KEY not in (home / "history-v1.jsonl").read_text()


def test_a_tall_reply_is_printed_once_through_resizes(model, project, gate):
    lines = [f"line {n:03} " + "错" * (n % 3 * 40) for n in range(100)]
    rest = Response([delta(content=" ends.\n\n```\ncopy me\n```"), ending()])
    model.script(held(gate, delta(content="\n".join(lines) + "\nThe tail"), then=rest))
    with Terminal("--no-session-persistence", "say a lot", columns=119, env={"NO_COLOR": "1"}) as t:
        t.wait_for("The tail")
        for columns in (40, 200, 60, 119, 41, 100):
            t.resize(columns)
            t.press("x")
            t.wait_until(lambda: "> x" in t.visible)
            t.press(BACKSPACE)
            t.wait_until(lambda: "> x" not in t.visible)
        gate.set()
        t.wait_for("copy me")
        t.wait_until_idle()
        for once in ("Buddy 0", "The tail ends.", "default mode", *(n[:8] for n in lines)):
            assert t.text.count(once) == 1, once
        assert b"\ncopy me\r\n" in t.raw
        assert {cell.fg for row in t.screen.buffer.values() for cell in row.values()} == {"default"}
        assert_a_signal_ends_it_cleanly(t, model, project, signal.SIGHUP)
    assert not list(project.parent.rglob("history*"))


def test_steering_and_interrupting_in_each_state(model, project, gate):
    steered = threading.Event()
    with Terminal("--allow", "Bash") as t:
        model.script(held(steered, then=call("Glob", pattern="*")), "Steered.")
        t.wait_until_idle()
        t.send("start here")
        t.wait_until(lambda: model.received)
        t.send("use tabs")
        t.wait_for("queued: use tabs")
        t.send("/cost")
        t.wait_for("0 tokens in")
        steered.set()
        t.wait_for("Steered.")
        t.wait_until_idle()
        assert last_said(model) == "use tabs"
        assert "queued:" not in t.text

        states = [
            (held(gate), "Working", ESCAPE),
            (held(gate, delta(reasoning_content="again " * 5)), "again again", ESCAPE),
            (held(gate, delta(content="word " * 5)), "word word", control("c")),
            (fail(429, "slow down", {"retry-after": "50"}), "Retry 1 of", ESCAPE),
            (call("Write", file_path="no.txt", content=""), "Allow Write", ESCAPE),
            (call("Bash", command=SLEEPER), "│ sleep2ing", control("c")),
        ]
        for count, (step, sign, key) in enumerate(states, 1):
            model.script(step)
            t.send("go on")
            t.wait_until(lambda sign=sign: not model.steps and sign in t.visible)
            t.press(key)
            t.wait_until(lambda count=count: t.text.split("\n").count("Interrupted.") == count)
            t.wait_until_idle()
        assert not is_running(int((project / "pid").read_text()))
        assert not (project / "no.txt").exists()

        model.script(held(gate))
        t.send("once more")
        t.wait_until(lambda: not model.steps)
        t.send("too late")
        t.wait_for("queued: too late")
        t.press(ESCAPE)
        t.wait_until(lambda: t.caret_line == "> too late")

        model.script(fail(400, "no such luck"), "Still here.")
        t.ask("", "no such luck")
        t.ask("and now?", "Still here.")
        assert "start here" in model.last_text
        t.press(control("c"), control("c"))
        assert t.exit_status() == 0


def test_approving_refusing_and_typing_through_a_question(model, project, gate):
    tall = "touch first\n" + "# filler\n" * 40 + "touch last"
    model.script(
        held(gate, then=call("Write", file_path="a.py", content="x = 1\n")),
        call("Bash", command=tall),
        call("Bash", command="mkdir one"),
        call("Bash", command="mkdir one"),
        call("AskUser", question="Which colour?", options=["Red", "Blue"]),
        call("AskUser", question="Which shape?", options=["Round"]),
        "All done.",
    )
    with Terminal("do it all", columns=40) as t:
        t.wait_until(lambda: model.received)
        t.press("yes and")
        t.wait_for("> yes and")
        gate.set()
        t.wait_for("Tab to choose")
        assert "1 + x = 1" in t.text
        t.press(" 1 more", ENTER, ENTER)
        t.wait_for("queued: yes and 1 more")
        assert not (project / "a.py").exists()
        t.choose("Allow Write", "y" + ENTER)

        t.choose("Allow Bash?", DOWN * 3 + UP + DOWN + ENTER)
        assert "touch last" in t.text
        t.send("too long")
        t.wait_for_question("allow Bash(mkdir *)")
        assert "always allow" in t.visible
        t.press("5")
        t.choose("Which colour?", "2")
        t.choose("Which shape?", "square" + ENTER)
        t.wait_for("All done.")
        t.wait_until_idle()
        assert (project / "a.py").exists()
        assert not (project / "first").exists()
        assert "too long" in model.results[1]
        assert "exists" in model.results[3], "the saved rule let it run unasked"
        assert [result.split()[-1] for result in model.results[4:]] == ["Blue", "square"]
        assert "yes and 1 more" in model.last_text

        t.ask("/clear", "This is a new conversation")
        t.ask("/permissions", "saved for")
        t.send("/permissions remove")
        t.choose("Remove which rule?", "1")
        t.wait_for("Removed: allow Bash(mkdir")
        t.ask("/permissions mkdir one", "In default mode this asks.")
        assert_a_signal_ends_it_cleanly(t, model, project, signal.SIGTERM)


def test_modes_and_approving_a_plan(model, project, tmp_path):
    editor = tmp_path / "editor"
    editor.write_text('#!/bin/sh\nsed -i s/better/shorter/ "$1"\n')
    editor.chmod(0o755)
    model.script("A plan.", "A better plan.", call("Write", file_path="b", content=""), "Built.")
    with Terminal("--permission-mode", "bypass", env={"EDITOR": str(editor)}) as t:
        t.wait_for("bypass mode")
        for mode in ("default", "acceptEdits", "auto", "plan", "ask", "default"):
            t.press(SHIFT_TAB)
            t.wait_for(f"  {mode} mode · ")
        t.ask("/mode nonsense", "not a permission mode")
        t.ask("/mode plan", "The mode is plan")
        t.send("make it")
        t.choose("Go ahead with this plan?", "shorter please" + ENTER)
        t.wait_for("A better plan.")
        assert last_said(model) == "shorter please"
        t.choose("Go ahead with this plan?", control("g"))
        t.wait_for("A shorter plan.")
        t.choose("Go ahead with this plan?", SHIFT_TAB)
        t.choose("ask mode · y/n", "2")
        t.wait_for("Changed 1 file: b")
        t.wait_for("acceptEdits mode")
        assert (project / "b").exists()

        # Keys that arrive together, as a script sends them.
        t.wait_until_idle()
        model.script(call("Bash", command="tail -f /dev/null"), "Went on.")
        t.send("wait for ever")
        t.wait_for("s Bash tail")
        t.press(ESCAPE, "continue\n")
        t.wait_for("Went on.")
        assert last_said(model) == "continue"
        t.wait_until_idle()
        t.press("/rewind\nexit\n")
        assert t.exit_status() == 0


def test_closing_the_window_ends_buddy_and_its_children(model, project):
    model.script(call("Bash", command=SLEEPER))
    with Terminal("--allow", "Bash", "run it") as t:
        t.wait_for("sleep2ing")
        t.child.ptyproc.fileobj.close()
        wait_for(lambda: not t.child.isalive())
        assert t.child.exitstatus in (0, 128 + signal.SIGHUP)
    assert not is_running(int((project / "pid").read_text()))


def test_suspending_gives_the_shell_its_terminal_and_keeps_the_draft(model):
    model.script(call("Agent", prompt="look"), call("Glob", pattern="*"), "Nothing.", "Reported.")
    with Terminal("--norc", "-i", program="bash") as t:
        t.send(shlex.quote(BUDDY))
        t.wait_until_idle()
        t.press("half typed", control("z"))
        t.wait_for("Stopped")
        t.send("echo $((6 * 7))x; fg")
        t.wait_until(lambda: "42x" in t.text and t.caret_line == "> half typed")
        t.ask("", "Reported.")
        assert "● Agent" in t.text
        assert "● Glob" not in t.text, "a subagent's calls are live only"
        t.press(control("d"))
        t.wait_for("To go on")


def test_a_dumb_terminal_gets_no_escapes_and_can_approve(model, project):
    model.script(call("Write", file_path="a.txt", content="hi\n"), "**Wrote** it.")
    with Terminal(env={"TERM": "dumb"}) as t:
        t.wait_for("Buddy 0")
        t.press(SHIFT_TAB * 4, "write it\n")  # before the agent has loaded
        t.wait_for("[Enter for 1]")
        assert "1 + hi" in t.text
        t.press("y\n")
        t.wait_for("Wrote it.")
        t.send("/mode")
        t.wait_for("The mode is ask")
        t.send("/exit")
        assert t.exit_status() == 0
        assert b"\x1b" not in t.raw
    assert (project / "a.txt").read_text() == "hi\n"
