"""What a script sees of `buddy -p`: stdout, stderr and the exit status."""

import json
import signal
import socket
import subprocess
import threading
from subprocess import DEVNULL, PIPE

import pytest

from support.running import BUDDY, is_running, run_buddy, wait_for
from support.scripted import Response, call, calls, delta, ending, fail

KEY = "sk-0123456789abcdefghij"


def run_json(*args, **options):
    done = run_buddy("-p", "go", "--output-format", "json", *args, **options)
    assert "Traceback" not in done.stderr
    return done, json.loads(done.stdout)


def start(*args, stdin=DEVNULL):
    return subprocess.Popen([BUDDY, *args], stdin=stdin, stdout=PIPE, stderr=PIPE, text=True)


def test_stdout_holds_the_answer_alone_whatever_tools_print_or_attempts_fail(model, project):
    (project / "noisy.py").write_text(
        'import os\nprint("loading")\n'
        'def noisy():\n    """Noisy."""\n    print("printed"); os.system("echo spawned")\n'
        "TOOLS = [noisy]\n"
    )
    model.script(
        calls(("noisy", {}), text="thinking aloud"),
        Response([delta(content="void attempt"), None]),
        Response([delta(reasoning_content="hmm"), delta(content="答案 [bold]"), ending()]),
    )
    done = run_buddy("-p", "go", "--tools-file", "noisy.py", "--allowedTools", "noisy", "--quiet")
    assert (done.returncode, done.stdout) == (0, "答案 [bold]\n")
    assert all(word in done.stderr for word in ("loading", "printed", "spawned", "Retry 1"))
    assert "thinking aloud" not in done.stderr


def test_a_refusal_is_listed_names_the_flag_and_exits_3(model, project):
    model.script(call("Write", file_path="probe.txt", content="x"), "could not")
    done, result = run_json("--permission-mode", "dontAsk")
    assert (done.returncode, result["is_error"], result["result"]) == (3, True, "could not")
    [denial] = result["permission_denials"]
    assert denial["tool_name"] == "Write"
    assert denial["tool_input"] == {"file_path": "probe.txt", "content": "x"}
    assert "--allow" in done.stderr
    assert not (project / "probe.txt").exists()


def test_a_refusal_by_the_users_own_rule_is_listed_and_no_failure(model):
    model.script(call("Bash", command="rm -r x"), "fine")
    done, result = run_json("--permission-mode", "bypassPermissions", "--deny", "Bash(rm *)")
    assert (done.returncode, result["subtype"], result["is_error"]) == (0, "success", False)
    assert len(result["permission_denials"]) == 1
    assert (result["num_turns"], result["usage"]["input_tokens"]) == (2, 200)
    assert result["total_cost_usd"] is None


def test_a_limit_outranks_a_refusal(model):
    model.script(call("Bash", command="touch x"))
    done, result = run_json("--max-turns", "1")
    assert (done.returncode, result["subtype"]) == (4, "error_max_turns")
    assert "--max-turns" in result["errors"][0]
    assert "result" not in result


def test_a_bad_key_fails_at_once_outranks_a_refusal_and_is_masked(model):
    model.script(call("Bash", command="touch x"), fail(401, f"{KEY} is wrong"))
    done, result = run_json(env={"OPENAI_API_KEY": KEY})
    assert (done.returncode, result["api_error_status"], len(model.received)) == (1, 401, 2)
    assert (result["subtype"], len(result["permission_denials"])) == ("error_during_execution", 1)
    assert KEY not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ([], "OPENAI_API_KEY"),
        (["--json-schema", '{"type": "nope"}'], "not a valid schema"),
        (["--model", "x", "--base-url", "{url}", "--max-budget-usd", "1"], "needs a price"),
    ],
)
def test_bad_settings_exit_2_with_valid_json_before_any_request(
    model, monkeypatch, args, complaint
):
    monkeypatch.delenv("OPENAI_BASE_URL")
    done, result = run_json(*(arg.replace("{url}", model.url) for arg in args))
    assert (done.returncode, result["is_error"], model.received) == (2, True, [])
    assert complaint in result["errors"][0]
    assert complaint in done.stderr


@pytest.mark.parametrize(("check", "status"), [("true", 0), ("false", 1)])
def test_the_exit_status_is_that_of_the_check_even_if_nothing_changed(model, check, status):
    model.otherwise = "done"
    done, result = run_json("--verify", check)
    assert (done.returncode, result["verified"]) == (status, not status)


def test_structured_output_stands_alone_on_stdout(model, project):
    (project / "schema.json").write_text('{"type": "array"}', encoding="utf-8-sig")
    model.script("no", '```json\n["é"]\n```')
    done = run_buddy("-p", "go", "--json-schema", "schema.json")
    assert (done.returncode, done.stdout) == (0, '["é"]\n')


