"""Taking a snapshot: walk a tree, and read only what has changed since the last one.

The walk is ours, for git's index knows no folders, no modes but the exec bit, no nested
repositories, and times only to the second.
"""

import os
import shutil
import stat
import zlib
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from time import time_ns

from buddy.config.storage import project_root, stored_name
from buddy.undo.snapshot import (
    ABSENT,
    LARGEST_SAVED,
    MB,
    TRACED_KINDS,
    Item,
    Listing,
    PathState,
    Snapshot,
    capture,
    identity,
)
from buddy.undo.store import SnapshotError, Store, finish_git, replace_file, start_git

stat_fields = attrgetter("st_mode", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


def stamp_of(path: str | Path) -> int:
    """A number that changes whenever the file does."""
    try:
        return hash(stat_fields(os.lstat(path)))
    except OSError:
        return 0


class IgnoreRules:
    """Those of one repository, or of a folder that has none, where .gitignore files still count."""

    def __init__(self, top: str, stand_in: Path) -> None:
        """`stand_in` is any repository, for git will not answer outside of one."""
        self.top = top
        self._options = ["--work-tree=."]
        self._tracked = b""
        self._tracked_when: tuple[int, int] | None = None
        self.head_log: Path | None = None  # it grows with each commit, checkout and reset
        wanted = ["--git-path", "index", "--git-path", "info/exclude", "--git-path", "logs/HEAD"]
        try:
            found = os.fsdecode(self._ask("--git-dir=.git", "rev-parse", *wanted)).splitlines()
            self._index, self._exclude, self.head_log = (Path(top, name) for name in found)
            self._options.append("--git-dir=.git")
        except (SnapshotError, ValueError):
            self._index, self._exclude = stand_in / "index", stand_in / "exclude"
            self._options.append(f"--git-dir={stand_in}")

    def stamp(self) -> int:
        """Changes when anything but a .gitignore file changes what is ignored."""
        return hash((stamp_of(self._exclude), zlib.crc32(self._tracked_names())))

    def ignored(self, paths: Collection[str]) -> set[str]:
        """Those of the absolute `paths` that match a rule and are not tracked."""
        # The "./" keeps git from reading a leading ":" as pathspec magic.
        start = len(self.top.rstrip(os.sep))
        question = os.fsencode("".join(f".{path[start:]}\0" for path in paths))
        answer = self._ask("check-ignore", "--no-index", "--stdin", "-z", stdin=question)
        matches = {self.top[:start] + path[1:] for path in os.fsdecode(answer).split("\0")[:-1]}
        if matches:
            self._tracked_when = None  # a new rule may match a tracked file: ask afresh
            for name in os.fsdecode(self._tracked_names()).split("\0")[:-1]:
                file = Path(self.top, name)
                matches -= {str(file), *map(str, file.parents)}
        return matches

    def _tracked_names(self) -> bytes:
        """The files that are tracked although they match a rule."""
        if (now := (stamp_of(self._index), stamp_of(self._exclude))) != self._tracked_when:
            self._tracked = self._ask("ls-files", "-z", "-c", "--ignored", "--exclude-standard")
            self._tracked_when = now
        return self._tracked

    def _ask(self, *arguments: str, stdin: bytes = b"") -> bytes:
        git = start_git(*self._options, *arguments, cwd=self.top, with_settings=True)
        return finish_git(git, stdin, good=(0, 1))  # check-ignore exits 1 if nothing matches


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
            return str(PathState("private"))
        if path.endswith(os.sep + ".git"):
            return str(PathState("repository"))
        if is_ignored:
            kind = "ignored"
        elif is_folder and not os.access(path, os.R_OK | os.X_OK):
            kind = "unreadable"
        elif status.st_size > (LARGEST_SAVED if was_saved else LARGEST_FILE) and not is_folder:
            kind = "large"
        elif self.is_after and identity(status) in self._unsaved:
            kind = "moved"  # undo could not put it back, so it must not delete it either
        elif is_folder:
            return str(PathState("folder", stat.S_IMODE(status.st_mode)))
        else:
            self._new_bytes += status.st_size
            if self._new_bytes > MOST_NEW_BYTES:
                raise TooBigError(
                    f"it holds over {MOST_NEW_BYTES // MB} MB that no .gitignore lists"
                )
            return _UNREAD
        return str(PathState(kind, content=identity(status)))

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


class Snapshotter:
    def __init__(self, root: Path, store: Store, latest_folder: Path, buddy_home: Path) -> None:
        """`latest_folder` holds a file for each tree, naming its latest snapshot."""
        self.root, self._store = root, store
        self._private = {str(buddy_home), str(Path.home().resolve())}
        self._pointer = latest_folder / stored_name(root)
        self._latest = Snapshot(str(root))
        self._rules: dict[tuple[str, bool], IgnoreRules] = {}
        self._why_off = ""

    def before(self) -> Snapshot:
        """Raises OSError, at once if the tree is known to be beyond what snapshots cover."""
        home = Path.home().resolve()
        if str(self.root) in self._private or self.root in home.parents[-2:]:  # such as / and /home
            raise SnapshotError("it is a home folder, or holds the home folders")
        if not shutil.which("git"):
            raise SnapshotError("git is not installed")
        if self._why_off:
            raise SnapshotError(self._why_off)
        try:
            return self._take(self._load_latest(), is_after=False)
        except TooBigError as error:
            self._why_off = str(error)
            raise

    def after(self, before: Snapshot) -> Snapshot:
        return self._take(before, is_after=True)

    def head_stamp(self) -> int:
        """Changes with each commit, checkout and reset in the tree's repository."""
        top = project_root(self.root)
        log = self._rules_at(str(top)).head_log if top.is_dir() else None
        return stamp_of(log) if log else 0

    def _load_latest(self) -> Snapshot:
        """What is in memory counts only while the file names it: the store may have been pruned."""
        try:
            if (latest_id := self._pointer.read_text().strip()) != self._latest.id:
                with self._store:
                    self._latest = Snapshot.load(str(self.root), latest_id, self._store)
            self._pointer.touch()
        except (OSError, ValueError):
            self._latest = Snapshot(str(self.root))
        return self._latest

    def _take(self, previous: Snapshot, *, is_after: bool) -> Snapshot:
        with self._store:
            scan = Scan(previous, self._store, self._rules_at, self._private, is_after)
            snapshot = scan.run(*self._inherited_rules()) if self.root.exists() else None
            snapshot = snapshot or Snapshot(str(self.root))
            if is_new := not snapshot.id:
                snapshot.save(self._store)
        if is_new:  # only now is everything that it names in the store
            replace_file(self._pointer, f"{snapshot.id}\n".encode())
        self._latest = snapshot
        return snapshot

    def _inherited_rules(self) -> tuple[IgnoreRules, int]:
        top = project_root(self.root)
        ignore = self._rules_at(str(top))
        # Someone who works in an ignored folder still wants undo there.
        if top != self.root and ignore.ignored([str(self.root)]):
            top, ignore = self.root, self._rules_at(str(self.root))
        above = [folder for folder in self.root.parents if folder.is_relative_to(top)]
        return ignore, hash((ignore.stamp(), *(stamp_of(each / ".gitignore") for each in above)))

    def _rules_at(self, top: str) -> IgnoreRules:
        key = (top, Path(top, ".git").exists())
        if key not in self._rules:
            self._rules[key] = IgnoreRules(top, self._store.path)
        return self._rules[key]
