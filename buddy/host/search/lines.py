"""What a search asks for, and the lines that come back, cut to a window around the match."""

import codecs
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Literal

Output = Literal["files", "counts", "lines"]

WINDOW_BYTES = 500  # of a long line, this much is kept
_LEAD_BYTES = 150  # ... starting this far before the match
_PIECE_BYTES = 64 * 1024
_LINE_RECORD = re.compile(rb"([^\0]*)\0(\d+)(?:-|:(\d+):)")


@dataclass(frozen=True)
class Query:
    pattern: str
    ignore_case: bool = False
    before: int = 0
    after: int = 0


@dataclass(frozen=True)
class Line:
    file: str
    number: int
    text: str
    is_match: bool


def parse_lines(stream: IO[bytes]) -> Iterator[Line]:
    r"""A match is `name\0number:column:text`, and a line of context is `name\0number-text`."""
    head = b""
    while piece := stream.readline(_PIECE_BYTES):
        head += piece
        if record := _LINE_RECORD.match(head):  # else the file's name has a newline in it
            name, number, column = record.groups()
            text = _window(stream, head[record.end() :], int(column or 1) - 1)
            yield Line(os.fsdecode(name).removeprefix("./"), int(number), text, bool(column))
            head = b""


def _window(stream: IO[bytes], piece: bytes, match_at: int) -> str:
    """Read to the end of the line that starts with `piece`, keeping only what is near the match."""
    is_short = len(piece.rstrip(b"\r\n")) <= WINDOW_BYTES
    start = 0 if is_short else max(match_at - _LEAD_BYTES, 0)
    kept, length = b"", 0
    while piece:
        text = piece.removesuffix(b"\n").removesuffix(b"\r")
        kept += text[max(start - length, 0) : max(start + WINDOW_BYTES - length, 0)]
        length += len(text)
        piece = b"" if piece.endswith(b"\n") else stream.readline(_PIECE_BYTES)
    goes_on = length > start + WINDOW_BYTES
    # Neither cut may leave half a character.
    if start:
        kept = "…".encode() + kept.lstrip(bytes(range(0x80, 0xC0)))
    shown = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(kept, not goes_on)
    return shown + "…" if goes_on else shown
