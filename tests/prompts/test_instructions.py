import os
from pathlib import Path

import pytest

from buddy.config.documents import MAX_BYTES, MAX_CHARS
from buddy.core.access import RunCommand
from buddy.core.conversation import Compacted, Conversation
from buddy.core.messages import reminder
from buddy.permissions.policy import Policy
from buddy.prompts.instructions import Instructions, touched_paths


def write(path, text):
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


@pytest.fixture
def working_in(project, home):
    def make(folder="."):
        cwd = project / folder
        return Instructions(cwd, project, home, Policy(cwd, project, home=home).can_read)

    return make


def test_the_users_own_come_first_then_the_root_down_to_the_working_folder(home, working_in):
    write("../AGENTS.md", "above the repository")
    write("a/CLAUDE.md", "outranked")
    write("a/b/AGENTS.md", "")
    write("a/b/c/AGENTS.md", "further down")
    wanted = [home / "AGENTS.md", "claude.md", "a/AGENTS.md", "a/b/.claude/CLAUDE.md"]
    paths = [write(path, f"\ufeffrule {n}\r\nmore\r\n") for n, path in enumerate(wanted)]
    sections = working_in("a/b").at_start(pytest.fail).lower().split("\n\n")
    assert sections == [
        f"instructions from {path}:\nrule {n}\nmore".lower() for n, path in enumerate(paths)
    ]


def test_links_inside_the_project_and_the_users_own_are_followed(home, working_in):
    Path("CLAUDE.md").symlink_to(write(".cursorrules", "shared"))
    (home / "AGENTS.md").symlink_to(write("../dotfiles/agents", "mine"))
    text = working_in().at_start(pytest.fail)
    assert ("shared" in text, "mine" in text) == (True, True)


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.symlink_to(write(".env", "SECRET")),
        lambda path: path.symlink_to(write("../notes.md", "SECRET")),
        lambda path: write(path, "SECRET" * MAX_BYTES),
        os.mkfifo,
        os.mkdir,
    ],
)
def test_an_unsafe_file_is_named_and_never_sent(project, working_in, make):
    write("sub/CLAUDE.md", "fallback")
    make(project / "sub/AGENTS.md")
    warnings = []
    at_start = working_in("sub").at_start(warnings.append)
    later = working_in().for_paths([project / "sub/x.py"], Conversation())
    assert at_start.endswith("fallback")
    assert "SECRET" not in at_start + later
    assert warnings[0].startswith(f"Skipped {project / 'sub/AGENTS.md'}: ")
    assert later == f"{warnings[0]}\n\n{at_start}"


def test_a_link_to_a_secret_is_refused_even_where_secrets_may_be_read(project):
    Path("AGENTS.md").symlink_to(write(".env", "SECRET"))
    assert Instructions(project, project, None, lambda path: True).at_start(print) == ""


def test_a_long_file_is_cut_and_both_sides_are_told(working_in):
    write("AGENTS.md", "x" * 2 * MAX_CHARS)
    warnings = []
    assert working_in().at_start(warnings.append).endswith("AGENTS.md for the rest.]")
    assert "Only the first 40,000 characters" in warnings[0]


def test_a_subfolders_file_arrives_once_and_again_after_compaction(project, working_in):
    write("AGENTS.md", "known from the start")
    write("../AGENTS.md", "outside")
    write("other/agents.md", "a page about agents")
    outer, inner = write("a/AGENTS.md", "outer"), write("a/b/CLAUDE.md", "inner")
    instructions, conversation = working_in(), Conversation()
    assert instructions.for_paths([project / "other/x", project / "a/../../x"], conversation) == ""
    touched = [project / "a/b/new/x.py", project / "a"]
    both = f"Instructions from {outer}:\nouter\n\nInstructions from {inner}:\ninner"
    assert instructions.for_paths(touched, conversation) == both
    conversation.add(reminder(both))
    assert instructions.for_paths(touched, conversation) == ""
    conversation.add(Compacted((), kept=0))
    assert instructions.for_paths(touched, conversation) == both


@pytest.mark.parametrize(
    ("command", "cwd", "arrives"),
    [
        ("cd api && make", ".", True),
        ("sed -n 1p 'api/x.py'", ".", True),
        ("grep a api/*.py", ".", True),
        ("make", "api", True),
        (f"ls . /; echo apis {'x' * 999}", ".", False),
    ],
)
def test_a_command_touches_the_folders_that_it_names(project, working_in, command, cwd, arrives):
    write("api/AGENTS.md", "Keep it stable.")
    write("api/x.py", "")
    touched = touched_paths([RunCommand(command, project / cwd)])
    assert ("Keep it stable." in working_in().for_paths(touched, Conversation())) == arrives
