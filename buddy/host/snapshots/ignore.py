"""Which paths git would ignore. A project's repository is only ever read."""

import os
import zlib
from collections.abc import Collection
from operator import attrgetter
from pathlib import Path

from buddy.host.snapshots.git import SnapshotError, finish_git, start_git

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
