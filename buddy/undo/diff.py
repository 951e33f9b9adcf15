"""Showing changes: as diffs for the screen, and as a patch in git's format."""

import base64
import difflib
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from buddy.config.storage import project_root
from buddy.core.events import Diff
from buddy.core.text import counted, sendable
from buddy.undo.paths import ABSENT, MB, PathChange, PathState
from buddy.undo.report import display_path
from buddy.undo.store import Store

LARGEST_COMPARED = MB  # in an exact patch a larger text is given whole, for comparing is slow
_BINARY_LINE_BYTES = 52
_NO_BLOB = "0" * 40


def as_diffs(changes: Iterable[PathChange], store: Store, cwd: Path) -> Iterator[Diff]:
    """Yield a diff for each file. What is no change to text is put into words."""
    for path, before, after in changes:
        old, new = _in_words(before, store), _in_words(after, store)
        if before.kind == after.kind and before.mode != after.mode:
            old, new = f"(mode {before.mode:o})\n{old}", f"(mode {after.mode:o})\n{new}"
        if before != after and (before.has_blob or after.has_blob or (old and new)):
            name = display_path(path, cwd) + " (deleted)" * (after == ABSENT)
            yield Diff(name, None if before == ABSENT else old, new)


def _in_words(state: PathState, store: Store) -> str:
    if state.is_folder:
        return "(folder)\n"
    data = _content(state, store)
    if b"\0" in data:
        return f"(binary, {counted(len(data), 'byte')}, {state.content[:8]})\n"
    text = sendable(_text(data))
    return f"(link to {text})\n" if state.kind == "link" else text


def as_patch(
    changes: Iterable[PathChange], store: Store, cwd: Path, *, is_exact: bool = False
) -> Iterator[str]:
    """Yield the lines of a patch, with paths from the repository's top, as git expects.

    One that `is_exact` has the contents of binary files, and no path that git would refuse.
    """
    top = project_root(cwd)
    for path, before, after in changes:
        is_in_project = Path(path).is_relative_to(top)
        name = Path(path).relative_to(top).as_posix() if is_in_project else path
        if is_exact and (not is_in_project or ".git" in name.split("/")):
            continue
        steps = [(before, after)]
        if before.kind != after.kind:  # git knows no folders and no change of kind
            steps = [(before, ABSENT), (ABSENT, after)]
        for old, new in steps:
            is_same = (old.content, _git_mode(old)) == (new.content, _git_mode(new))
            if (old.has_blob or new.has_blob) and not is_same:
                yield from _file_patch(name, old, new, store, is_exact)


def _file_patch(
    name: str, before: PathState, after: PathState, store: Store, is_exact: bool
) -> Iterator[str]:
    old_name, new_name = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    yield f"diff --git {old_name} {new_name}\n"
    if before == ABSENT:
        old_name = "/dev/null"
        yield f"new file mode {_git_mode(after)}\n"
    elif after == ABSENT:
        new_name = "/dev/null"
        yield f"deleted file mode {_git_mode(before)}\n"
    elif _git_mode(before) != _git_mode(after):
        yield f"old mode {_git_mode(before)}\nnew mode {_git_mode(after)}\n"
    old, new = _content(before, store), _content(after, store)
    if old == new:
        return
    is_binary = b"\0" in old or b"\0" in new
    if is_exact and (is_binary or min(len(old), len(new)) > LARGEST_COMPARED):
        yield f"index {before.content or _NO_BLOB}..{after.content or _NO_BLOB}\nGIT binary patch\n"
        yield from _binary_hunk(new)
        yield from _binary_hunk(old)  # for `git apply --reverse`
    elif is_binary:
        yield f"Binary files {old_name} and {new_name} differ\n"
    else:
        old_lines, new_lines = ([*map(_text, io.BytesIO(data))] for data in (old, new))
        end = "\t" if " " in name else ""
        for line in difflib.unified_diff(old_lines, new_lines, old_name + end, new_name + end):
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _binary_hunk(data: bytes) -> Iterator[str]:
    yield f"literal {len(data)}\n"
    packed = zlib.compress(data)
    for start in range(0, len(packed), _BINARY_LINE_BYTES):
        piece = packed[start : start + _BINARY_LINE_BYTES]
        length = chr(len(piece) + (ord("A") - 1 if len(piece) <= 26 else ord("a") - 27))
        yield f"{length}{base64.b85encode(piece, pad=True).decode()}\n"
    yield "\n"


def _quoted(name: str) -> str:
    """Quote a name as git does, if it holds what would break a line of the header."""
    escaped = re.sub(
        r'[\x00-\x1f"\\\x7f\udc80-\udcff]', lambda odd: f"\\{os.fsencode(odd[0])[0]:03o}", name
    )
    return name if escaped == name else f'"{escaped}"'


def _git_mode(state: PathState) -> str:
    if state.kind == "link":
        return "120000"
    return "100755" if state.mode & 0o100 else "100644"


def _content(state: PathState, store: Store) -> bytes:
    return store.read(state.content) if state.has_blob else b""


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")
