"""How undo describes what it did, and what it cannot do."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from buddy.core.display import Diff
from buddy.core.text import counted, printable, sendable
from buddy.host.snapshots.scan import LARGEST_FILE, MB
from buddy.host.snapshots.store import Store
from buddy.host.snapshots.versions import ABSENT, Change, Version
from buddy.sessions.undo.history import Restoring
from buddy.sessions.undo.plan import Plan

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


def short(path: str, cwd: Path) -> str:
    """On one line, whatever the name holds."""
    shown = Path(path).relative_to(cwd) if Path(path).is_relative_to(cwd) else path
    return printable(str(shown)).replace("\n", "\\n")


def some(names: Sequence[str], most: int) -> str:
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
        by_kind[kind].append(short(path, cwd))
    return {
        kind: f"Undo does not cover {_UNSAVED.get(kind, kind)}: {some(paths, 10)}."
        for kind, paths in by_kind.items()
    }


def change_line(change: Change, cwd: Path) -> str:
    path, before, after = change
    name = short(path, cwd) + "/" * (before if after == ABSENT else after).is_folder
    return f"  {'removed ' if after == ABSENT else 'restored'}  {name}"


def kept_line(folder: str, cwd: Path) -> str:
    return f"  kept      {short(folder, cwd)}/ (it holds other files)"


def refusal(action: str, requests: Iterable[int], plan: Plan, cwd: Path) -> str:
    reasons = sorted((plan.obstacles or plan.conflicts).items())
    lines = [
        f"Cannot {action} {requests_named(requests)}, so no file was touched:",
        *(f"  {short(path, cwd)} {reason}" for path, reason in reasons),
    ]
    if not plan.obstacles:
        lines.append("Add --force to go on: it saves a copy of whatever it overwrites.")
    return "\n".join(lines)


def news_of(restoring: Restoring, cwd: Path) -> str:
    paths = some([short(change.path, cwd) for change in restoring.changes], 30)
    verb, when = ("redid", "after") if restoring.action == "redo" else ("undid", "before")
    return (
        f"The user {verb} the file changes of {requests_named(restoring.requests)}. These are as "
        f"they were {when} that work: {paths}. Read them again before you rely on them."
    )


def as_diffs(changes: Iterable[Change], store: Store, cwd: Path) -> Iterator[Diff]:
    """Whatever is not a change to text is put into words, so that one view shows it all."""
    with store:
        for path, before, after in changes:
            old, new = _as_text(before, store), _as_text(after, store)
            if before.kind == after.kind and before.mode != after.mode:
                old, new = f"(mode {before.mode:o})\n{old}", f"(mode {after.mode:o})\n{new}"
            if before != after and (before.has_blob or after.has_blob or (old and new)):
                yield Diff(short(path, cwd), None if before == ABSENT else old, new)


def _as_text(version: Version, store: Store) -> str:
    if not version.has_blob:
        return "(folder)\n" * version.is_folder
    data = store.read(version.content)
    if b"\0" in data:
        return f"(binary, {counted(len(data), 'byte')}, {version.content[:8]})\n"
    text = sendable(data.decode("utf-8", "surrogateescape"))
    return f"(link to {text})\n" if version.kind == "link" else text
