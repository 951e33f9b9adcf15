"""The peak resident memory of a `-p` run's own process. Linux only."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from measuring import Row, big_repository, scripted_model

from support.running import BUDDY
from support.scripted import Response, ScriptedModel, call, fail
from support.wire import full_reply


def measure() -> Iterator[Row]:
    Path("a.py").write_text("x = 1\n")
    with scripted_model() as model:
        job = peak(
            model,
            call("Grep", pattern="x"),
            call("Read", file_path="a.py"),
            call("Edit", file_path="a.py", old_string="1", new_string="2"),
            call("Bash", command="touch b.py"),
        )
        yield Row("Peak memory of a run that searches, edits and runs", "", "", job, 80, " MB")
        for api in ("responses", "anthropic"):
            used = peak(model, full_reply(api), api=api)
            yield Row(f"Peak memory of one round with `--api {api}`", "", "", used, 80, " MB")
        quiet, flood = (
            peak(model, call("Bash", command=f"yes | head -c {n}")) for n in ("1", "1G")
        )
        sides = f"{flood:.0f} MB", f"1 byte: {quiet:.0f} MB"
        yield Row("More memory while a command prints 1 GB", *sides, flood - quiet, 20, " MB")
        big = peak(model, call("Bash", command="touch p0/d0/f0.py"), cwd=big_repository())
        yield Row("Peak memory of a run that snapshots 50,000 files", "", "", big, 80, " MB")


def peak(
    model: ScriptedModel, *steps: Response, api: str = "chat", cwd: Path | None = None
) -> float:
    readings = []

    def finish(request: object) -> Response:
        status = Path(f"/proc/{buddy.pid}/status").read_text()
        readings.append(int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6)
        return fail(401)  # which ends a run in every API

    model.script(*steps, finish)
    command = [BUDDY, "-p", "go", "--no-stdin", "--api", api, "--permission-mode", "bypass"]
    with subprocess.Popen(
        command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as buddy:
        buddy.communicate()
    return readings[0]
