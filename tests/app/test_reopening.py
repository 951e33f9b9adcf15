"""A new or resumed conversation loads everything afresh, and keeps only the user's choices."""

import pytest

from support.app import opened, send
from support.scripted import call, say
from support.settings import write

TOOL = '''
def wave() -> str:
    """Wave."""
    return "waved"

TOOLS = [wave]
'''


@pytest.fixture(params=["/clear", "/resume"])
async def reopen(request, model):
    """The line that leaves the open conversation for another."""
    model.otherwise = "Done."
    async with opened() as app:
        await send(app, "an earlier request")
    return "/clear" if request.param == "/clear" else f"/resume {app.status.session_id}"


async def test_a_tool_file_that_changed_does_not_run_before_a_new_answer(reopen, project):
    tool = write(".buddy/tools/t.py", TOOL)
    async with opened("Yes", "No") as app:
        assert "wave" in app.status.tools
        write(tool, f"open('ran', 'w').close()\n{TOOL}")
        await send(app, reopen, "/clear")
        assert [dialog.question for dialog in app.front.asked] == ["Trust this project?"] * 2
        assert "wave" not in app.status.tools
    assert not (project / "ran").exists()


async def test_a_new_deny_rule_is_loaded(reopen, model, home):
    async with opened(permission_mode="bypass") as app:
        write(home / "config.toml", '[permissions]\ndeny = ["Bash(touch *)"]')
        model.script(call("Bash", command="touch a"))
        await send(app, reopen, "go")
    assert "Permission denied" in model.results[-1]


async def test_jobs_that_end_with_the_conversation_are_named(reopen, model):
    async with opened(permission_mode="bypass") as app:
        model.script(call("Bash", command="sleep 600", run_in_background=True))
        await send(app, "go")
        app.front.shown.clear()
        await send(app, reopen)
        assert "sleep 600" in app.front.text


async def test_the_budget_goes_on(reopen, model, home):
    write(home / "config.toml", "[models.scripted]\nprice = { input = 1000, output = 1000 }")
    async with opened(max_budget_usd=1) as app:
        model.script(say("Dear.", {"prompt_tokens": 2000, "completion_tokens": 0}))
        await send(app, "go", reopen)
        asked = len(model.received)
        await send(app, "again")
    assert len(model.received) == asked
    assert "the budget is $1" in app.front.text


async def test_the_users_choices_stay(reopen):
    async with opened(allow=("Bash(make *)",), verify="false") as app:
        await send(app, "/mode acceptEdits", "/verify off", "/permissions remove 1", reopen)
        assert (app.status.mode, app.status.verify) == ("acceptEdits", None)
        await send(app, "/permissions")
    assert "There are no rules" in app.front.text


async def test_broken_settings_leave_the_open_conversation_as_it_is(reopen, model, home):
    async with opened() as app:
        await send(app, "remember plums")
        write(home / "config.toml", "not toml [")
        await send(app, reopen, "go on")
    assert "config.toml" in app.front.text
    assert "remember plums" in model.last_text


async def test_a_reload_that_fails_leaves_a_conversation_that_goes_on(model, home, tmp_path):
    model.otherwise = "Done."
    async with opened() as app:
        await send(app, "/resume nothing", f"/add-dir {home}", "remember plums")
        write(home / "tools" / "t.py", "not python (")
        await send(app, f"/add-dir {tmp_path}", "go on")
    assert "t.py" in app.front.text
    assert "remember plums" in model.last_text and "go on" in model.last_text


async def test_a_reload_that_is_interrupted_leaves_a_conversation_that_goes_on(model, tmp_path):
    model.otherwise = "Done."
    async with opened() as app:
        await send(app, "remember plums")
        app.agent._resources.callback(app.interrupt)
        await send(app, f"/add-dir {tmp_path}", "go on")
    assert "Interrupted." in app.front.text
    assert "remember plums" in model.last_text and "go on" in model.last_text


async def test_the_open_conversation_is_not_resumed_by_any_name(model):
    model.otherwise = "Done."
    async with opened() as app:
        await send(app, "hello", "/rename mine", "/resume mine", "/resume latest")
    assert app.front.text.count("is the open one") == 2
