"""Commands that run long, talk back or outlive Buddy, through the installed program."""

import os
import re
import signal
import subprocess
import sys
import urllib.request

import pytest

from support.commands import linux_only
from support.running import BUDDY, git, is_running, needs, run_buddy, wait_for
from support.scripted import call
from support.terminal import ESCAPE, Terminal, control

BYPASS = ("--permission-mode", "bypass")
SERVER = f"{sys.executable} -m http.server 0 --bind 127.0.0.1"
GATE = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))


def through_a_script():
    done = run_buddy("-p", "go", *BYPASS)
    assert done.returncode == 0, done.stderr
    return done.stderr


def at_the_prompt():
    with Terminal(*BYPASS, columns=200) as t:
        t.ask("go", "All done.")
        t.press(control("d"))
        assert t.exit_status() == 0
        return t.text


def typed(job, *texts):
    return [call("BashInput", job_id=job, text=text) for text in texts]


def two_hunks(project):
    git("init")
    (project / "list.txt").write_text("top\n" + "same\n" * 9 + "end\n")
    git("add", ".")
    git("commit", "-m", "first")
    (project / "list.txt").write_text("TOP\n" + "same\n" * 9 + "END\n")


@needs("vi")
@pytest.mark.parametrize("run", [through_a_script, at_the_prompt])
def test_a_server_a_long_build_pdb_git_add_and_vi(model, project, monkeypatch, run):
    monkeypatch.setenv("BASH_DEFAULT_TIMEOUT_MS", "3000")
    two_hunks(project)
    (project / "sum.py").write_text("total = 40\ntotal += 2\nprint(total)\n")

    def wait_for_the_port(request):
        is_shown = re.search(r"port \d+", model.results[0])  # `until` looks only at new output
        return call("BashOutput", job_id=1, until=r"port \d+", timeout=0 if is_shown else 60_000)

    def finish_the_build(request):
        (project / "go").touch()
        return call("BashOutput", job_id=2, timeout=60_000)

    model.script(
        call(
            "Bash", command=f"setsid {SERVER} &" if sys.platform == "linux" else f"nohup {SERVER} &"
        ),
        wait_for_the_port,
        call("Bash", command=f"echo compiling; {GATE}; echo linking; sleep 0.5; echo built"),
        finish_the_build,
        call("Bash", command=f"{sys.executable} -m pdb sum.py", tty=True, timeout=60_000),
        *typed(3, "next\nnext\np total * 2\n", "quit\n"),
        call("Bash", command="git add -p", tty=True, timeout=60_000),
        *typed(4, "n\n", "y\n"),
        call("Bash", command="vi note.txt", tty=True, timeout=60_000),
        *typed(5, "ihello\nworld\x1b", ":wq\n"),
        "All done.",
    )
    shown = run()
    pid = int(re.search(r"Still running: pid (\d+)", shown)[1])
    try:
        results = model.results
        port = re.search(r"port (\d+)", results[0] + results[1])[1]
        for _ in range(2):  # each request is logged, to a pipe that Buddy no longer reads
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/sum.py") as page:
                assert page.read().startswith(b"total = 40")
        assert f"keep running after Buddy exits: pid {pid}" in results[0]
    finally:
        os.kill(pid, signal.SIGKILL)
    assert results[2].startswith("compiling\n[It is still running, as job 2.")
    assert results[3] == "linking\nbuilt\n[Job 2 has ended with status 0.]"
    assert "(Pdb)" in results[4] and "\n84\n" in results[5]
    assert "+TOP" in results[7] and "+END" in results[8]
    assert re.findall(r"^\+(\w+)", git("diff", "--cached"), re.M) == ["END"]
    assert results[11].startswith("hello\nworld\n~\n") and "\x1b" not in "".join(results)
    assert (project / "note.txt").read_text() == "hello\nworld\n"


@linux_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_however_buddy_ends_only_what_detached_itself_goes_on(model, project, number):
    writer = f"sh -c '{GATE}; seq 50000; echo $$ >wrote; exec sleep 999'"
    model.script(
        call("Bash", command=f"nohup {writer} & echo $! >detached; sleep 999 & echo $! >>pids"),
        call(
            "Bash", command="timeout 999 sleep 999 & echo $! >>pids; wait", run_in_background=True
        ),
        call("Bash", command="sleep 999 & echo $! >>pids; read -p '? '", tty=True),
        call("Bash", command="setsid sleep 999 & sleep 1; echo $! >>pids; wait"),
    )
    pids = project / "pids"
    pids.touch()
    with subprocess.Popen([BUDDY, "-p", "go", *BYPASS], stdin=subprocess.DEVNULL) as buddy:
        wait_for(lambda: pids.read_text().count("\n") == 4)
        buddy.send_signal(number)
    detached = int((project / "detached").read_text())
    try:
        wait_for(lambda: not any(map(is_running, pids.read_text().split())))
        (project / "go").touch()
        wait_for((project / "wrote").exists)
    finally:
        os.kill(detached, signal.SIGKILL)


@needs("vi")
def test_the_users_own_command_gets_the_terminal_when_it_needs_one(model, project):
    two_hunks(project)
    model.script("Noted.")
    with Terminal() as t:
        t.send("!git add -p")
        t.wait_until(lambda: t.caret_line.startswith("(1/2) Stage"))
        t.send("y")
        t.wait_until(lambda: t.caret_line.startswith("(2/2) Stage"))
        t.ask("n", "exit status 0")
        t.send("!read -sp 'Password: ' p; echo got ${#p}")
        t.wait_until(lambda: t.caret_line == "Password:")
        t.ask("hunter2", "got 7")
        t.send("!TERM=linux vi -n note.txt")
        t.wait_for("~", 5)
        t.press("ihi", ESCAPE, ":wq\r")
        wait_for((project / "note.txt").exists)
        t.wait_until_idle()
        t.ask("!sleep 999 & echo $! >pid; echo $((6 * 7))", "42")
        t.ask("go on", "Noted.")
        assert is_running((project / "pid").read_text().strip())
    assert re.findall(r"^\+(\w+)", git("diff", "--cached"), re.M) == ["TOP"]
    assert "+END" in model.last_text and "got 7" in model.last_text
    assert "hunter2" not in model.last_text + t.text
