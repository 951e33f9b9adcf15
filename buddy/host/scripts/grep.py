"""A stand-in for `rg` that prints what `rg --null` prints. The job arrives as JSON on stdin.

It is a process because nothing else can stop a regular expression that backtracks for ever.
"""

import codecs
import contextlib
import io
import json
import os
import re
import signal
import sys
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

_BINARY_PROBE = 64 * 1024
_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}


def _compile(pattern: str, ignore_case: bool) -> re.Pattern[str]:
    for name, members in _POSIX_CLASSES.items():
        pattern = pattern.replace(f"[:{name}:]", members)
    warnings.simplefilter("error", FutureWarning)  # about a set that rg would read otherwise
    return re.compile(pattern, re.IGNORECASE if ignore_case else 0)


def _lines(name: str, skip_binary: bool) -> Iterator[str]:
    with contextlib.suppress(OSError), Path(name).open("rb") as file:
        head = file.read(_BINARY_PROBE)
        file.seek(0)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding, errors = "utf-16", "replace"
        else:
            encoding, errors = "utf-8-sig", "surrogateescape"
        if skip_binary and "\0" in head.decode(encoding, errors):
            return
        for line in io.TextIOWrapper(file, encoding, errors, newline="\n"):
            yield line.removesuffix("\n").removesuffix("\r")


def _with_context(
    regex: re.Pattern[str], lines: Iterable[str], before: int, after: int
) -> Iterator[str]:
    waiting: deque[str] = deque(maxlen=before)
    shown_until = 0
    for number, line in enumerate(lines, 1):
        if match := regex.search(line):
            yield from waiting
            waiting.clear()
            column = len(line[: match.start()].encode(errors="surrogateescape")) + 1
            yield f"{number}:{column}:{line}\n"
            shown_until = number + after
        elif number <= shown_until:
            yield f"{number}-{line}\n"
        else:
            waiting.append(f"{number}-{line}\n")


def main() -> None:
    job = json.load(sys.stdin)
    if sys.platform != "win32":
        signal.alarm(job["seconds"])  # in case Buddy is killed and cannot stop it
    try:
        regex = _compile(job["pattern"], job["ignore_case"])
    except (re.error, Warning, OverflowError, RecursionError) as error:
        sys.exit(str(error))
    for name in job["files"]:
        lines = _lines(name, job["skip_binary"])
        records: Iterable[str]
        if job["output"] == "lines":
            records = _with_context(regex, lines, job["before"], job["after"])
        elif job["output"] == "counts":
            count = sum(1 for line in lines if regex.search(line))
            records = [f"{count}\n"] if count else []
        else:
            records = [""] if any(map(regex.search, lines)) else []
        for record in records:
            sys.stdout.buffer.write(os.fsencode(f"{name}\0{record}"))


if __name__ == "__main__":
    main()
