"""The files in which undo keeps its records, and the locks on them.

A log is apart from the journal, so `buddy undo` works while a REPL holds the conversation.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import lock_descriptor

from buddy.config.storage import refuse_newer
from buddy.core.errors import BuddyError
from buddy.host.records import Record, from_line, line_break_needed, open_private, to_line
from buddy.undo.snapshot import PathChange, PathState

FORMAT = "buddy-undo"
VERSION = 1


class BusyError(BuddyError):
    pass


class NothingToUndoError(BuddyError):
    pass


class UndoLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._unwritten: list[Record] = []

    def records(self) -> Iterator[Record]:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    record = from_line(line)
                    if record.get("type") == FORMAT:
                        refuse_newer(record, VERSION, self.path)
                    yield record

    def append(self, *records: Record) -> None:
        """What a full disk refuses now goes ahead of the next record."""
        self._unwritten += records
        if not self._unwritten:
            return
        with open_private(self.path) as file:
            if not self.path.stat().st_size:
                file.write(to_line(json.dumps({"type": FORMAT, "version": VERSION})))
            while self._unwritten:
                line = line_break_needed(file) + to_line(json.dumps(self._unwritten[0]))
                while line:
                    line = line[file.write(line) :]
                del self._unwritten[0]

    @contextmanager
    def locked(self, *, wait: bool = False) -> Iterator[None]:
        """Held while a call runs and while files are restored. A dead process holds nothing."""
        with open_private(self.path) as file:
            if not lock_descriptor(file.fileno(), blocking=wait):
                raise BusyError(
                    "Buddy is changing files in this conversation right now. "
                    "Let the call finish, or interrupt it, and try again."
                )
            yield


class UndoFolder:
    """Where undo keeps everything, for all conversations."""

    def __init__(self, home: Path) -> None:
        self.path = home / "undo"
        self.store = self.path / "store.git"
        self.latest = self.path / "latest"
        self.logs = self.path / "logs"
        self.saved = self.path / "saved"

    def log(self, session_id: str) -> UndoLog:
        return UndoLog(self.logs / f"{session_id}.jsonl")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Pruning holds this throughout, and everyone else passes it to lock a log."""
        with open_private(self.path / "lock") as file:
            lock_descriptor(file.fileno(), poll_interval=0.005)
            yield

    def enter(self, log: UndoLog, *, wait: bool = False) -> ExitStack:
        """Until the result is closed, the log is ours and nothing leaves the store."""
        held = ExitStack()
        with self.locked():
            held.enter_context(log.locked(wait=wait))
        return held


def as_rows(changes: Iterable[PathChange]) -> list[list[str]]:
    return [[str(part) for part in change] for change in changes]


def _from_rows(rows: list[list[str]]) -> list[PathChange]:
    return [PathChange(path, PathState.parse(was), PathState.parse(now)) for path, was, now in rows]


@dataclass
class Step:
    """One request's effect."""

    changes: list[PathChange] = field(default_factory=list)  # in the order of the calls
    missed: dict[str, str] = field(default_factory=dict)  # paths it changed unsaved, with the kind
    notes: list[str] = field(default_factory=list)  # whatever else undo cannot take back
    unsure: set[str] = field(default_factory=set)  # these changes may be the user's
    ran_commands: bool = False

    def extend(self, later: "Step") -> None:
        self.changes += later.changes
        self.missed |= later.missed
        self.notes = list(dict.fromkeys(self.notes + later.notes))
        self.unsure |= later.unsure
        self.ran_commands |= later.ran_commands

    @property
    def net_changes(self) -> list[PathChange]:
        """Without, say, a temporary file that it made and removed, unless the user touched that."""
        net: dict[str, PathChange] = {}
        touched = set()
        for path, before, after in self.changes:
            if path in net and net[path].after != before:
                touched.add(path)
            net[path] = PathChange(path, net[path].before if path in net else before, after)
        return [c for path, c in sorted(net.items()) if c.before != c.after or path in touched]

    @property
    def has_effect(self) -> bool:
        return bool(self.missed or self.notes or self.net_changes)


@dataclass
class Restoration:
    """One undo or redo."""

    action: str
    requests: list[int]
    changes: list[PathChange]
    steps: dict[int, Step] = field(default_factory=dict)  # those that an undo took back


@dataclass
class UndoState:
    done: dict[int, Step] = field(default_factory=dict)  # by request, the latest last
    undone: list[Restoration] = field(default_factory=list)
    finished: list[Restoration] = field(default_factory=list)
    told: int = 0  # how many of `finished` the model has heard of
    pruned_through: int = 0
    watch: Record | None = None  # the state before a call whose end is not recorded
    unfinished: Restoration | None = None

    @classmethod
    def read(cls, log: UndoLog) -> "UndoState":
        """A damaged record is skipped: no file is overwritten on the log's word alone."""
        state = cls()
        for record in log.records():
            with suppress(ValueError, LookupError, TypeError):
                state._apply(record)
        return state

    @property
    def undoable(self) -> list[int]:
        return [request for request, step in self.done.items() if step.has_effect]

    def _apply(self, record: Record) -> None:
        match record["type"]:
            case "watch":
                if self.watch:
                    self._add(self.watch["request"], Step(notes=["The record of a call is lost."]))
                self.watch = record
            case "step":
                changes = _from_rows(record["changes"])
                unsure = {change.path for change in changes if record["unsure"]}
                step = Step(changes, record["missed"], record["notes"], unsure, record["commands"])
                self._add(record["request"], step)
                self.watch = None
            case "restoring":
                changes = _from_rows(record["changes"])
                self.unfinished = Restoration(record["action"], record["requests"], changes)
            case "restored" if self.unfinished:
                self._finish(self.unfinished)
            case "told":
                self.told = record["count"]
            case "pruned":
                self.pruned_through = last = max(self.pruned_through, record["through"])
                self.done = {number: step for number, step in self.done.items() if number > last}
                self.undone = [undo for undo in self.undone if max(undo.requests) > last]

    def _add(self, request: int, step: Step) -> None:
        self.done[request] = self.done.pop(request, Step())
        self.done[request].extend(step)

    def _finish(self, restoration: Restoration) -> None:
        self.unfinished = None
        self.finished.append(restoration)
        if restoration.action == "redo":
            for request, step in self.undone.pop().steps.items():
                self._add(request, step)
        else:
            restoration.steps = {number: self.done.pop(number) for number in restoration.requests}
            self.undone.append(restoration)
