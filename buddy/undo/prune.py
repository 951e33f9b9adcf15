"""Keeping the store within its cap: the oldest requests lose their undo first."""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from buddy.core.errors import BuddyError
from buddy.undo.log import UndoFolder, UndoLog, UndoState
from buddy.undo.snapshot import MB, PathState, Snapshot
from buddy.undo.store import Store

CAP = 1024 * MB  # past this, the store is cut to half of it
KEEP_SECONDS = 30 * 24 * 60 * 60
CHECK_AFTER_BYTES = 8 * MB
CHECK_AFTER_SECONDS = 600


def prune_if_due(folder: UndoFolder, store: Store) -> None:
    checked = folder.path / "lock"
    if store.bytes_added < CHECK_AFTER_BYTES and _age(checked) < CHECK_AFTER_SECONDS:
        return
    if store.size() > CAP or any(_expired(folder)):
        prune(folder, store)
    store.bytes_added = 0
    checked.touch()


def prune(folder: UndoFolder, store: Store) -> None:
    """Raises BusyError, having changed nothing, while any conversation is using the store."""
    with folder.locked():
        for path in _newest_first(folder.logs):
            with UndoLog(path).locked():
                UndoState.read(UndoLog(path))  # a newer format may need blobs that we cannot see
        for path in list(_expired(folder)):
            _remove(path)
        with store:
            budget = _Budget(store.blob_sizes())
            for path in _newest_first(folder.logs):
                _keep_newest(UndoLog(path), budget, store)
            for pointer in _newest_first(folder.latest):
                blobs = _blobs_of(pointer.read_text(errors="replace").strip(), store)
                if not (blobs and budget.admits(blobs)):
                    pointer.unlink()
        store.keep_only(budget.kept)


def forget(folder: UndoFolder, session_id: str) -> None:
    shutil.rmtree(folder.saved / session_id, ignore_errors=True)
    log = folder.log(session_id)
    if log.path.exists():
        with folder.enter(log):
            log.path.unlink()
        with suppress(OSError, BuddyError):  # then its contents go at the next pruning
            prune(folder, Store(folder.store))


class _Budget:
    def __init__(self, sizes: dict[str, int]) -> None:
        self.kept: set[str] = set()
        self._sizes = sizes
        self._left = CAP // 2

    def admits(self, blobs: set[str]) -> bool:
        """The first comer always gets in, so the latest request can always be undone."""
        new = (blobs - self.kept) & self._sizes.keys()
        cost = sum(self._sizes[blob] for blob in new)
        if new and self.kept and cost > self._left:
            return False
        self._left -= cost
        self.kept |= new
        return True


def _keep_newest(log: UndoLog, budget: _Budget, store: Store) -> None:
    for request, blobs in sorted(_needs(UndoState.read(log), store).items(), reverse=True):
        if not budget.admits(blobs):
            status = log.path.stat()
            log.append({"type": "pruned", "through": request})
            os.utime(log.path, ns=(status.st_atime_ns, status.st_mtime_ns))  # it is no younger
            return


def _needs(state: UndoState, store: Store) -> dict[int, set[str]]:
    """The blobs that undoing or redoing each request takes."""
    changes = [(request, step.changes) for request, step in state.done.items()]
    for restoration in filter(None, [*state.undone, state.unfinished]):
        last = max(restoration.requests)
        changes += [
            (last, restoration.changes),
            *((last, s.changes) for s in restoration.steps.values()),
        ]
    needs: dict[int, set[str]] = defaultdict(set)
    for request, some in changes:
        needs[request] |= {side.content for _, *sides in some for side in sides if side.has_blob}
    if watch := state.watch:
        blobs = needs[watch["request"]]
        blobs |= {PathState.parse(text).content for text in watch["paths"].values()}
        blobs.update(*(_blobs_of(each, store) for each in watch["snapshots"].values()))
    return needs


def _blobs_of(snapshot_id: str, store: Store) -> set[str]:
    with suppress(OSError, ValueError):
        return Snapshot.load("", snapshot_id, store).blobs()
    return set()


def _expired(folder: UndoFolder) -> Iterator[Path]:
    for part in (folder.logs, folder.latest, folder.saved):
        yield from (path for path in part.glob("*") if _age(path) > KEEP_SECONDS)


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("*"), key=lambda path: path.stat().st_mtime_ns, reverse=True)
