import re

import pytest

from buddy.ui.arguments import subcommand_parser
from support.scripted import as_json, call, fail
from support.settings import write

KEY = "sk-secret-0123456789abcdef"


@pytest.fixture
def doctor(capsys):
    def run(*argv):
        args = subcommand_parser("doctor").parse_args(argv)
        return args.run(args), capsys.readouterr().out

    return run


def test_each_setting_shows_with_its_source_but_the_key_does_not(doctor, model, home, project):
    write(".env", f"OPENAI_API_KEY={KEY}")
    config = write(home / "config.toml", 'max_turns = 9\npermissions.deny = ["Edit([b]a)"]')
    model.pages["/v1/models"] = as_json({"data": [{"id": "scripted-2"}]})
    model.script(call("get_weather", city="Paris"))
    status, shown = doctor("--effort", "low")
    rows = [re.split(r"\s{2,}", line.strip()) for line in shown.splitlines()]
    for row in (
        ["base_url", model.url, "OPENAI_BASE_URL"],
        ["api_key", "set", f"OPENAI_API_KEY in {project / '.env'}"],
        ["effort", "low", "--effort"],
        ["max_turns", "9", str(config)],
        ["deny", "Edit([b]a)", str(config)],
        ["warn", "scripted is not among them. Did you mean scripted-2?"],
        ["ok", "The model calls tools."],
    ):
        assert row in rows
    assert status == 0 and KEY not in shown and "window is unknown" in shown


def test_ollamas_small_window_is_a_warning(doctor, model):
    model.pages["/api/ps"] = as_json({"models": [{"name": "m:latest", "context_length": 4096}]})
    model.script(call("get_weather", city="Paris"))
    status, shown = doctor("--provider", "ollama", "--base-url", model.url, "--model", "m")
    assert status == 0 and re.search(r"warn .*4,096.*OLLAMA_CONTEXT_LENGTH", shown)
    model.script(call("get_weather", city="Paris"))
    _, shown = doctor("--provider", "ollama", "--base-url", model.url, "--model", "unlisted")
    assert re.search(r"warn .*unknown.*OLLAMA_CONTEXT_LENGTH", shown)


@pytest.mark.parametrize(
    ("reply", "said"), [(fail(401, f"bad {KEY}"), "bad"), ("Sunny.", "--jinja")]
)
def test_a_failed_trial_exits_1(doctor, model, monkeypatch, reply, said):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    model.script(reply)
    status, shown = doctor()
    assert status == 1 and re.search(f"fail .*{said}", shown) and KEY not in shown


def test_with_no_model_it_still_shows_the_rest(doctor):
    status, shown = doctor()
    assert status == 2 and "permission_mode" in shown and "buddy setup" in shown


def test_a_language_server_on_path_gets_a_table_that_loads(doctor, home, project, monkeypatch):
    write("bin/ty", "").chmod(0o755)
    monkeypatch.setenv("PATH", str(project / "bin"))
    _, shown = doctor()
    write(home / "config.toml", re.search(r"\[language_servers.ty\](\n.*){3}", shown)[0])
    _, shown = doctor()
    assert "[language_servers" not in shown and re.search(r"language server +ty", shown)
    (project / "bin/ty").unlink()
    assert "ty, the language server ty, was not found" in doctor()[1]
