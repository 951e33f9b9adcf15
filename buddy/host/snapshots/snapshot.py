"""The state of a tree at one moment, how it is stored, and what differs between two."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from buddy.host.snapshots.git import SnapshotError
from buddy.host.snapshots.store import Store
from buddy.host.snapshots.versions import ABSENT, Change, Version

FORMAT, VERSION = "buddy-snapshot", 1


@dataclass
class Listing:
    """One folder. Snapshots share it for as long as nothing in it changes."""

    names: list[str] = field(default_factory=list)
    # Versions as text and stamps as hashes: as objects, a large tree would take too much memory.
    versions: list[str] = field(default_factory=list)
    stamps: list[int] = field(default_factory=list)  # 0 means "look again next time"
    own_stamp: int = 0
    rules: int = 0  # a stamp of the ignore rules that were applied
    id: str = field(default="", compare=False)

    @cached_property
    def subfolders(self) -> list[int]:
        return [i for i, version in enumerate(self.versions) if version.startswith("folder")]

    def by_name(self) -> dict[str, str]:
        return dict(zip(self.names, self.versions, strict=True))

    def save(self, store: Store) -> str:
        row = [self.names, self.versions, self.stamps, self.own_stamp, self.rules]
        self.id = self.id or store.add(json.dumps(row, separators=(",", ":")).encode())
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
        listings = {}
        for path, blob in manifest["folders"].items():
            listings[root + path] = listing = Listing(*json.loads(store.read(blob)))
            listing.id = blob
        return cls(root, Version.parse(manifest["own"]), listings, snapshot_id)

    def blobs(self) -> set[str]:
        """Everything in the store that it depends on."""
        listings = self.listings.values()
        versions = (Version.parse(text) for listing in listings for text in listing.versions)
        contents = {version.content for version in versions if version.has_blob}
        return {self.id, *(listing.id for listing in listings), *contents}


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
        old, new = (each.listings.get(folder, empty).by_name() for each in (before, after))
        for name in sorted({name for name, _ in old.items() ^ new.items()}):
            was, now = (
                Version.parse(each[name]) if name in each else ABSENT for each in (old, new)
            )
            path = folder + os.sep + name
            if not (was.is_saved and now.is_saved):
                left_out.add(path)
            if was != now:
                yield Change(path, was, now)
