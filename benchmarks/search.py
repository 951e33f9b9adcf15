"""Grep and Glob on 50,000 files."""

import asyncio
from collections.abc import Iterator
from functools import partial

from measuring import Row, big_repository, compare, run, seconds

from buddy import Glob, Grep, ToolContext


def measure() -> Iterator[Row]:
    root = big_repository()
    context = ToolContext.at(root)
    grep, glob = partial(Grep().call, context), partial(Glob().call, context)
    cases = {
        "Grep for a rare word": (partial(grep, "needle", output_mode="content"), "-n needle"),
        "Grep for a word in every file": (partial(grep, "common"), "-l common"),
        "Glob, newest first": (partial(glob, "**/*.py"), "--files --sortr modified -g *.py"),
    }
    with asyncio.Runner() as runner:
        for name, (search, flags) in cases.items():
            ours = partial(seconds, lambda search=search: runner.run(search()))
            theirs = partial(seconds, partial(run, "rg", *flags.split(), cwd=root))
            yield compare(f"{name}, 50,000 files", ours, f"`rg {flags}`", theirs, 1.3)
