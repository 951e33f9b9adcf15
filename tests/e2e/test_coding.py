"""The installed command does real work."""

import subprocess
import sys

from support.headless import run_job
from support.running import run_buddy
from support.scripted import call, calls

FIZZ = 'for n in range(1, 6):\n    print("Fizz" if n % 3 == 0 else n)\n'


def test_it_finds_and_fixes_a_failing_test_with_all_six_tools(model, project):
    (project / "calc.py").write_bytes(b"def add(a, b):\r\n    return a - b\r\n")
    (project / "test_calc.py").write_text(
        "import unittest, calc\n"
        "class Test(unittest.TestCase):\n"
        "    def test_add(self): self.assertEqual(calc.add(2, 2), 4)\n"
    )
    test = {"command": "python -B -m unittest"}
    model.script(
        calls(("Bash", test), text="Running the tests."),
        calls(("Glob", {"pattern": "**/*.py"}), ("Grep", {"pattern": "def add"})),
        call("Read", file_path="calc.py"),
        call("Edit", file_path="calc.py", old_string="a - b", new_string="a + b"),
        call("Write", file_path="docs/NOTES.md", content="add() now adds.\n"),
        calls(("Bash", test)),
        "Fixed.",
    )
    done = run_buddy("-p", "--allow", "Edit", "--allow", "Bash(python *)", "fix the test")
    assert (done.returncode, done.stdout) == (0, "Fixed.\n")
    failed, globbed, grepped, read, *_, passed = model.results
    assert "FAILED" in failed
    assert "test_calc.py" in globbed
    assert grepped.strip() == "calc.py"
    assert "return a - b" in read
    assert "OK" in passed
    assert (project / "calc.py").read_bytes() == b"def add(a, b):\r\n    return a + b\r\n"
    assert (project / "docs/NOTES.md").read_text() == "add() now adds.\n"
    for shown in ("Running the tests.", "Edit calc.py", "a + b", "exit status 1", "exit status 0"):
        assert shown in done.stderr
    assert "\x1b" not in done.stderr


def test_it_writes_and_runs_fizz_and_a_second_run_must_read_it_first(model, project):
    model.script(call("Write", file_path="fizz.py", content=FIZZ))
    model.script(call("Bash", command="python fizz.py"), "done")
    assert run_job("-p", "fizz", "--permission-mode", "bypass").returncode == 0
    assert "1\n2\nFizz\n4\n5" in model.results[1]

    def rewrite():
        return call("Write", file_path="fizz.py", content="print(1)\n")

    kept = []
    model.script(rewrite(), lambda _: kept.append((project / "fizz.py").read_text()) or read)
    model.script(rewrite(), "done")
    read = call("Read", file_path="fizz.py")
    assert run_job("-p", "again", "--permission-mode", "bypass").returncode == 0
    assert "Read" in model.results[0]
    assert kept == [FIZZ]
    assert (project / "fizz.py").read_text() == "print(1)\n"


def test_the_library_leaves_nothing_open(model):
    program = """
import asyncio, buddy
async def main():
    async with buddy.create_agent(permission_mode="bypass") as agent:
        print((await agent.reply("go")).text)
        async for event in agent.stream("more"):
            if isinstance(event, buddy.ToolProgress):
                break
# The debug loop's notes on slow steps depend on the machine's load.
with asyncio.Runner() as runner:
    runner.get_loop().slow_callback_duration = 600
    runner.run(main())
"""
    model.script(call("Bash", command="sleep 999", run_in_background=True), "started")
    model.script(call("Bash", command="echo waiting; sleep 999"))
    done = subprocess.run([sys.executable, "-X", "dev", "-c", program], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"started\n", b"")
