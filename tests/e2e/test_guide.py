"""The guide, followed as a new user would. Buddy must print what the page shows."""

import re
from pathlib import Path

import pytest

from support.commands import needs_sandbox
from support.manual import run_shell, snippets
from support.scripted import call
from support.terminal import Terminal

PAGE = "docs/guide.md"
VARYING = r"…|\d\.\d{3}s|\b[0-9a-f]{7}\b"  # what the page leaves out, a duration, a commit


def pattern(shown):
    return "(?s)" + ".*?".join(map(re.escape, re.split(VARYING, shown.strip())))


def replay(terminal, shown):
    """Type each line that follows a `> `, and wait until the screen has all of `shown`."""
    for before, part in re.findall(r"(?ms)(^> [^\n]*|\A)(.*?)(?=^> |\Z)", shown):
        if before:
            terminal.wait_until_idle()
            terminal.send(before.removeprefix("> "))
        terminal.wait_until(lambda seen=before + part: re.search(pattern(seen), terminal.text))


def check_console(shown):
    """Run the lines that follow a `$ ` in one shell, and compare the rest with what they print."""
    command = r"(?m)^\$ ((?:.*\\\n)*.*\n)"
    printed = run_shell("exec 2>&1\n" + "".join(re.findall(command, shown))).stdout
    assert re.fullmatch(pattern(re.sub(command, "", shown)), printed.strip()), printed


def edit_cart(old, new):
    edit = call("Edit", file_path="cart.py", old_string=old, new_string=new)
    return call("Read", file_path="cart.py"), edit


@pytest.fixture
def shop(monkeypatch):
    _, make_project = snippets(PAGE, "Install")
    assert run_shell(make_project).returncode == 0
    monkeypatch.chdir(Path.home() / "buddy-shop")


@needs_sandbox
def test_a_change_an_undo_and_auto_at_the_prompt(model, shop):
    model.script(
        *edit_cart("price for", "price * quantity for"),
        call("Bash", command="python3 -m unittest"),
        "`total()` ignored the quantity. It now counts it, and the test passes.",
        call("Bash", command="git switch -c tidy && mkdir tests && git mv test_cart.py tests"),
        call("Bash", command="git commit -qm 'Move the test'"),
        "The test is now in `tests/`, committed on the branch `tidy`.",
    )
    question, outcome = snippets(PAGE, "A first change")
    with Terminal(columns=88, rows=40) as terminal:
        replay(terminal, question)
        terminal.choose("Allow Edit", "1")
        terminal.choose("Allow Bash", "1")
        later = [*snippets(PAGE, "Take it back"), *snippets(PAGE, "Let it work unasked")]
        for shown in (outcome, *later):
            replay(terminal, shown)


@needs_sandbox
def test_a_script(model, shop):
    model.script(
        "total() adds up the prices and ignores the quantities.",
        *edit_cart("):\n", '):\n    """Add up a cart."""\n'),
        *["I added the docstring, but that check cannot pass."] * 4,
        *edit_cart("price for", "price * quantity for"),
        "total() now multiplies each price by its quantity.",
    )
    for shown in snippets(PAGE, "A script"):
        check_console(shown)


def test_a_first_tool(model):
    tool, shown = snippets(PAGE, "A first tool")
    Path("stock.py").write_text(tool)
    model.script(call("in_stock", item="mug"), "There are 12 mugs left.")
    check_console(shown)
