"""Carrying out an undo or a redo: plan, save, write down the intent, and only then touch files."""

import os
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from buddy.config.storage import make_private_folder
from buddy.core.errors import BuddyError, UsageError
from buddy.core.text import counted
from buddy.host.files import write_whole
from buddy.undo import report
from buddy.undo.log import (
    BusyError,
    NothingToUndoError,
    Step,
    UndoFolder,
    UndoLog,
    UndoState,
    as_rows,
)
from buddy.undo.plan import Plan
from buddy.undo.recorder import Recorder
from buddy.undo.snapshot import ABSENT, PathChange, PathState, is_real_folder
from buddy.undo.store import Store


def restore(changes: Sequence[PathChange], store: Store) -> None:
    """Give each path its `after`. They come sorted, so a folder precedes what it holds."""
    wanted = {Path(change.path): change.after for change in changes}
    with ExitStack() as afterwards:
        for folder in sorted({path.parent for path in wanted}):
            if is_real_folder(folder) and not os.access(folder, os.W_OK):
                mode = stat.S_IMODE(folder.stat().st_mode)
                folder.chmod(mode | stat.S_IRWXU)
                if folder not in wanted:
                    afterwards.callback(folder.chmod, mode)
        for path, version in reversed(wanted.items()):
            if is_real_folder(path.parent) and os.path.lexists(path):
                _remove_unless_reusable(path, version)
        for path, version in wanted.items():
            _create(path, version, store)
        for path, version in reversed(wanted.items()):
            if version.is_folder:  # last, for the mode may forbid writing in it
                path.chmod(version.mode)


def _remove_unless_reusable(path: Path, version: PathState) -> None:
    status = path.lstat()
    if stat.S_ISDIR(status.st_mode):
        if not version.is_folder:
            path.rmdir()
        return
    # Writing through a hard link changes its other names too: right only if it had them before.
    is_same_file = status.st_nlink == 1 or status.st_ino == version.inode
    is_writable = stat.S_ISREG(status.st_mode) and os.access(path, os.W_OK)
    if not (version.kind == "file" and is_same_file and is_writable):
        path.unlink()


def _create(path: Path, version: PathState, store: Store) -> None:
    if version.is_folder:
        path.mkdir(0o700, exist_ok=True)
    elif version.kind == "link":
        path.symlink_to(os.fsdecode(store.read(version.content)))
    elif version != ABSENT:
        write_whole(path, store.read(version.content), mode=version.mode, is_copy=True)


T = TypeVar("T")
View = Callable[[Iterable[PathChange], Store, Path], Iterator[T]]


