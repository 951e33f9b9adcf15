"""How undo describes what it did, and what it cannot do."""

import difflib
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from buddy.core.events import Diff
from buddy.core.text import counted, printable, sendable
from buddy.undo.log import Restoration
from buddy.undo.plan import Plan
from buddy.undo.scan import LARGEST_FILE
from buddy.undo.snapshot import ABSENT, MB, PathChange, PathState
from buddy.undo.store import Store

COMMITS = "Undo restores files only: commits, branches and the index stay as they are."
COMMANDS = (
    "Not covered: what commands changed in ignored folders, outside the workspace, "
    "or from a background job."
)
_UNSAVED = {
    "ignored": "ignored files that a command changes",
    "large": f"files over {LARGEST_FILE // MB} MB that a command changes",
    "unreadable": "what cannot be read",
    "special": "pipes, sockets and devices",
    "repository": "a repository's own history",
    "moved": "what a command moved out of an ignored or large path",
}


def display_path(path: str, cwd: Path) -> str:
    """On one line, whatever the name holds."""
    shown = Path(path).relative_to(cwd) if Path(path).is_relative_to(cwd) else path
    return printable(str(shown)).replace("\n", "\\n")


def join_first(names: Sequence[str], most: int) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def reason_of(error: Exception) -> str:
    return f"{getattr(error, 'strerror', None) or error}".rstrip(".") + "."


def requests_named(numbers: Iterable[int]) -> str:
    names = [str(number) for number in sorted(numbers)]
    return f"request{'s' * (len(names) > 1)} {', '.join(names)}"


def missed_warnings(missed: Mapping[str, str], cwd: Path) -> dict[str, str]:
    """A sentence for each kind of path that changed unsaved."""
    by_kind = defaultdict(list)
    for path, kind in missed.items():
        by_kind[kind].append(display_path(path, cwd))
    return {
        kind: f"Undo does not cover {_UNSAVED.get(kind, kind)}: {join_first(paths, 10)}."
        for kind, paths in by_kind.items()
    }


def change_line(change: PathChange, cwd: Path) -> str:
    path, before, after = change
    name = display_path(path, cwd) + "/" * (before if after == ABSENT else after).is_folder
    return f"  {'removed ' if after == ABSENT else 'restored'}  {name}"


def kept_line(folder: str, cwd: Path) -> str:
    return f"  kept      {display_path(folder, cwd)}/ (it holds other files)"


def refusal(action: str, requests: Iterable[int], plan: Plan, cwd: Path) -> str:
    reasons = sorted((plan.obstacles or plan.conflicts).items())
    lines = [
        f"Cannot {action} {requests_named(requests)}, so no file was touched:",
        *(f"  {display_path(path, cwd)} {reason}" for path, reason in reasons),
    ]
    if not plan.obstacles:
        lines.append("Add --force to go on: it saves a copy of whatever it overwrites.")
    return "\n".join(lines)


def news_of(restoration: Restoration, cwd: Path) -> str:
    paths = join_first([display_path(change.path, cwd) for change in restoration.changes], 30)
    verb, when = ("redid", "after") if restoration.action == "redo" else ("undid", "before")
    return (
        f"The user {verb} the file changes of {requests_named(restoration.requests)}. These are as "
        f"they were {when} that work: {paths}. Read them again before you rely on them."
    )


def as_diffs(changes: Iterable[PathChange], store: Store, cwd: Path) -> Iterator[Diff]:
    """Whatever is not a change to text is put into words, so that one view shows it all."""
    for path, before, after in changes:
        old, new = _in_words(before, store), _in_words(after, store)
        if before.kind == after.kind and before.mode != after.mode:
            old, new = f"(mode {before.mode:o})\n{old}", f"(mode {after.mode:o})\n{new}"
        if before != after and (before.has_blob or after.has_blob or (old and new)):
            name = display_path(path, cwd) + " (deleted)" * (after == ABSENT)
            yield Diff(name, None if before == ABSENT else old, new)


def _in_words(version: PathState, store: Store) -> str:
    if version.is_folder:
        return "(folder)\n"
    data = _content(version, store)
    if b"\0" in data:
        return f"(binary, {counted(len(data), 'byte')}, {version.content[:8]})\n"
    return f"(link to {_text(data)})\n" if version.kind == "link" else _text(data)


def as_patch(changes: Iterable[PathChange], store: Store, cwd: Path) -> Iterator[str]:
    """Line by line, in git's format, which knows no folders and no change of kind."""
    for path, before, after in changes:
        steps = [(before, after)]
        if before.kind != after.kind:
            steps = [(before, ABSENT), (ABSENT, after)]
        for old, new in steps:
            if old != new and (old.has_blob or new.has_blob):
                yield from _file_patch(display_path(path, cwd), old, new, store)


def _file_patch(name: str, before: PathState, after: PathState, store: Store) -> Iterator[str]:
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


def _git_mode(version: PathState) -> str:
    return "120000" if version.kind == "link" else f"10{version.mode:04o}"


def _content(version: PathState, store: Store) -> bytes:
    return store.read(version.content) if version.has_blob else b""


def _text(data: bytes) -> str:
    return sendable(data.decode("utf-8", "surrogateescape"))
