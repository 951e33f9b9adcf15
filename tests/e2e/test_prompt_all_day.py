"""Seeing the work, jobs, attaching and the small commands, on a real pseudo-terminal."""

import base64
import os
import threading

import pytest
from PIL import Image

from support.running import git, is_running
from support.scripted import Response, call, calls, delta, ending
from support.settings import write
from support.terminal import DOWN, ENTER, ESCAPE, UP, Terminal, control

SLEEPER = "echo $$ > pid; echo sleep$((1 + 1))ing; exec sleep 600"


@pytest.fixture
def gate():
    event = threading.Event()
    yield event
    event.set()


def test_the_whole_conversation_can_be_searched_and_is_replayed(model, project, gate):
    def thinking():
        yield delta(reasoning_content="".join(f"thought {n}\n" for n in range(100)))
        gate.wait()
        yield from (delta(content="All **done**."), ending())

    write("a.py", "x = 1\n")
    model.script(
        call("Bash", command="echo the $((6 * 7))nd cause; seq 100; exit 3"),
        calls(("TaskCreate", {"subject": "An old task"}), ("Read", {"file_path": "a.py"})),
        call("Edit", file_path="a.py", old_string="x = 1", new_string="x = 2"),
        Response(thinking()),
    )
    with Terminal("do it") as t:
        t.choose("Allow Edit", "1")
        t.wait_for("thought 99")
        assert "thought 97" in t.visible and "thought 96" not in t.text
        gate.set()
        t.wait_for("All done.")
        t.wait_until_idle()
        assert "Thought: thought 0 thought 1" in t.text and "thought 99" not in t.text
        assert "● Bash echo" in t.text and "● Edit a.py" in t.text and "○" not in t.text
        assert "42nd cause" not in t.text

        t.press(control("o"))
        t.wait_until(lambda: "q closes" in t.visible and "thought 99" in t.visible)
        t.press("?42ND", ENTER)
        t.wait_until(lambda: "42nd cause" in t.visible and "q closes" in t.visible)
        t.press("g")
        t.wait_until(lambda: t.visible.startswith("> do it"))
        t.press("/thought 50", ENTER)
        t.wait_until(lambda: "thought 50" in t.visible and "q closes" in t.visible)
        t.press("q")
        t.wait_until_idle()
        t.ask("/copy", "Copied")
        assert b"\x1b]52;c;" + base64.b64encode(b"All **done**.") in t.raw
        t.ask("/rename The sum", "Renamed")
        t.ask("/export", "Wrote the conversation")
        t.ask("/status", "The sum")
        t.ask("/new", "This is a new conversation")
    assert "42nd cause" in next(project.glob("buddy-*.md")).read_text()

    gate.clear()
    model.script(Response(thinking()))
    with Terminal("-r", "the sum") as t:
        t.wait_for("All done.")
        assert all(each in t.text for each in ("● Bash echo", "- x = 1", "+ x = 2"))
        t.wait_until_idle()
        t.send("something else")
        t.wait_until(lambda: "thought 99" in t.visible)
        assert "An old task" not in t.visible.partition("something else")[2]


def test_jobs_the_queue_and_a_diff_while_it_works(model, project):
    git("init", "-q")
    write("mine.txt", "not committed\n")
    model.script(call("Bash", command=SLEEPER), "It is a job.", "Heard.")
    with Terminal("--allow", "Bash") as t:
        t.wait_until_idle()
        t.ask("/diff", "1 + not committed")
        t.send("run it")
        t.wait_for("│ sleep2ing")
        t.send("/diff")
        t.wait_for("1 + not committed", count=2)
        t.send("use tbas")
        t.wait_for("queued: use tbas")
        t.press(UP)
        t.wait_until(lambda: t.caret_line == "> use tbas" and "queued:" not in t.visible)
        t.press(control("u"), control("b"))
        t.wait_for("It is a job.")
        t.wait_until_idle()
        assert "tbas" not in model.last_text
        t.ask("/jobs", "is running")
        t.ask("/jobs 1", "sleep2ing")
        t.press(control("d"))
        t.wait_for("Leaving would stop 1 running job")
        t.ask("/jobs stop 1", "was stopped")
        assert not is_running(int((project / "pid").read_text()))

        t.press(ESCAPE, ESCAPE)
        t.choose("which request?", ESCAPE)
        t.wait_until_idle()
        t.send("/plan tidy up")
        t.choose("Go ahead with this plan?", ESCAPE)
        assert "tidy up" in model.last_text
        t.wait_for("plan mode")
        t.ask("/add-dir ..", "leave.")


def test_images_are_dragged_in_and_pasted(model, project, tmp_path):
    picture = tmp_path / "my shot.png"
    Image.new("RGB", (3, 3)).save(picture)
    xclip = write(tmp_path / "bin" / "xclip", f'#!/bin/sh\ncat "{picture}"\n')
    xclip.chmod(0o755)
    env = {"PATH": f"{xclip.parent}:{os.environ['PATH']}", "DISPLAY": ":9", "WAYLAND_DISPLAY": ""}
    model.otherwise = "Seen."
    with Terminal(env=env, columns=200) as t:
        t.wait_until_idle()
        t.paste(str(picture))
        t.ask("what is this?", "Seen.")
        assert model.last_text.count("data:image/png") == 1
        t.press(control("v"))
        t.wait_for("> [Image 1]")
        t.ask(" and this?", "Seen.")
        assert model.last_text.count("data:image/png") == 2


def test_a_long_dialog_fits_a_small_window(model):
    options = [f"Option {n}, " + "which goes on and on " * 5 for n in range(6)]
    model.script(call("AskUser", question="Which of these? " * 7, options=options), "Chosen.")
    with Terminal("ask me", columns=45, rows=20) as t:
        t.wait_until(lambda: "Esc stops" in t.visible)
        assert "> ask me" in t.visible and "7. Something else" in t.visible
        t.press(DOWN * 5)
        t.wait_until(lambda: "❯ 6." in t.visible and "\n     goes on" in t.visible)
        t.press(ENTER)
        t.wait_for("Chosen.")
        assert "❯" not in t.text and "Option 1" not in t.text
    assert "Option 5" in model.results[0]


def test_ctrl_d_before_the_banner_leaves(model):
    with Terminal() as t:
        t.press(control("d"))
        assert t.exit_status() == 0
