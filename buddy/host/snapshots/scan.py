"""Taking a snapshot: walk a tree, and read only what has changed since the last one.

The walk is ours, for git's index knows no folders, no modes but the exec bit, no nested
repositories, and times only to the second.
"""

import os
import stat
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from time import time_ns

from buddy.host.snapshots.git import SnapshotError
from buddy.host.snapshots.ignore import IgnoreRules, stamp_of, stat_fields
from buddy.host.snapshots.snapshot import Item, Listing, Snapshot
from buddy.host.snapshots.store import Store
from buddy.host.snapshots.versions import (
    ABSENT,
    LARGEST_SAVED,
    MB,
    TRACED_KINDS,
    Version,
    capture,
    identity,
)

LARGEST_FILE = 10 * MB  # unless it was saved before the command made it large
MOST_PATHS = 100_000
MOST_NEW_BYTES = 500 * MB
BATCH_PATHS = 1000  # git is asked about this many at once

_UNREAD = "pending"  # the version of a file that is still to be read


class TooBigError(SnapshotError):
    pass


@dataclass
class _Folder:
    path: str
    stamp: int
    ignore: IgnoreRules
    rules: int
    old: Listing
    names: list[str]
    has_same_names: bool


@dataclass
class Scan:
    """With `is_after`, a path stays covered or not as it was in `previous`, whatever the rules
    now say: so a command that edits .gitignore seems neither to create files nor to delete them.
    """

    previous: Snapshot
    store: Store
    rules_at: Callable[[str], IgnoreRules]  # for the top folder of a repository
    private: Collection[str]  # folders that are never looked into
    is_after: bool

    def run(self, ignore: IgnoreRules, rules: int) -> Snapshot:
        """`ignore` and `rules` are what the root inherits from above."""
        self._started = time_ns()
        self._paths = self._new_bytes = 0
        root = self.previous.root
        snapshot = Snapshot(root, capture(root, self.store))
        waiting: deque[tuple[str, int, IgnoreRules, int]] = deque()
        if snapshot.version.is_folder:
            waiting.append((root, self._settled_stamp(os.lstat(root)), ignore, rules))
        while waiting:
            batch, enough = [], self._paths + BATCH_PATHS
            while waiting and self._paths < enough:
                batch.append(self._enter(*waiting.popleft()))
            ignored = self._ignored_among(batch)
            for folder in batch:
                snapshot.listings[folder.path] = listing = self._list(folder, ignored)
                for name, _, stamp in listing.items("folder"):
                    waiting.append(
                        (folder.path + os.sep + name, stamp, folder.ignore, folder.rules)
                    )
        for path, listing in snapshot.listings.items():
            if not listing.id:  # last, so that a tree which is too big costs no reading
                items = (self._read(path, item) for item in listing.items())
                snapshot.listings[path] = _listing(items, listing.own_stamp, listing.rules)
        return self.previous if snapshot == self.previous else snapshot

    def _enter(self, path: str, stamp: int, ignore: IgnoreRules, rules: int) -> _Folder:
        old = self.previous.listings.get(path) or Listing()
        has_same_names = stamp == old.own_stamp != 0
        try:
            names = old.names if has_same_names else sorted(os.listdir(path))  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):  # it went while we looked
            names = []
        if ".git" in names:
            ignore = self.rules_at(path)
            rules = ignore.stamp()
        if ".gitignore" in names:
            rules = hash((rules, stamp_of(path + os.sep + ".gitignore")))
        self._paths += len(names)
        if self._paths > MOST_PATHS:
            raise TooBigError(f"it holds over {MOST_PATHS:,} paths that no .gitignore lists")
        return _Folder(path, stamp, ignore, rules, old, names, has_same_names)

    def _unjudged(self, folder: _Folder) -> Iterable[str]:
        """The names that the ignore rules must be asked about."""
        if folder.rules != folder.old.rules and not self.is_after:
            return folder.names
        return () if folder.has_same_names else set(folder.names).difference(folder.old.names)

    def _ignored_among(self, batch: list[_Folder]) -> dict[str, bool]:
        questions = defaultdict(list)
        for folder in batch:
            for name in self._unjudged(folder):
                questions[folder.ignore].append(folder.path + os.sep + name)
        verdicts: dict[str, bool] = {}
        for ignore, paths in questions.items():
            verdicts |= dict.fromkeys(paths, False) | dict.fromkeys(ignore.ignored(paths), True)
        return verdicts

    def _list(self, folder: _Folder, ignored: dict[str, bool]) -> Listing:
        old, prefix = folder.old, folder.path + os.sep
        rules = old.rules if self.is_after and old.id else folder.rules
        if folder.has_same_names and rules == old.rules:
            try:  # nearly all of a warm snapshot's time goes here, so the loop runs in C
                statuses = map(os.lstat, map(prefix.__add__, folder.names))
                if array("q", map(hash, map(stat_fields, statuses))) == old.stamps:
                    return old
            except OSError:
                pass
        listing = _listing(self._items(folder, ignored), folder.stamp, rules)
        return old if old.id and listing.as_row() == old.as_row() else listing

    def _items(self, folder: _Folder, ignored: dict[str, bool]) -> Iterator[Item]:
        known = {name: (version, stamp) for name, version, stamp in folder.old.items()}
        for name in folder.names:
            path = folder.path + os.sep + name
            try:
                status = os.lstat(path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            version, old_stamp = known.get(name, ("", 0))
            stamp, was_ignored = self._settled_stamp(status), version.startswith("ignored")
            is_ignored = ignored.get(path, was_ignored)
            if not stamp or stamp != old_stamp or is_ignored != was_ignored:
                version = self._judge(path, status, is_ignored, version)
            yield name, version, 0 if version.startswith("moved") else stamp

    def _judge(self, path: str, status: os.stat_result, is_ignored: bool, old_version: str) -> str:
        was_saved = self.is_after and old_version.startswith("file")
        is_folder = stat.S_ISDIR(status.st_mode)
        if path in self.private:
            return str(Version("private"))
        if path.endswith(os.sep + ".git"):
            return str(Version("repository"))
        if is_ignored:
            kind = "ignored"
        elif is_folder and not os.access(path, os.R_OK | os.X_OK):
            kind = "unreadable"
        elif status.st_size > (LARGEST_SAVED if was_saved else LARGEST_FILE) and not is_folder:
            kind = "large"
        elif self.is_after and identity(status) in self._unsaved:
            kind = "moved"  # undo could not put it back, so it must not delete it either
        elif is_folder:
            return str(Version("folder", stat.S_IMODE(status.st_mode)))
        else:
            self._new_bytes += status.st_size
            if self._new_bytes > MOST_NEW_BYTES:
                raise TooBigError(
                    f"it holds over {MOST_NEW_BYTES // MB} MB that no .gitignore lists"
                )
            return _UNREAD
        return str(Version(kind, content=identity(status)))

    @cached_property
    def _unsaved(self) -> set[str]:
        return self.previous.contents(*TRACED_KINDS)

    def _settled_stamp(self, status: os.stat_result) -> int:
        """0 for a file so fresh that a second write could leave the very same times."""
        tick = 100_000_000 if status.st_ctime_ns % 10**9 else 2 * 10**9  # some keep whole seconds
        return 0 if status.st_ctime_ns > self._started - tick else hash(stat_fields(status))

    def _read(self, folder: str, item: Item) -> Item:
        name, text, stamp = item
        if text != _UNREAD:
            return item
        version = capture(folder + os.sep + name, self.store)
        if version.is_folder or version == ABSENT:  # it changed while we looked
            return name, str(ABSENT), 0
        return name, str(version), stamp


def _listing(items: Iterable[Item], own_stamp: int, rules: int) -> Listing:
    names, versions, stamps = list(zip(*items, strict=True)) or [(), (), ()]
    return Listing(names, versions, stamps, own_stamp, rules)
