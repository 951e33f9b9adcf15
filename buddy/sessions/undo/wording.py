"""How undo describes what it did, and what it cannot do."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from buddy.core.text import printable
from buddy.host.snapshots.scan import LARGEST_FILE
from buddy.host.snapshots.versions import ABSENT, MB, Change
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
