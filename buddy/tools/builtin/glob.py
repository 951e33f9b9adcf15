"""Glob: files by name, newest first."""

import os
import re
from pathlib import Path

from buddy.core.access import ReadPath
from buddy.core.text import counted
from buddy.host.search import NameFilter, Search
from buddy.tools.base import Arguments, ToolBase, ToolChunk
from buddy.tools.context import ToolContext
from buddy.tools.files.listing import Listing, require_searchable
from buddy.tools.files.paths import explaining, locate

MAX_FILES = 200


class Glob(ToolBase):
    name = "Glob"
    is_read_only = True

    async def call(self, ctx: ToolContext, pattern: str, path: str = ".") -> ToolChunk:
        """Find files by name, newest first. Skips git-ignored files.

        Args:
            pattern: Such as src/**/*.{ts,tsx}
        """
        folder, glob = _split(ctx, pattern, path)
        search = Search(folder, NameFilter(glob))

        def find() -> ToolChunk:
            with explaining(ctx, folder):
                require_searchable(ctx, folder)
                names = _newest_first(search.folder, search.files())
            listing = Listing(ctx, folder, MAX_FILES)
            listing.fill(map(listing.label, listing.readable(names)))
            found = counted(len(names) - len(listing.withheld), "file")
            hint = "" if "**" in glob else f" **/{glob} would look in subfolders too."
            return listing.result(
                found,
                if_empty=f"No files match.{hint}",
                if_full=f"The newest {len(listing.rows)} of {found}. Narrow the pattern or path.",
            )

        return await search.run(find)

    def accesses(self, args: Arguments, ctx: ToolContext) -> list[ReadPath]:
        return [ReadPath(_split(ctx, args["pattern"], args["path"])[0])]

    def subject(self, args: Arguments) -> str:
        return str(args["pattern"]) + ("" if args["path"] == "." else f" in {args['path']}")


def _split(ctx: ToolContext, pattern: str, path: str) -> tuple[Path, str]:
    """A pattern that starts outside `path` names its own folder: all before the first wildcard."""
    if pattern.startswith(("/", "~/", "../")) and (fixed := re.match(r"[^*?\[{]*/", pattern)):
        start = f"{path or '.'}/{fixed[0]}" if pattern.startswith("../") else fixed[0]
        return locate(ctx, start), pattern[fixed.end() :] or "*"
    return locate(ctx, path), pattern


def _newest_first(folder: Path, names: list[str]) -> list[str]:
    prefix = f"{folder}{os.sep}"

    def modified(name: str) -> float:
        try:
            return os.lstat(prefix + name).st_mtime  # a Path for each name would double the time
        except OSError:
            return 0

    return sorted(sorted(names), key=modified, reverse=True)
