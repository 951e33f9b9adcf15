"""The calls of one reply were all written before the model saw any of their results."""

import pytest

from support.agents import ask
from support.scripted import calls

READ = ("Read", {"file_path": "a.txt"})
WRITE = ("Write", {"file_path": "a.txt", "content": "new\n"})
EDIT = ("Edit", {"file_path": "a.txt", "old_string": "old", "new_string": "new"})
REWRITE = ("Write", {"file_path": "a.txt", "content": "first\n"})


async def test_a_write_beside_the_first_read_of_its_file_is_refused(model, project):
    (project / "a.txt").write_text("old\n")
    model.script(calls(READ, WRITE), "done")
    await ask(permission_mode="bypass")
    assert "You wrote this before you saw a.txt" in model.results[1]
    assert (project / "a.txt").read_text() == "old\n"


@pytest.mark.parametrize(
    "replies",
    [
        [[READ, WRITE], [WRITE]],
        [[READ, EDIT]],
        [[READ], [READ, WRITE]],
        [[READ], [REWRITE, WRITE]],
    ],
)
async def test_a_change_to_text_that_the_model_knew_goes_through(model, project, replies):
    (project / "a.txt").write_text("old\n")
    model.script(*(calls(*reply) for reply in replies), "done")
    await ask(permission_mode="bypass")
    assert (project / "a.txt").read_text() == "new\n"
