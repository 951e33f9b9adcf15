"""What the model has seen of each file, which decides what it may change."""

import bisect
import contextlib
import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from buddy.core.conversation import FileRead
from buddy.tools.context import ToolContext

Ranges = tuple[tuple[int, int], ...]

MAX_EDITABLE_BYTES = 50_000_000
END = 2**31 - 1  # a range that reaches the end of the file ends here, however long the file is
WHOLE: Ranges = ((1, END),)


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_of(ctx: ToolContext, path: Path) -> FileRead | None:
    return ctx.conversation.reads.get(os.path.realpath(path))


def record_read(ctx: ToolContext, read: FileRead) -> None:
    """Record what was shown of a file. Pages of the same content add up."""
    earlier = ctx.conversation.reads.get(read.path)
    if earlier and (earlier.digest, earlier.encoding) == (read.digest, read.encoding):
        seen = merge_ranges((*earlier.seen, *read.seen))
        read = replace(read, seen=seen, is_glimpse=read.is_glimpse and earlier.is_glimpse)
    elif earlier and earlier.digest == read.digest and read.is_glimpse:
        return  # Read was told the file's encoding, which a glimpse does not know
    read = replace(read, is_glimpse=read.is_glimpse and read.seen != WHOLE)
    if read != earlier and ctx.just_read is not None:
        ctx.just_read.add(read.path)
    ctx.conversation.add(read)


def is_just_read(ctx: ToolContext, path: Path) -> bool:
    return os.path.realpath(path) in (ctx.just_read or ())


def refresh(ctx: ToolContext, path: Path) -> None:
    """Accept what a hook made of the file just edited. Which lines moved where is unknown."""
    record = read_of(ctx, path)
    with contextlib.suppress(OSError):
        if record and path.is_file() and (digest := digest_of_file(path)) != record.digest:
            seen = WHOLE if record.seen == WHOLE else ()
            ctx.conversation.add(replace(record, digest=digest, seen=seen))


def merge_ranges(ranges: Iterable[tuple[int, int]]) -> Ranges:
    joined: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
        else:
            joined.append((first, last))
    return tuple(joined)


def covers(seen: Ranges, first: int, last: int) -> bool:
    nearest = bisect.bisect_right(seen, (first, END)) - 1
    return nearest >= 0 and last <= seen[nearest][1]


def first_unseen(seen: Ranges) -> int:
    return seen[0][1] + 1 if seen and seen[0][0] == 1 else 1


def seen_after_edit(seen: Ranges, lines: int, splices: Iterable[tuple[int, int, int]]) -> Ranges:
    """Follow an edit of a file of `lines` lines. New lines count as seen if those they replace did.

    A splice is the first line touched, how many lines are touched, and how many take their place.
    """
    flags = bytearray(lines)
    for first, last in seen:
        flags[first - 1 : last] = b"\1" * (min(last, lines) - first + 1)
    for first, old, new in sorted(splices, reverse=True):
        touched = slice(first - 1, first - 1 + old)
        flags[touched] = bytes([all(flags[touched])]) * new
    runs = re.finditer(b"\1+", flags)
    return tuple((run.start() + 1, END if run.end() == len(flags) else run.end()) for run in runs)
