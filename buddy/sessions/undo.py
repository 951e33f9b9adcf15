"""Undo, redo and diff for one conversation, whichever tool made the changes."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread

from buddy.core.access import Access
from buddy.core.display import Diff
from buddy.core.errors import BuddyError
from buddy.core.text import counted
from buddy.host.snapshot_restore import restore
from buddy.host.snapshot_store import Store
from buddy.host.snapshot_versions import Change, Version
from buddy.host.threads import in_thread
from buddy.sessions import undo_wording as wording
from buddy.sessions.records import open_private
from buddy.sessions.undo_log import BusyError, History, Step, UndoFolder, as_rows
from buddy.sessions.undo_plan import Plan
from buddy.sessions.undo_prune import prune_if_due
from buddy.sessions.undo_recorder import Call, Recorder


@dataclass(frozen=True)
class Restored:
    lines: list[str]


class NothingToUndoError(BuddyError):
    pass


class Checkpoints:
    """Every method but `around` blocks."""

    def __init__(self, home: Path, workspace: Sequence[Path], session_id: str) -> None:
        self._cwd = workspace[0].resolve()
        self._folder = UndoFolder(home)
        self._saved = self._folder.saved / session_id
        self._log = self._folder.log(session_id)
        self._store = Store(self._folder.store)
        self._recorder = Recorder(self._folder, self._log, self._store, workspace)
        self._warned: set[str] = set()

    @asynccontextmanager
    async def around(
        self, request: int, accesses: Sequence[Access], warn: Callable[[str], None]
    ) -> AsyncIterator[list[str]]:
        """Record what a call changes. After the block, the list holds the files that did."""
        call = Call(request, accesses)
        try:
            await in_thread(self._recorder.begin, call)
        except asyncio.CancelledError:  # the call never runs, so nobody need wait for its snapshot
            Thread(target=lambda: self._recorder.end(call, has_run=False), daemon=True).start()
            raise
        try:
            self._raise_new_warnings(call, warn)
            yield call.changed
        finally:
            await in_thread(self._end, call)
            self._raise_new_warnings(call, warn)

    def undo(self, force: bool = False) -> Restored:
        """Take back the latest request that changed something."""
        with self._history() as history:
            if not (requests := _with_effect(history)):
                raise NothingToUndoError(f"There is nothing to undo.{_pruning_note(history)}")
            changed_any, restored = self._take_back(history, requests[-1:], force)
        if not changed_any:
            raise BuddyError("\n".join([*restored.lines, "Undo again to go further back."]))
        return restored

    def rewind(self, request: int, force: bool = False) -> Restored:
        """Take back that request and all later ones."""
        with self._history() as history:
            if request <= history.pruned_through:
                raise BuddyError(f"Files cannot go back that far.{_pruning_note(history)}")
            if not (requests := [n for n in _with_effect(history) if n >= request]):
                raise NothingToUndoError(f"No file has changed since request {request}.")
            return self._take_back(history, requests, force)[1]

    def redo(self, force: bool = False) -> Restored:
        """Reverse the latest undo or rewind."""
        with self._history() as history:
            if history.unfinished and history.unfinished.action == "undo":
                raise BuddyError("An undo was cut short. Undo again to finish it, and then redo.")
            if not history.undone:
                raise NothingToUndoError("There is nothing to redo.")
            undo = history.undone[-1]
            lines = self._restore("redo", undo.requests, Step(undo.changes), history, force)
        return Restored([f"Redid {wording.requests_named(undo.requests)}.", *lines])

    def diffs(self, request: int | None = None) -> list[Diff]:
        """What that request changed; by default, the one that undo would take back."""
        with suppress(BusyError), self._history():
            pass  # this records a call that was killed; one that still runs shows when it ends
        history = self._log.read()
        request = request or max(_with_effect(history)[-1:], default=0)
        changes = history.done.get(request, Step()).changes
        first = {change.path: change.before for change in reversed(changes)}
        last = {change.path: change.after for change in changes}
        net = [Change(path, first[path], last[path]) for path in sorted(last)]
        with _explained("Cannot show the changes"):
            return list(wording.as_diffs(net, Store(self._folder.store), self._cwd)) if net else []

    def news(self) -> str:
        """For the model: what was undone or redone, by any process, since it was last told."""
        try:
            history = self._log.read()
            if untold := history.finished[history.told :]:
                self._log.append({"type": "told", "count": len(history.finished)})
        except (OSError, BuddyError):  # `around` reports a log that cannot be used
            return ""
        return "\n".join(wording.news_of(each, self._cwd) for each in untold if each.changes)

    def close(self) -> None:
        """A last try at writing what a full disk refused."""
        with suppress(OSError):
            self._log.append()

    def _end(self, call: Call) -> None:
        self._recorder.end(call)
        with suppress(OSError, BuddyError):  # it is tried again after the next call
            prune_if_due(self._folder, self._store)

    def _raise_new_warnings(self, call: Call, warn: Callable[[str], None]) -> None:
        for topic, warning in call.warnings.items():
            if topic not in self._warned:
                self._warned.add(topic)
                warn(warning)

    @contextmanager
    def _history(self) -> Iterator[History]:
        if not self._log.path.exists():
            yield History()
            return
        with _explained("No file was touched"), self._folder.enter(self._log):
            self._log.append()
            self._recorder.recover()
            yield self._log.read()

    def _take_back(
        self, history: History, requests: list[int], force: bool
    ) -> tuple[bool, Restored]:
        step = Step()
        for request in requests:
            step.extend(history.done[request])
        lines = self._restore("undo", requests, step, history, force)
        name = wording.requests_named(requests)
        heading = f"Undid {name}." if step.changes else f"Nothing of {name} can be undone."
        limits = [*wording.missed_warnings(step.missed, self._cwd).values(), *step.notes]
        limits += [wording.COMMANDS] * step.ran_commands
        return bool(step.changes), Restored([heading, *lines, *limits])

    def _restore(
        self, action: str, requests: list[int], step: Step, history: History, force: bool
    ) -> list[str]:
        earlier = history.unfinished
        is_retry = earlier and (earlier.action, earlier.requests) == (action, requests)
        with self._store:
            plan = Plan(step.changes, self._store)
            changes = plan.settle(step.unsure, earlier.changes if earlier and is_retry else [])
        if plan.obstacles or (plan.conflicts and not force):
            raise BuddyError(wording.refusal(action, requests, plan, self._cwd))
        with self._store:
            for change in changes:
                if change.after.has_blob:  # find damage before any file is touched
                    self._store.read(change.after.content)
            saved = self._save_copies(plan.overwritten)
            record = {"action": action, "requests": requests, "changes": as_rows(changes)}
            self._log.append({"type": "restoring", **record})
            with _explained(f"The {action} stopped part-way; nothing is lost, so run it again"):
                restore(changes, self._store)
                self._log.append({"type": "restored"})
        kept = [wording.kept_line(folder, self._cwd) for folder in plan.kept]
        return [*(wording.change_line(change, self._cwd) for change in changes), *kept, *saved]

    def _save_copies(self, versions: list[tuple[str, Version]]) -> list[str]:
        """The user's own work, as plain files that take no tool to get back."""
        if not versions:
            return []
        for folder in (self._saved.parent, self._saved):
            folder.mkdir(0o700, exist_ok=True)
        copies = Path(tempfile.mkdtemp(dir=self._saved, prefix=""))
        for path, version in versions:
            base = self._cwd if Path(path).is_relative_to(self._cwd) else Path(path).anchor
            copy = copies / Path(path).relative_to(base)
            while copy.exists() or any(folder.is_file() for folder in copy.parents):
                copy = copies / f"{copy.name}~"
            with open_private(copy) as file, open(file.fileno(), "ab", closefd=False) as writer:
                writer.write(self._store.read(version.content))
        return [f"Saved {counted(len(versions), 'overwritten file')} in {copies}"]


@contextmanager
def _explained(outcome: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        raise BuddyError(f"{outcome}: {where}{wording.reason_of(error)}") from error


def _with_effect(history: History) -> list[int]:
    return [request for request, step in history.done.items() if step.has_effect]


def _pruning_note(history: History) -> str:
    if not history.pruned_through:
        return ""
    return f" Requests up to {history.pruned_through} were pruned to keep the store within its cap."
