"""The state of a tree at one moment, how it is stored, and what differs between two."""

import json
import os
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from buddy.host.snapshots.git import SnapshotError
from buddy.host.snapshots.store import Store
from buddy.host.snapshots.versions import ABSENT, BLOB_KINDS, Change, Version

FORMAT, VERSION = "buddy-snapshot", 1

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
    version: Version = ABSENT  # of the root itself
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
        return cls(root, Version.parse(manifest["own"]), listings, snapshot_id)

    def contents(self, *kinds: str) -> set[str]:
        items = (item for listing in self.listings.values() for item in listing.items(*kinds))
        return {Version.parse(version).content for _, version, _ in items}

    def blobs(self) -> set[str]:
        """Everything in the store that it depends on."""
        return {self.id, *(each.id for each in self.listings.values())} | self.contents(*BLOB_KINDS)


def differences(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    """Nothing is reported from inside a folder that either of them left out."""
    if before.version != after.version:
        yield Change(before.root, before.version, after.version)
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
                Version.parse(each[name]) if name in each else ABSENT for each in (old, new)
            )
            path = folder + os.sep + name
            if not (was.is_saved and now.is_saved):
                left_out.add(path)
            if was != now:
                yield Change(path, was, now)
