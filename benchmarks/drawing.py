"""Drawing a long streamed reply on a terminal."""

import time
from collections.abc import Iterator
from functools import partial

import pexpect
from measuring import Row, compare, scripted_model

from support.running import BUDDY
from support.scripted import Response, ScriptedModel, delta, ending

KINDS = {
    "prose": ("", "Some **bold** text and `code` on line %d.\n"),
    "one code block": ("```python\n", "x = f(%d, 'a')  # a comment\n"),
}


def measure() -> Iterator[Row]:
    with scripted_model() as model:
        for kind in KINDS:
            long, short = (partial(draw, model, kind, lines) for lines in (20_000, 2000))
            yield compare(f"Drawing 20,000 lines of {kind}", long, "2,000", short, 12, runs=7)


def draw(model: ScriptedModel, kind: str, lines: int) -> float:
    opening, line = KINDS[kind]
    pieces = [opening, *(line % number for number in range(lines)), "\n\nTHE_END\n"]
    model.script("warmed", Response([*(delta(content=piece) for piece in pieces), ending()]))
    with pexpect.spawn(BUDDY, ["warm up"], timeout=300, maxread=65536) as buddy:
        buddy.delaybeforesend = None
        buddy.expect_exact("warmed")
        start = time.perf_counter()
        buddy.send("go\r")
        buddy.expect_exact("THE_END")
        return time.perf_counter() - start
