"""Showing changes: as text for the screen, or as a patch for other programs."""

import difflib
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

from buddy.core.display import Diff
from buddy.core.text import counted, sendable
from buddy.host.snapshots.store import Store
from buddy.host.snapshots.versions import ABSENT, Change, Version
from buddy.sessions.undo.wording import short


def as_diffs(changes: Iterable[Change], store: Store, cwd: Path) -> Iterator[Diff]:
    """Whatever is not a change to text is put into words, so that one view shows it all."""
    for path, before, after in changes:
        old, new = _in_words(before, store), _in_words(after, store)
        if before.kind == after.kind and before.mode != after.mode:
            old, new = f"(mode {before.mode:o})\n{old}", f"(mode {after.mode:o})\n{new}"
        if before != after and (before.has_blob or after.has_blob or (old and new)):
            name = short(path, cwd) + " (deleted)" * (after == ABSENT)
            yield Diff(name, None if before == ABSENT else old, new)


def _in_words(version: Version, store: Store) -> str:
    if version.is_folder:
        return "(folder)\n"
    data = _content(version, store)
    if b"\0" in data:
        return f"(binary, {counted(len(data), 'byte')}, {version.content[:8]})\n"
    return f"(link to {_text(data)})\n" if version.kind == "link" else _text(data)


def as_patch(changes: Iterable[Change], store: Store, cwd: Path) -> Iterator[str]:
    """Line by line, in git's format, which knows no folders and no change of kind."""
    for path, before, after in changes:
        steps = [(before, after)]
        if before.kind != after.kind:
            steps = [(before, ABSENT), (ABSENT, after)]
        for old, new in steps:
            if old != new and (old.has_blob or new.has_blob):
                yield from _file_patch(short(path, cwd), old, new, store)


def _file_patch(name: str, before: Version, after: Version, store: Store) -> Iterator[str]:
    old_name, new_name = f"a/{name}", f"b/{name}"
    yield f"diff --git {old_name} {new_name}\n"
    if before == ABSENT:
        old_name = "/dev/null"
        yield f"new file mode {_git_mode(after)}\n"
    elif after == ABSENT:
        new_name = "/dev/null"
        yield f"deleted file mode {_git_mode(before)}\n"
    elif before.mode != after.mode:
        yield f"old mode {_git_mode(before)}\nnew mode {_git_mode(after)}\n"
    old, new = _content(before, store), _content(after, store)
    if old != new and (b"\0" in old or b"\0" in new):
        yield f"Binary files {old_name} and {new_name} differ\n"
        return
    old_lines, new_lines = ([*map(_text, io.BytesIO(data))] for data in (old, new))
    for line in difflib.unified_diff(old_lines, new_lines, old_name, new_name):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _git_mode(version: Version) -> str:
    return "120000" if version.kind == "link" else f"10{version.mode:04o}"


def _content(version: Version, store: Store) -> bytes:
    return store.read(version.content) if version.has_blob else b""


def _text(data: bytes) -> str:
    return sendable(data.decode("utf-8", "surrogateescape"))