def test_structured_output_that_never_fits_exits_1(model):
    model.otherwise = "no"
    done, result = run_json("--json-schema", '{"type": "array"}')
    assert (done.returncode, result["subtype"]) == (1, "error_max_structured_output_retries")


def test_stream_json_is_one_object_a_line_and_never_holds_the_key(model, project):
    (project / "a.txt").write_text(f"{KEY}\u2028\x1b[2J")
    model.script(fail(503, headers={"retry-after": "0"}), call("Read", file_path="a.txt"))
    model.script(Response([delta(content=f"it is {KEY[:9]}"), delta(content=KEY[9:]), ending()]))
    flags = ["--output-format", "stream-json", "--verbose", "--include-partial-messages"]
    done = run_buddy("-p", "go", *flags, env={"OPENAI_API_KEY": KEY})
    init, retry, use, answer, *deltas, _, result = map(json.loads, done.stdout.splitlines())
    assert (init["subtype"], init["cwd"], init["tools"][0]) == ("init", str(project), "Read")
    assert (retry["subtype"], retry["error_status"]) == ("api_retry", 503)
    assert use["message"]["content"][0]["id"] == answer["message"]["content"][0]["tool_use_id"]
    assert "".join(line["event"]["delta"]["text"] for line in deltas) == result["result"]
    assert result["session_id"] == init["session_id"]
    assert KEY not in done.stdout + done.stderr
    assert "\x1b" not in done.stdout + done.stderr


def test_piped_text_is_the_request_and_continuing_finds_it(model):
    model.script("one", "two")
    assert run_buddy(stdin="\ufeffcaf\udce9?").stdout == "one\n"
    assert model.requests[0]["messages"][-1]["content"] == r"caf\xe9?"
    assert run_buddy("-p", "-c", "and", "then").stdout == "two\n"
    assert [m["content"] for m in model.requests[1]["messages"][2:]] == ["one", "and then"]


def test_a_slow_pipe_is_awaited_aloud_and_a_silent_socket_is_skipped(model):
    model.otherwise = "ok"
    ours, theirs = socket.socketpair()
    with (
        ours,
        theirs,
        start("-p", "one", stdin=PIPE) as slow,
        start("-p", "two", stdin=theirs) as s,
    ):
        assert s.communicate()[0] == "ok\n"
        assert "--no-stdin" in slow.stderr.readline()
        assert slow.communicate("late input")[0] == "ok\n"
    assert "one" in model.last_text
    assert "late input" in model.last_text


def test_a_while_read_loop_keeps_its_list(model, project):
    (project / "list").write_text("first\nsecond\n")
    model.otherwise = lambda request: request["messages"][-1]["content"]
    loop = 'while read item; do "$0" -p "$item"; done < list'
    assert subprocess.check_output(["bash", "-c", loop, BUDDY]) == b"first\nsecond\n"


def test_input_past_the_limit_is_refused(model):
    done = run_buddy("-p", "go", stdin="x" * (10 * 1024 * 1024 + 1))
    assert (done.returncode, model.received) == (2, [])
    assert "10 MB" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_valid_json_and_no_child(model, project, number):
    model.script(
        call("Bash", command="sleep 999 & echo $! > job"),
        call("Bash", command="sleep 999 | cat & echo $! > pid; wait"),
    )
    with start("-p", "go", "--permission-mode", "bypass", "--output-format", "json") as buddy:
        pid = wait_for(lambda: (project / "pid").exists() and (project / "pid").read_text())
        buddy.send_signal(number)
        stdout, stderr = buddy.communicate()
    assert (buddy.returncode, json.loads(stdout)["is_error"]) == (128 + number, True)
    assert "Traceback" not in stderr
    assert not is_running(int(pid)) and not is_running(int((project / "job").read_text()))


def test_a_closed_stdout_ends_the_run_quietly(model):
    closed = threading.Event()
    model.otherwise = lambda _: closed.wait() and call("Bash", command="sleep 999")
    with start("-p", "go", "--allow", "Bash", "--output-format", "stream-json") as buddy:
        buddy.stdout.readline()
        buddy.stdout.close()
        closed.set()
        stderr = buddy.stderr.read()
    assert buddy.returncode == 141
    assert "Error" not in stderr


def test_a_project_command_is_expanded_and_nothing_is_stored_on_request(model, project, home):
    (project / ".claude/commands").mkdir(parents=True)
    (project / ".claude/commands/greet.md").write_text("Greet $ARGUMENTS warmly.")
    model.script(call("Bash", command="touch x"), "hello")
    stored = set(home.rglob("*"))
    run_buddy("-p", "/greet the team", "--no-session-persistence", "--allow", "Bash")
    assert "Greet the team warmly." in model.last_text
    assert set(home.rglob("*")) == stored
