"""What the benchmarks share."""

import functools
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.scripted import ScriptedModel


@dataclass(frozen=True)
class Row:
    measure: str
    ours: str
    theirs: str
    result: float
    limit: float | None
    unit: str

    @property
    def is_missed(self) -> bool:
        return self.limit is not None and self.result > self.limit

    def __str__(self) -> str:
        digits = 2 if self.unit == "×" else 0
        result = f"{self.result:,.{digits}f}{self.unit}{' (missed)' if self.is_missed else ''}"
        limit = "" if self.limit is None else f"{self.limit:,}{self.unit}"
        return f"| {self.measure} | {self.ours} | {self.theirs} | {result} | {limit} |"


def compare(
    measure: str,
    ours: Callable[[], float],
    against: str,
    theirs: Callable[[], float],
    limit: float | None,
    runs: int = 11,
) -> Row:
    """The sides take turns, so that a busy moment costs both.

    The first turn only warms up. Of the rest, the one with the median ratio counts.
    """
    turns = [(ours(), theirs()) for _ in range(runs + 1)][1:]
    turns.sort(key=lambda turn: turn[0] / turn[1])
    return ratio(measure, *turns[runs // 2], against, limit)


def ratio(measure: str, ours: float, theirs: float, against: str, limit: float | None) -> Row:
    shown = f"{ours * 1000:,.1f} ms", f"{against}: {theirs * 1000:,.1f} ms"
    return Row(measure, *shown, ours / theirs, limit, "×")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run(*command: str | Path, cwd: Path | None = None) -> None:
    subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, check=True)


@contextmanager
def scripted_model() -> Iterator[ScriptedModel]:
    model = ScriptedModel()
    os.environ |= {"OPENAI_BASE_URL": model.url, "OPENAI_MODEL": "scripted", "OPENAI_API_KEY": "k"}
    try:
        yield model
    finally:
        model.close()


@functools.cache
def big_repository() -> Path:
    """50,000 committed files, ten to a folder. One in a thousand holds the word "needle"."""
    root = Path.home() / "big"
    for number in range(50_000):
        file = root / f"p{number // 500}" / f"d{number // 10}" / f"f{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"common = {number}\n" * 20 + ("" if number % 1000 else "needle = 1\n"))
    run("git", "init", cwd=root)
    run("git", "-c", "core.bigFileThreshold=1", "add", ".", cwd=root)  # straight into one pack
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid")
    run("git", *identity, "-c", "gc.auto=0", "commit", "-qm", "Start", cwd=root)
    return root
