import asyncio
import subprocess
import sys

import pytest

from buddy.ui.repl import dialog
from buddy.ui.repl.commands.command import split_command
from buddy.ui.repl.completion import best_matches
from buddy.ui.repl.dialog import Choice, Dialog, Dialogs
from buddy.ui.repl.draft import Draft
from buddy.ui.repl.history import FILE_NAME, PromptHistory

KEY = "sk-0123456789abcdefghij"
YES_OR_NO = Dialog("Sure?", ["Yes", "No", "Other"], has_write_in=True, words={"y": 0})


@pytest.fixture
def draft(project, home):
    return Draft(project, home)


@pytest.fixture
def dialogs(draft, monkeypatch):
    monkeypatch.setattr(dialog, "QUIET", 0)
    return Dialogs(draft, redraw=lambda: None)


async def settled():
    for _ in range(5):
        await asyncio.sleep(0)


async def asking(dialogs, question=YES_OR_NO):
    task = asyncio.create_task(dialogs.ask(question))
    await settled()
    return task


def test_history_is_private_waits_for_the_key_and_survives_a_torn_line(draft, home):
    draft.history.store_string(f"early {KEY}")
    assert not (home / FILE_NAME).exists()
    draft.keep_secret((KEY,))
    with (home / FILE_NAME).open("a") as file:
        file.write('"torn\n')
    draft.history.store_string("two\nlines")
    assert list(PromptHistory(home).load_history_strings()) == [
        "two\nlines",
        "early [key hidden by Buddy]",
    ]
    assert (home / FILE_NAME).stat().st_mode & 0o077 == 0


def test_paths_match_loosely_with_the_best_first():
    paths = ["docs/rapid.md", "src/api/views.py", "a/p/i.txt", "src/Api.py", "other.c"]
    assert best_matches("api", paths) == [
        "src/Api.py",
        "docs/rapid.md",
        "src/api/views.py",
        "a/p/i.txt",
    ]
    assert best_matches("]^\\[", paths) == []


def test_a_request_that_begins_with_a_path_is_no_command():
    assert split_command("/etc/hosts is wrong") == (None, "")
    assert split_command("/compact the\ntests") == ("compact", "the\ntests")


async def test_a_draft_begun_before_a_question_never_answers_it(draft, dialogs):
    draft.buffer.text = "y"
    task = await asking(dialogs)
    assert not dialogs.has_keys
    assert not dialogs.answer_with_draft()
    dialogs.take_keys()
    dialogs.choose(1)
    assert await task == Choice(1)
    assert draft.buffer.text == "y"


async def test_a_word_typed_at_a_question_answers_it(draft, dialogs):
    task = await asking(dialogs)
    draft.buffer.text = "you should stop"
    assert not dialogs.answer_with_draft()
    draft.buffer.text = "Y"
    assert dialogs.answer_with_draft()
    assert await task == Choice(0)


async def test_a_write_in_gives_the_draft_back_even_when_interrupted(draft, dialogs):
    draft.buffer.text = "half a thought"
    task = await asking(dialogs)
    dialogs.choose(2)
    assert draft.buffer.text == ""
    task.cancel()
    await settled()
    assert (draft.buffer.text, dialogs.open) == ("half a thought", None)


async def test_questions_asked_together_take_turns(dialogs):
    first, second = await asking(dialogs), await asking(dialogs, Dialog("Next?", ["A", "B"]))
    dialogs.choose(0)
    dialogs.choose(0)  # a double press, before the next question has appeared
    await settled()
    assert (await first, second.done(), dialogs.open.question) == (Choice(0), False, "Next?")
    dialogs.choose(1)
    assert await second == Choice(1)


def test_the_prompt_shows_before_anything_slow_is_imported():
    probe = "import sys, buddy.ui.repl; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout
    slow = {"rich", "pydantic", "openai", "buddy.assemble"}
    assert {"prompt_toolkit", *slow} & set(loaded.split()) == {"prompt_toolkit"}
