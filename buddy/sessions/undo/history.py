"""What each request of one conversation changed, and what was undone: its undo log, replayed."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from buddy.host.snapshots.versions import Change, Version
from buddy.sessions.records import Record
from buddy.sessions.undo.log import UndoLog


def as_rows(changes: Iterable[Change]) -> list[list[str]]:
    return [[str(part) for part in change] for change in changes]


def _from_rows(rows: list[list[str]]) -> list[Change]:
    return [Change(path, Version.parse(was), Version.parse(now)) for path, was, now in rows]


@dataclass
class Step:
    """One request's effect."""

    changes: list[Change] = field(default_factory=list)  # in the order of the calls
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
    def net_changes(self) -> list[Change]:
        """Without, say, a temporary file that it made and removed, unless the user touched that."""
        net: dict[str, Change] = {}
        touched = set()
        for path, before, after in self.changes:
            if path in net and net[path].after != before:
                touched.add(path)
            net[path] = Change(path, net[path].before if path in net else before, after)
        return [c for path, c in sorted(net.items()) if c.before != c.after or path in touched]

    @property
    def has_effect(self) -> bool:
        return bool(self.missed or self.notes or self.net_changes)


@dataclass
class Restoring:
    """One undo or redo."""

    action: str
    requests: list[int]
    changes: list[Change]
    steps: dict[int, Step] = field(default_factory=dict)  # those that an undo took back


@dataclass
class History:
    done: dict[int, Step] = field(default_factory=dict)  # by request, the latest last
    undone: list[Restoring] = field(default_factory=list)
    finished: list[Restoring] = field(default_factory=list)
    told: int = 0  # how many of `finished` the model has heard of
    pruned_through: int = 0
    watch: Record | None = None  # the state before a call whose end is not recorded
    unfinished: Restoring | None = None

    @classmethod
    def of(cls, log: UndoLog) -> "History":
        """A damaged record is skipped: no file is overwritten on the log's word alone."""
        history = cls()
        for record in log.records():
            with suppress(ValueError, LookupError, TypeError):
                history._apply(record)
        return history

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
                self.unfinished = Restoring(record["action"], record["requests"], changes)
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

    def _finish(self, restoring: Restoring) -> None:
        self.unfinished = None
        self.finished.append(restoring)
        if restoring.action == "redo":
            for request, step in self.undone.pop().steps.items():
                self._add(request, step)
        else:
            restoring.steps = {number: self.done.pop(number) for number in restoring.requests}
            self.undone.append(restoring)
