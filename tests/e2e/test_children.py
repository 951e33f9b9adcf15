"""Nothing that a command started outlives Buddy. The gentler signals are in test_scripts."""

import subprocess

from support.commands import linux_only
from support.running import BUDDY, is_running, run_buddy, wait_for
from support.scripted import call

BYPASS = ("-p", "go", "--permission-mode", "bypass")


@linux_only
def test_even_kill_9_ends_the_command_and_the_jobs(model, project):
    model.script(
        call("Bash", command="sleep 999 & echo $! >>pids"),
        call("Bash", command="sleep 999 | cat & echo $! >>pids; wait"),
    )
    pids = project / "pids"
    pids.touch()
    with subprocess.Popen(
        [BUDDY, *BYPASS], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as buddy:
        wait_for(lambda: pids.read_text().count("\n") == 2)
        buddy.kill()
        assert "Traceback" not in buddy.communicate()[1]
    wait_for(lambda: not any(map(is_running, pids.read_text().split())))


def test_a_run_ends_its_jobs_silently_and_keeps_its_secrets(model, project, tmp_path):
    (project / ".env").write_text("DB_DATABASE=dev\n")
    (tmp_path / "tmp").mkdir()
    model.script(
        call("Bash", command="sleep 999 & echo $! >pid; seq 20000"),
        lambda _: call("Read", file_path=str(*tmp_path.glob("tmp/*/output-1.txt")), offset=9999),
        call("Bash", command="printenv DB_DATABASE OPENAI_API_KEY"),
        "Done.",
    )
    env = {"PYTHONDEVMODE": "1", "OPENAI_API_KEY": "made-up", "TMPDIR": str(tmp_path / "tmp")}
    done = run_buddy("-p", "go", "--quiet", "--allow", "Bash", env=env)
    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert "Warning" not in done.stderr and "Traceback" not in done.stderr
    assert "10000" in model.results[1]
    assert model.results[2] == "(no output)\n[Exit status 1.]"
    assert not is_running((project / "pid").read_text().strip())
    assert not any((tmp_path / "tmp").iterdir())
