"""Working out how to take changes back, and what stands in the way, before any file is touched."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from buddy.undo.snapshot import ABSENT, PathChange, PathState, capture, is_real_folder
from buddy.undo.store import Store


class Plan:
    """Redo is planned the same way: it takes back what an undo changed."""

    def __init__(self, changes: Sequence[PathChange], store: Store) -> None:
        self.conflicts: dict[str, str] = {}  # by path, why it takes --force
        self.obstacles: dict[str, str] = {}  # why even that will not do
        self.kept: list[str] = []  # folders that stay, for they hold other files
        self.overwritten: list[tuple[str, PathState]] = []  # the user's own work that --force drops
        self._store = store
        self._now: dict[str, PathState] = {}
        self._wanted: dict[str, PathState] = {}
        self._expected: dict[str, PathState] = {}
        self._folders = {c.path: v for c in changes for v in (c.before, c.after) if v.is_folder}
        for path, before, after in changes:
            self._wanted.setdefault(path, before)
            if before not in (self._expected.get(path, before), self._wanted[path]):
                self._conflict(path, "was changed by someone else between two calls", before)
            self._expected[path] = after
        for path, version in self._expected.items():
            if version == self._wanted[path] and path not in self.conflicts:
                del self._wanted[path]
        self._spellings = Counter(path.casefold() for path in self._wanted)
        self._is_real_folder = cache(is_real_folder)

    def resolve(self, unsure: set[str], half_done: Sequence[PathChange]) -> list[PathChange]:
        """The changes to make. `half_done` are those of an earlier attempt that was cut short."""
        for path, before, after in half_done:
            self._wanted.setdefault(path, after)
            self._expected.setdefault(path, before)
        begun = {change.path: change.before for change in half_done if self._is_midway(change)}
        for path, wanted in self._wanted.items():
            if path not in begun and (now := self._current(path)) != wanted:
                if path in unsure:
                    self._conflict(path, "changed in or after a call that was killed", now)
                elif now != self._expected[path]:
                    self._conflict(path, "has changed since", now)
        for path in sorted(self._wanted):
            if self._wanted[path] != ABSENT:
                self._make_room(path)
        for path in sorted(self._wanted, reverse=True):
            if self._current(path).is_folder and not self._wanted[path].is_folder:
                self._clear_folder(path)
        return list(self._changes(begun))

    def _is_midway(self, change: PathChange) -> bool:
        now = self._current(change.path)  # a folder gets its mode last
        return (
            now in (change.before, ABSENT, change.after)
            or now.kind == change.after.kind == "folder"
        )

    def _changes(self, begun: dict[str, PathState]) -> Iterator[PathChange]:
        for path, wanted in sorted(self._wanted.items()):
            if not (now := self._current(path)).is_saved:
                self.obstacles[path] = f"cannot be saved first ({now.kind}); move it away"
            elif path in begun or now != wanted:
                yield PathChange(path, begun.get(path, now), wanted)

    def _conflict(self, path: str, reason: str, users: PathState) -> None:
        self.conflicts.setdefault(path, reason)
        if users.has_blob:
            self.overwritten.append((path, users))

    def _make_room(self, path: str) -> None:
        """Every folder above a restored path must be a folder: a link could lead anywhere."""
        for folder in map(str, Path(path).parents):
            wanted = self._wanted.get(folder)
            if wanted is None and self._is_real_folder(folder):
                return
            if wanted and wanted.has_blob:
                self._conflict(path, "is in a folder that was a file before", self._wanted[path])
                self._wanted[path] = ABSENT
                return
            if wanted is None and (now := self._current(folder)) != ABSENT:
                self._conflict(folder, "is no longer a folder", now)
            if not (wanted and wanted.is_folder):
                self._wanted[folder] = self._folders.get(folder, PathState("folder", 0o755))

    def _clear_folder(self, folder: str) -> None:
        staying = [path for path in _children(folder) if self._wanted.get(path) != ABSENT]
        if staying and self._wanted[folder] == ABSENT:
            self._wanted[folder] = self._current(folder)
            self.kept.append(folder)
            return
        while staying:  # a file or link must take the folder's place
            path = staying.pop()
            self._wanted[path] = ABSENT
            if path.endswith(os.sep + ".git"):
                self.obstacles[path] = "is a repository, and in the way; move it away"
            elif (now := self._current(path)).is_folder:
                staying += _children(path)
            else:
                self._conflict(path, "is in a folder that was a file before", now)

    def _current(self, path: str) -> PathState:
        """What is at `path` now, saved. Behind a link there is nothing."""
        if path not in self._now:
            folder = str(Path(path).parent)
            is_there = self._is_real_folder(folder) and (
                # Where letter case is ignored, a file renamed from a to A answers to both names.
                self._spellings[path.casefold()] < 2 or path in _children(folder)
            )
            self._now[path] = capture(path, self._store) if is_there else ABSENT
        return self._now[path]


def _children(folder: str) -> list[str]:
    return [str(child) for child in Path(folder).iterdir()]