class Restorer:
    """Undo, redo and rewind. Each returns the lines of a report to show."""

    def __init__(self, folder: UndoFolder, log: UndoLog, recorder: Recorder, cwd: Path) -> None:
        self._folder, self._log, self._recorder, self._cwd = folder, log, recorder, cwd
        self._store = Store(folder.store)

    def undo(self, force: bool) -> list[str]:
        with self._locked_state() as state:
            if not (requests := state.undoable[-1:]):
                raise NothingToUndoError(f"There is nothing to undo.{_pruning_note(state)}")
            lines = self._take_back(state, requests, force)
        # Going on to an earlier request unasked would undo work that the user meant to keep.
        if not state.done[requests[0]].net_changes:
            raise BuddyError("\n".join([*lines, "Undo again to go further back."]))
        return lines

    def rewind(self, request: int, force: bool) -> list[str]:
        with self._locked_state() as state:
            if 0 < request <= state.pruned_through:
                raise BuddyError(f"Files cannot go back that far.{_pruning_note(state)}")
            if not (requests := [number for number in state.undoable if number >= request]):
                raise NothingToUndoError(f"No file has changed since request {request} began.")
            return self._take_back(state, requests, force)

    def redo(self, force: bool) -> list[str]:
        with self._locked_state() as state:
            if state.unfinished and state.unfinished.action == "undo":
                raise BuddyError("An undo was cut short. Undo again to finish it, and then redo.")
            if not state.undone:
                raise NothingToUndoError("There is nothing to redo.")
            undo = state.undone[-1]
            lines = self._restore("redo", undo.requests, Step(undo.changes), state, force)
        return [f"Redid {report.requests_named(undo.requests)}.", *lines]

    def show(self, request: int | None, view: View[T]) -> list[T]:
        with suppress(BusyError), self._locked_state():
            pass  # that records a call which was killed; one that still runs shows when it ends
        state = UndoState.read(self._log)
        if request is None:
            request = state.undoable[-1] if state.undoable else 0
        if not (changes := state.done.get(request, Step()).net_changes):
            return []
        with _explained("Cannot show the changes"), self._store:
            return list(view(changes, self._store, self._cwd))

    def news(self) -> str:
        try:
            state = UndoState.read(self._log)
        except UsageError:  # a newer format, which the next call warns of
            return ""
        if untold := state.finished[state.told :]:
            with suppress(OSError):
                self._log.append({"type": "told", "count": len(state.finished)})
        return "\n".join(report.news_of(each, self._cwd) for each in untold if each.changes)

    @contextmanager
    def _locked_state(self) -> Iterator[UndoState]:
        with _explained("No file was touched"):
            if not self._log.path.exists():
                yield UndoState()
                return
            with self._folder.enter(self._log):
                self._log.append()  # whatever a full disk held back
                self._recorder.recover()
                yield UndoState.read(self._log)

    def _take_back(self, state: UndoState, requests: list[int], force: bool) -> list[str]:
        step, name = Step(), report.requests_named(requests)
        for request in requests:
            step.extend(state.done[request])
        lines = self._restore("undo", requests, step, state, force)
        return [
            f"Undid {name}." if step.net_changes else f"Nothing of {name} can be undone.",
            *lines,
            *report.missed_warnings(step.missed, self._cwd).values(),
            *step.notes,
            *([report.COMMANDS] if step.ran_commands else []),
        ]

    def _restore(
        self, action: str, requests: list[int], step: Step, state: UndoState, force: bool
    ) -> list[str]:
        earlier = state.unfinished
        is_retry = earlier and (earlier.action, earlier.requests) == (action, requests)
        with self._store:
            plan = Plan(step.changes, self._store)
            changes = plan.resolve(step.unsure, earlier.changes if earlier and is_retry else [])
        if plan.obstacles or (plan.conflicts and not force):
            raise BuddyError(report.refusal(action, requests, plan, self._cwd))
        with self._store:
            for change in changes:
                if change.after.has_blob:  # find damage before any file is touched
                    self._store.read(change.after.content)
            saved = self._save_copies(plan.overwritten)
            intent = {"action": action, "requests": requests, "changes": as_rows(changes)}
            self._log.append({"type": "restoring", **intent})
            with _explained(f"The {action} stopped part-way. Nothing is lost; run it again"):
                restore(changes, self._store)
                self._log.append({"type": "restored"})
        kept = [report.kept_line(folder, self._cwd) for folder in plan.kept]
        return [*(report.change_line(change, self._cwd) for change in changes), *kept, *saved]

    def _save_copies(self, versions: list[tuple[str, PathState]]) -> list[str]:
        """The user's own work, as plain files that take no tool to get back."""
        if not versions:
            return []
        make_private_folder(parent := self._folder.saved / self._log.path.stem)
        copies = Path(tempfile.mkdtemp(dir=parent, prefix=""))
        for path, version in versions:
            base = self._cwd if Path(path).is_relative_to(self._cwd) else Path(path).anchor
            copy = copies / Path(path).relative_to(base)
            while copy.exists() or any(folder.is_file() for folder in copy.parents):
                copy = copies / f"{copy.name}~"  # one path can have had several versions
            make_private_folder(copy.parent)
            write_whole(copy, self._store.read(version.content), mode=0o600)
        return [f"Saved {counted(len(versions), 'overwritten file')} in {copies}"]


@contextmanager
def _explained(outcome: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        raise BuddyError(f"{outcome}: {where}{report.reason_of(error)}") from error


def _pruning_note(state: UndoState) -> str:
    if not state.pruned_through:
        return ""
    return f" Requests up to {state.pruned_through} were pruned to keep the store within its cap."
