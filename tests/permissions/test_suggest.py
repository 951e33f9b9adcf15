import pytest
from hypothesis import given, settings
from hypothesis import strategies as st


@pytest.mark.parametrize(
    ("command", "rules"),
    [
        ("npm test -- --watch=false", ["Bash(npm test *)"]),
        ("npm run build && git add -A", ["Bash(npm run build *)", "Bash(git add *)"]),
        ("cd src && python -m pytest -q | tail", ["Bash(python -m pytest *)"]),
        ("python fizz.py", ["Bash(python fizz.py)"]),
        ("rm *.pyc", [r"Bash(rm \*.pyc)"]),
        ("git push origin main", ["Bash(git push origin main)"]),
        ("make test > log.txt", ["Edit(/**)", "Bash(make test *)"]),
        ("cat .env", ["Bash(cat .env)"]),
        ("python -c '\nprint(1)'", []),
        ("python - <<'EOF'\nprint(1)\nEOF", []),
        ("cat setup.sh | bash", []),
        ("find . -name '*.pyc' | xargs rm", []),
        ("rm $(cat list.txt)", []),
    ],
)
def test_offered_rules_are_narrow(judge, command, rules):
    verdict = judge().bash(command)
    assert (verdict.behavior, list(verdict.allow_rules)) == ("ask", rules)


def test_an_edit_is_remembered_for_its_folder_of_the_workspace(judge, project):
    assert judge().write("src/app.py").allow_rules == ("Edit(/**)",)
    assert judge(cwd=project / "src").write("app.py").allow_rules == ("Edit(/src/**)",)
    assert judge().write("out/f").allow_rules == (f"Edit(/{project.parent}/other/f)",)


def test_any_file_name_survives_being_put_in_a_rule(judge):
    @settings(max_examples=60)
    @given(st.text("ab *?[]{}(),\\!#~é\n", min_size=1, max_size=8))
    def check(name):
        session = judge()
        session.remember(session.write(f"../other/{name}"))
        assert session.write(f"../other/{name}").behavior == "allow"
        assert session.write("../other/z").behavior == "ask"

    check()
