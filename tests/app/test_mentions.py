"""`@file` means the same with `-p` as at the prompt, but approves nothing there."""

import pytest

from support.app import opened, send
from support.headless import run_job
from support.running import run_buddy
from support.settings import write


@pytest.fixture(autouse=True)
def files(model, project):
    model.otherwise = "Done."
    write("app.py", "plum = 1\n")
    write(project.parent / "outside.txt", "quince\n")


def test_the_argument_attaches_and_piped_text_does_not(model):
    write("other.py", "medlar = 1\n")
    assert run_buddy("-p", "explain @app.py.", stdin="and @other.py").returncode == 0
    assert "plum" in model.last_text
    assert "medlar" not in model.last_text


@pytest.mark.parametrize(
    "argv", [["see @../outside.txt"], ["see @gone.py"], ["see @app.py", "--tools", "Grep"]]
)
def test_with_p_a_mention_that_cannot_be_attached_stays_text(model, argv):
    assert run_job("-p", *argv).returncode == 0
    assert argv[0] in model.last_text
    assert "quince" not in model.last_text and "plum" not in model.last_text


def test_p_never_runs_a_users_command(model, project):
    assert run_job("-p", "!touch made").returncode == 0
    assert "!touch made" in model.last_text
    assert not (project / "made").exists()


async def test_at_the_prompt_naming_a_file_approves_reading_it(model):
    async with opened() as app:
        await send(app, "see @../outside.txt")
    assert "quince" in model.last_text
    assert not app.front.asked
