"""The embedded model's first token, with and without its prompt cache on disk.

It needs the extra `local` and a model file in BUDDY_TEST_GGUF, and takes minutes.
"""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from measuring import Row, ratio

from support.running import BUDDY


def first_token(weights: str, folder: Path) -> tuple[float, dict[str, int]]:
    """Seconds from launch to the first text, in a new folder, and that reply's usage."""
    folder.mkdir()
    flags = (
        "--output-format",
        "stream-json",
        "--include-partial-messages",
        "--max-output-tokens",
        "16",
    )
    command = [BUDDY, "--local-model", weights, *flags, "-p", "Say hello. Use no tool."]
    started = time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as buddy:
        lines = map(json.loads, buddy.stdout or ())
        next(line for line in lines if line["type"] == "stream_event")
        seconds = time.perf_counter() - started
        reply = next(line for line in lines if line["type"] == "assistant")
        buddy.terminate()
    return seconds, reply["message"]["usage"]


def measure() -> Iterator[Row]:
    if weights := os.environ.get("BUDDY_TEST_GGUF"):
        (first, _), (second, usage) = (first_token(weights, Path(name)) for name in ("one", "two"))
        yield ratio("First token of a second `--local` run", second, first, "the first run", 0.25)
        read, restored = usage["input_tokens"], usage["cache_read_input_tokens"]
        whole = f"the request: {read + restored:,}"
        yield Row("Tokens that it reads", f"{read:,}", whole, read / (read + restored), 0.25, "×")
