"""The embedded model's first token, with and without its prompt cache on disk.

It needs the extra `local` and a model file in BUDDY_TEST_GGUF, and takes minutes.
"""

import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from measuring import Row, ratio

from support.running import BUDDY


def first_token(weights: str, folder: Path) -> float:
    """Seconds from launch to the first text, in a new folder."""
    folder.mkdir()
    flags = ("--output-format", "stream-json", "--include-partial-messages")
    command = [BUDDY, "--local-model", weights, *flags, "-p", "Say hello. Use no tool."]
    started = time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as buddy:
        next(line for line in buddy.stdout or () if '"text_delta"' in line)
        seconds = time.perf_counter() - started
        buddy.terminate()
    return seconds


def measure() -> Iterator[Row]:
    if weights := os.environ.get("BUDDY_TEST_GGUF"):
        first, second = (first_token(weights, Path(name)) for name in ("one", "two"))
        yield ratio("First token of a second `--local` run", second, first, "the first run", 0.25)
