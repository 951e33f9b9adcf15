"""The state of a tree at one moment, how it is stored, and what differs between two."""

import json
import os
import stat
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from buddy.undo.store import SnapshotError, Store

FORMAT = "buddy-snapshot"
VERSION = 1

MB = 1024 * 1024
LARGEST_SAVED = 100 * MB  # it passes through memory

BLOB_KINDS = ("file", "link")
SAVED_KINDS = (*BLOB_KINDS, "folder", "absent")
# Any other kind says why the path is not saved: one of these, whose content is its `identity`, or
# "special" (a pipe, socket or device), "repository" (a .git) or "private" (a home folder).
TRACED_KINDS = ("ignored", "large", "unreadable", "moved")

_NEVER_WAIT_OR_FOLLOW = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


@dataclass(frozen=True)
class PathState:
    kind: str
    mode: int = 0
    content: str = ""  # a blob's id; for what is not saved, its `identity`
    inode: int = field(default=0, compare=False)  # only of a file with other hard links

    def __str__(self) -> str:
        return f"{self.kind} {self.mode:o} {self.content or '-'} {self.inode}"

    @classmethod
    def parse(cls, text: str) -> "PathState":
        kind, mode, content, inode = text.split(" ")
        return cls(kind, int(mode, 8), content.removeprefix("-"), int(inode))

    @property
    def is_saved(self) -> bool:
        return self.kind in SAVED_KINDS

    @property
    def is_folder(self) -> bool:
        return self.kind == "folder"

    @property
    def has_blob(self) -> bool:
        return self.kind in BLOB_KINDS


ABSENT = PathState("absent")


class PathChange(NamedTuple):
    path: str  # absolute, with no link among its folders
    before: PathState
    after: PathState


def identity(status: os.stat_result) -> str:
    """It changes when a file is written, and stays when the file is renamed."""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def capture(path: str, store: Store) -> PathState:
    """Save what is at `path`. A link is saved as a link."""
    try:
        status = os.lstat(path)
        mode = stat.S_IMODE(status.st_mode)
        if stat.S_ISDIR(status.st_mode):
            return PathState("folder", mode)
        if stat.S_ISLNK(status.st_mode):
            data = os.readlink(os.fsencode(path))  # noqa: PTH115 (a Path would tidy the text)
        elif status.st_size > LARGEST_SAVED:
            return PathState("large", content=identity(status))
        elif stat.S_ISREG(status.st_mode):
            with open(path, "rb", buffering=0, opener=_open) as file:
                data = file.read() or b""
        else:
            return PathState("special")
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except OSError:
        return PathState("unreadable")
    if stat.S_ISLNK(status.st_mode):
        return PathState("link", content=store.add(data))
    return PathState("file", mode, store.add(data), status.st_ino if status.st_nlink > 1 else 0)


def is_real_folder(folder: str | Path) -> bool:
    """False behind a link, which may lead out of the workspace."""
    return os.path.realpath(folder) == str(folder) and Path(folder).is_dir()


def written_paths(path: Path) -> list[str]:
    """What writing to `path` can change: the file behind any links, and folders made for it."""
    real = Path(os.path.realpath(path))
    return [str(real), *(str(folder) for folder in real.parents if not os.path.lexists(folder))]


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | _NEVER_WAIT_OR_FOLLOW)


Item = tuple[str, str, int]  # a name, its version as text, and its stamp


class Listing:
    """One folder. Snapshots share it for as long as nothing in it changes.

    A stamp is a number that changes whenever its subject does; 0 means "look again next time".
    """

    __slots__ = ("_names", "_versions", "id", "own_stamp", "rules", "stamps")

    def __init__(
        self,
        names: Sequence[str] = (),
        versions: Sequence[str] = (),
        stamps: Sequence[int] = (),
        own_stamp: int = 0,
        rules: int = 0,
    ) -> None:
        # Packed, because an object for each file would take most of Buddy's memory.
        self._names, self._versions = "/".join(names), "/".join(versions)
        self.stamps = array("q", stamps)
        self.own_stamp = own_stamp
        self.rules = rules  # a stamp of the ignore rules that were applied
        self.id = ""  # its blob, once it is saved

    @property
    def names(self) -> list[str]:
        return self._names.split("/") if self._names else []

    @property
    def versions(self) -> list[str]:
        return self._versions.split("/") if self._versions else []

    def items(self, *kinds: str) -> list[Item]:
        """All of them, or those of these kinds."""
        if kinds and not any(map(self._versions.__contains__, kinds)):
            return []
        items = zip(self.names, self.versions, self.stamps, strict=True)
        return [item for item in items if not kinds or item[1].startswith(kinds)]

    def as_row(self) -> list[object]:
        return [self.names, self.versions, self.stamps.tolist(), self.own_stamp, self.rules]

    def save(self, store: Store) -> str:
        self.id = self.id or store.add(json.dumps(self.as_row(), separators=(",", ":")).encode())
        return self.id


@dataclass
class Snapshot:
    root: str
    version: PathState = ABSENT  # of the root itself
    listings: dict[str, Listing] = field(default_factory=dict)  # by absolute path
    id: str = field(default="", compare=False)

    def save(self, store: Store) -> None:
        folders = {path[len(self.root) :]: each.save(store) for path, each in self.listings.items()}
        manifest = {"type": FORMAT, "version": VERSION, "own": str(self.version)}
        self.id = store.add(json.dumps(manifest | {"folders": folders}).encode())

    @classmethod
    def load(cls, root: str, snapshot_id: str, store: Store) -> "Snapshot":
        manifest = json.loads(store.read(snapshot_id))
        if manifest["version"] > VERSION:
            raise SnapshotError(f"it has format {FORMAT} version {manifest['version']}")
        folders, listings = manifest["folders"], {}
        for path, row in zip(folders, store.read_each(folders.values()), strict=True):
            listings[root + path] = listing = Listing(*json.loads(row.decode()))
            listing.id = folders[path]
        return cls(root, PathState.parse(manifest["own"]), listings, snapshot_id)

    def contents(self, *kinds: str) -> set[str]:
        items = (item for listing in self.listings.values() for item in listing.items(*kinds))
        return {PathState.parse(version).content for _, version, _ in items}

    def blobs(self) -> set[str]:
        """Everything in the store that it depends on."""
        return {self.id, *(each.id for each in self.listings.values())} | self.contents(*BLOB_KINDS)


def differences(before: Snapshot, after: Snapshot) -> Iterator[PathChange]:
    """Nothing is reported from inside a folder that either of them left out."""
    if before.version != after.version:
        yield PathChange(before.root, before.version, after.version)
    empty, left_out = Listing(), set()
    for folder in sorted(
        folder
        for folder in before.listings.keys() | after.listings.keys()
        if before.listings.get(folder) is not after.listings.get(folder)
    ):
        if folder in left_out or folder.rpartition(os.sep)[0] in left_out:
            left_out.add(folder)
            continue
        old, new = (
            {name: version for name, version, _ in each.listings.get(folder, empty).items()}
            for each in (before, after)
        )
        for name in sorted({name for name, _ in old.items() ^ new.items()}):
            was, now = (
                PathState.parse(each[name]) if name in each else ABSENT for each in (old, new)
            )
            path = folder + os.sep + name
            if not (was.is_saved and now.is_saved):
                left_out.add(path)
            if was != now:
                yield PathChange(path, was, now)
