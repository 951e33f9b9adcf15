"""One folder of the workspace, and its latest snapshot, which all conversations share."""

import shutil
from pathlib import Path

from buddy.config.home import project_root, stored_name
from buddy.host.snapshots.git import SnapshotError
from buddy.host.snapshots.ignore import IgnoreRules, stamp_of
from buddy.host.snapshots.scan import Scan, TooBigError
from buddy.host.snapshots.snapshot import Snapshot
from buddy.host.snapshots.store import Store, replace_file


class Tree:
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
