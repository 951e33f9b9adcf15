"""Snapshots around calls, turned into the steps of the undo log."""

import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from buddy.core.access import Access, ReadPath, RunCommand, WritePath
from buddy.core.errors import BuddyError
from buddy.undo.log import UndoFolder, UndoLog, UndoState, as_rows
from buddy.undo.prune import prune_if_due
from buddy.undo.report import COMMITS, missed_warnings, reason_of
from buddy.undo.scan import Snapshotter
from buddy.undo.snapshot import (
    ABSENT,
    PathChange,
    PathState,
    Snapshot,
    capture,
    differences,
    is_real_folder,
    written_paths,
)
from buddy.undo.store import Store


@dataclass(eq=False)
class Call:
    request: int
    accesses: Sequence[Access]
    changed: list[str] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)  # by topic; each topic is raised once
    is_over: bool = False

    @property
    def can_change_anything(self) -> bool:
        """Only a call that names the files it writes, and does nothing else, cannot."""
        kinds = {type(access) for access in self.accesses}
        return kinds - {ReadPath} != {WritePath}


@dataclass
class Baseline:
    """The state of everything that the running calls can change."""

    request: int
    paths: dict[str, PathState] = field(default_factory=dict)
    snapshots: dict[Snapshotter, Snapshot] = field(default_factory=dict)
    heads: dict[Snapshotter, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Recorder:
    """Calls may overlap, so each start and each end closes one watch and opens the next.

    Everything here blocks, and may be called from any thread.
    """

    def __init__(self, folder: UndoFolder, log: UndoLog, workspace: Sequence[Path]) -> None:
        self._folder, self._log, self._store = folder, log, Store(folder.store)
        roots = dict.fromkeys(workspace)
        self._roots = [root for root in roots if roots.keys().isdisjoint(root.parents)]
        self._cwd = workspace[0]
        self._trees: dict[str, Snapshotter] = {}
        self._lock = threading.Lock()
        self._running: list[Call] = []
        self._watch: Baseline | None = None
        self._held: ExitStack | None = None
        self._has_recovered = False
        self._written: defaultdict[int, set[str]] = defaultdict(set)  # files, by request

    def begin(self, call: Call) -> None:
        with self._lock:
            if not call.is_over:
                self._switch([*self._running, call], call)

    def end(self, call: Call, *, has_run: bool = True) -> None:
        with self._lock:
            call.is_over = True
            if self._watch and self._running == [call] and not has_run:
                self._watch = Baseline(call.request)  # whatever changed meanwhile is the user's
            if call in self._running:
                self._switch([other for other in self._running if other is not call], call)
            with suppress(OSError, BuddyError):  # it is tried again after the next call
                prune_if_due(self._folder, self._store)

    def recover(self) -> None:
        """With the log locked: if Buddy was killed during a call, record what differs by now."""
        if not (record := UndoState.read(self._log).watch):
            return
        paths = {path: PathState.parse(text) for path, text in record["paths"].items()}
        watch = Baseline(record["request"], paths, notes=record["notes"])
        for root, snapshot_id in record["snapshots"].items():
            try:
                with self._store:
                    watch.snapshots[self._tree(root)] = Snapshot.load(
                        root, snapshot_id, self._store
                    )
            except OSError as error:
                watch.notes.append(_not_covered(Path(root), error))
        self._close(watch, Call(watch.request, ()), is_unsure=True)

    def _switch(self, running: list[Call], cause: Call) -> None:
        watch, self._watch = self._watch, None
        try:
            if watch:
                self._close(watch, cause)
            if running:
                self._open(running, cause)
        except (OSError, ValueError, BuddyError) as error:
            cause.warnings["log"] = f"Undo may miss what this call changes: {reason_of(error)}"
        finally:
            self._running = running
            if self._held and not running:
                self._held.close()
                self._held = None

    def _open(self, running: list[Call], cause: Call) -> None:
        self._held = self._held or self._folder.enter(self._log, wait=True)
        if not self._has_recovered:
            self.recover()
            self._has_recovered = True
        self._watch = watch = Baseline(cause.request)
        accesses = [access for call in running for access in call.accesses]
        for access in accesses:
            if isinstance(access, WritePath):
                paths = written_paths(access.path)
                watch.paths |= self._capture(paths, watch.notes)
                self._written[cause.request].add(paths[0])
            elif isinstance(access, RunCommand) and not self._holds(access.cwd):
                watch.notes.append(
                    f"Undo does not cover {access.cwd}: it is outside the workspace."
                )
        # A file with hard links changes under its other names too, and only a walk finds those.
        is_linked = any(version.inode for version in watch.paths.values())
        is_open_ended = any(call.can_change_anything for call in running)
        if is_open_ended:  # snapshots may not cover a written file, and a formatter often runs next
            watch.paths |= self._capture(sorted(self._written[cause.request]), watch.notes)
        for root in self._roots if is_linked or is_open_ended else ():
            tree = self._tree(str(root))
            try:
                watch.snapshots[tree], watch.heads[tree] = tree.before(), tree.head_stamp()
            except OSError as error:
                watch.notes.append(_not_covered(root, error))
        cause.warnings |= {note: note for note in watch.notes}
        self._log.append(
            {
                "type": "watch",
                "request": watch.request,
                "paths": {path: str(version) for path, version in watch.paths.items()},
                "snapshots": {each.root: each.id for each in watch.snapshots.values()},
                "notes": watch.notes,
            }
        )

    def _close(self, watch: Baseline, cause: Call, *, is_unsure: bool = False) -> None:
        found = self._changes_since(watch)
        changes = [each for each in found if each.before.is_saved and each.after.is_saved]
        missed = {
            path: before.kind if after.is_saved else after.kind
            for path, before, after in found
            # A new repository holds nothing that is lost, and Buddy's home is not the user's work.
            if not (before.is_saved and after.is_saved)
            and after.kind not in ("private", "repository")
        }
        files = [path for path, *sides in changes if any(side.has_blob for side in sides)]
        for call in self._running:
            call.changed[:] = dict.fromkeys(call.changed + files)
        cause.warnings |= missed_warnings(missed, self._cwd) | {n: n for n in watch.notes}
        self._log.append(
            {
                "type": "step",
                "request": watch.request,
                "changes": as_rows(changes),
                "missed": missed,
                "notes": watch.notes,
                "commands": bool(watch.snapshots),
                "unsure": is_unsure,
            }
        )

    def _changes_since(self, watch: Baseline) -> list[PathChange]:
        found: dict[str, PathChange] = {}
        for tree, before in watch.snapshots.items():
            try:
                found |= {each.path: each for each in differences(before, tree.after(before))}
                if tree in watch.heads and tree.head_stamp() != watch.heads[tree]:
                    watch.notes.append(COMMITS)
            except OSError as error:
                watch.notes.append(_not_covered(tree.root, error))
        for path, now in self._capture(list(watch.paths), watch.notes).items():
            is_only_copy = path in found and found[path].after.kind == "moved"
            if now != watch.paths[path] and not is_only_copy:
                found[path] = PathChange(path, watch.paths[path], now)
        return list(found.values())

    def _capture(self, paths: list[str], notes: list[str]) -> dict[str, PathState]:
        try:
            with self._store:
                real = [path for path in paths if is_real_folder(Path(path).parent)]
                return dict.fromkeys(paths, ABSENT) | {p: capture(p, self._store) for p in real}
        except OSError as error:
            notes += [f"Undo does not cover {path}: {reason_of(error)}" for path in paths[:1]]
            return {}

    def _holds(self, path: Path) -> bool:
        return any(Path(os.path.realpath(path)).is_relative_to(root) for root in self._roots)

    def _tree(self, root: str) -> Snapshotter:
        if root not in self._trees:
            home = self._folder.path.parent
            self._trees[root] = Snapshotter(Path(root), self._store, self._folder.latest, home)
        return self._trees[root]


def _not_covered(root: Path, error: OSError) -> str:
    return (
        f"Undo does not cover what commands change in {root}: {reason_of(error)} "
        "Write and Edit are still covered."
    )
