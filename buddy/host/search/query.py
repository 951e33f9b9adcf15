"""What a search asks for, and the lines that come back, cut to a window around the match."""

import codecs
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import IO, Literal

from buddy.core.errors import ToolError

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


MAX_ALTERNATIVES = 200
PLAIN_NAME = re.compile(r"\.?\w[\w.-]*", re.ASCII)  # means the same in every dialect of glob


class NameFilter:
    """`**` and braces work, `*` matches dotfiles, and `!` excludes. With no glob, all pass."""

    def __init__(self, *globs: str, at_any_depth: bool = False) -> None:
        """With `at_any_depth`, a glob without a slash is about the base name, as in `rg`."""
        # Two hints that spare `rg` work. Where they are empty, they say nothing.
        self.base_names: list[str] = []  # every name that passes ends in one of these globs
        self.folders: list[str] = []  # ... and starts with these parts
        self._wanted: re.Pattern[str] | None = None
        self._unwanted: re.Pattern[str] | None = None
        if not globs:
            return
        wanted = _expand([glob for glob in globs if not glob.startswith("!")], at_any_depth)
        unwanted = _expand([glob[1:] for glob in globs if glob.startswith("!")], at_any_depth)
        if unwanted:
            self._unwanted = compile_globs([*unwanted, *(f"{glob}/**" for glob in unwanted)])
        if not wanted:
            return
        self._wanted = compile_globs(wanted)
        shared = posixpath.commonpath([posixpath.dirname(glob.lstrip("/")) for glob in wanted])
        self.folders = list(takewhile(PLAIN_NAME.fullmatch, shared.split("/")))
        base_names = [glob.rpartition("/")[2] for glob in wanted]
        if all(re.fullmatch(r"\*?[\w.-]+(\*[\w.-]*)?", name, re.ASCII) for name in base_names):
            self.base_names = base_names

    def __call__(self, names: Iterable[str]) -> list[str]:
        if self._wanted:
            names = filter(self._wanted.match, names)
        if unwanted := self._unwanted:
            names = (name for name in names if not unwanted.match(name))
        return list(names)


def _expand(globs: list[str], at_any_depth: bool) -> list[str]:
    import bracex

    try:
        plain = [
            one
            for glob in globs
            for one in bracex.expand(glob, keep_escapes=True, limit=MAX_ALTERNATIVES)
        ]
    except bracex.ExpansionLimitException:
        raise ToolError(f"The glob has over {MAX_ALTERNATIVES} alternatives. Use *.") from None
    plain = [f"**/{g}" if at_any_depth and "/" not in g.rstrip("/") else g for g in plain]
    return [g.removeprefix("./") + ("**" if g.endswith("/") else "") for g in plain]


def compile_globs(globs: list[str]) -> re.Pattern[str]:
    """One expression for them all. For none, it matches nothing."""
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX
    return re.compile("|".join(glob.translate(globs, flags=flags, limit=0)[0]) or "(?!)")
