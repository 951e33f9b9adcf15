"""What Glob and Grep share: where they may look, and a capped list of what they found."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from buddy.core.display import Summary
from buddy.core.errors import ToolError
from buddy.core.text import counted, cut_end, sendable
from buddy.host.search import NameFilter
from buddy.tools.base import ToolChunk
from buddy.tools.context import ToolContext

MAX_LISTING_CHARS = 30_000
_MAX_WITHHELD_NAMED = 5


class Listing:
    def __init__(self, ctx: ToolContext, folder: Path, limit: int) -> None:
        self.rows: list[str] = []
        self.withheld: set[str] = set()
        self.is_full = False
        self._ctx, self._folder, self._limit = ctx, folder, limit
        self._real_folder = Path(os.path.realpath(folder))
        self._room = MAX_LISTING_CHARS

    def label(self, name: str) -> str:
        """A found file's name as Read takes it."""
        return self._ctx.short(self._folder / name)

    def readable(self, names: Iterable[str]) -> Iterator[str]:
        """Lazy, so that a search with many hits asks the policy only about those it shows."""
        for name in names:
            if self._ctx.policy.can_read(self._folder / name):
                yield name
            else:
                self.withheld.add(name)
                self._ctx.withheld.add(self._real_folder / name)

    def withhold_as_before(self, only: NameFilter) -> None:
        """Name such files whether they match or not, or repeated guesses would spell out a key."""
        folder = self._real_folder
        paths = [path for path in list(self._ctx.withheld) if path.is_relative_to(folder)]
        names = [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
        list(self.readable(only(names)))

    def fill(self, rows: Iterable[str]) -> None:
        for row in map(sendable, rows):
            self._room -= len(row) + 1
            if len(self.rows) == self._limit or self._room < 0:
                self.is_full = True
                return
            self.rows.append(row.replace("\n", r"\n"))

    def result(self, summary: str, *, if_empty: str, if_full: str) -> ToolChunk:
        lines = [*self.rows] or [if_empty]
        if self.is_full:
            lines.append(f"[{if_full}]")
        if self.withheld:
            skipped = f"skipped {counted(len(self.withheld), 'protected file')}"
            first = sorted(self.withheld)[:_MAX_WITHHELD_NAMED]
            names = cut_end(", ".join(map(self.label, first)), 500)
            lines.append(f"[Buddy {skipped} (secrets, or covered by a rule): {names}]")
            summary += f", {skipped}"
        return ToolChunk("\n".join(lines), display=Summary(summary))


def require_searchable(ctx: ToolContext, folder: Path) -> None:
    os.scandir(folder).close()  # a folder that cannot be listed must not pass for an empty one
    if ".git" in Path(os.path.realpath(folder)).parts:
        raise ToolError(f"{ctx.short(folder)} is git's own data. Use git commands to look at it.")
