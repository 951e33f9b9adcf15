"""Glob and Grep: files by name and by content."""

import contextlib
import os
import re
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from buddy.core.access import ReadPath
from buddy.core.errors import ToolError
from buddy.core.events import Summary
from buddy.core.text import counted, cut_end, sendable
from buddy.host.search import Query, Search
from buddy.host.walk import NameFilter
from buddy.tools.base import Arguments, ToolBase, ToolChunk
from buddy.tools.context import ToolContext
from buddy.tools.files.paths import explain_os_errors, locate, require_regular

OutputMode = Literal["files_with_matches", "content", "count"]

MAX_LISTING_CHARS = 30_000
_MAX_WITHHELD_NAMED = 5
MAX_PATTERN_CHARS = 5_000
MAX_CONTEXT = 1_000
MAX_COUNTED = 200  # protected files must not count, and asking about each file takes time
_FILES_PER_COMMAND = 128
MAX_FILES = 200


class Listing:
    """The rows of a result, up to its limits, and the protected files that were left out."""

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
        """Leave out protected files. Lazy, so that the policy is asked only about those shown."""
        for name in names:
            if self._ctx.policy.can_read(self._folder / name):
                yield name
            else:
                self.withheld.add(name)
                self._ctx.withheld.add(self._real_folder / name)

    def withhold_as_before(self, only: NameFilter) -> None:
        """Name the protected files found earlier, match or not, or guesses would spell a key."""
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


def _require_searchable(ctx: ToolContext, folder: Path) -> None:
    os.scandir(folder).close()  # a folder that cannot be listed must not pass for an empty one
    if ".git" in Path(os.path.realpath(folder)).parts:
        raise ToolError(f"{ctx.short(folder)} is git's own data. Use git commands to look at it.")


class Grep(ToolBase):
    name = "Grep"
    is_read_only = True

    async def call(
        self,
        ctx: ToolContext,
        pattern: str,
        path: str = ".",
        glob: str = "",
        output_mode: OutputMode = "files_with_matches",
        ignore_case: Annotated[bool, Field(alias="-i")] = False,
        line_numbers: Annotated[bool, Field(alias="-n")] = True,
        after: Annotated[int, Field(alias="-A")] = 0,
        before: Annotated[int, Field(alias="-B")] = 0,
        context: Annotated[int, Field(alias="-C")] = 0,
        head_limit: int = 100,
    ) -> ToolChunk:
        """Search file contents by regex, line by line. Skips git-ignored files.

        Args:
            glob: Only these files, such as *.py
        """
        if len(pattern) > MAX_PATTERN_CHARS:
            raise ToolError(f"The pattern has over {MAX_PATTERN_CHARS:,} characters. Shorten it.")
        target = locate(ctx, path)
        before, after = (min(max(n or context, 0), MAX_CONTEXT) for n in (before, after))
        query = Query(pattern, ignore_case, before, after)
        with explain_os_errors(ctx, target):
            if target.is_dir():
                _require_searchable(ctx, target)
                folder, named, only = target, [], _parse_globs(ctx, glob, target)
            else:
                require_regular(ctx, target)
                target.open("rb").close()  # an unreadable file must not pass for one with no match
                folder, named, only = target.parent, [target.name], None
        search = Search(folder, only)
        listing = Listing(ctx, folder, head_limit if head_limit > 0 else -1)

        def allowed(names: Iterable[str]) -> Iterator[str]:
            return iter(names) if named else listing.readable(names)  # a named file was approved

        def find() -> int:
            if output_mode == "count":
                counts = search.counts(query, named)
                names = list(counts)
                listing.fill(f"{listing.label(name)}:{counts[name]}" for name in allowed(names))
            elif output_mode == "content":
                # Finding the files first lets that part run in parallel and still end up in order.
                names = named or search.matching(query)
                rows = _content_rows(search, query, allowed(names), listing, line_numbers)
                with contextlib.closing(rows):
                    listing.fill(rows)
            else:
                names = search.matching(query, named)
                listing.fill(map(listing.label, allowed(names)))
            if only:
                listing.withhold_as_before(only)
            return len(list(islice(allowed(names), MAX_COUNTED + 1))) if listing.rows else 0

        matched = await search.run(find)
        files = f"over {MAX_COUNTED} files" if matched > MAX_COUNTED else counted(matched, "file")
        shown = counted(len(listing.rows), "line")
        hint = " A match cannot span lines." if "\n" in pattern or r"\n" in pattern else ""
        return listing.result(
            f"{shown} from {files}" if output_mode == "content" and listing.rows else files,
            if_empty=f"No matches.{hint}",
            if_full=f"Cut after {shown}; {files} matched. Narrow the search or raise head_limit.",
        )

    def accesses(self, args: Arguments, ctx: ToolContext) -> list[ReadPath]:
        return [ReadPath(locate(ctx, args["path"]))]

    def subject(self, args: Arguments) -> str:
        places = [place for place in (args["path"], args["glob"]) if place not in ("", ".")]
        return " in ".join([args["pattern"], *reversed(places)])


def _parse_globs(ctx: ToolContext, text: str, folder: Path) -> NameFilter:
    """Grep's `glob`. Models also write several, as in "*.js,*.ts", or put the folder in front."""
    globs = [glob for glob in re.split(r"[,\s]+(?=[*!])(?![^{]*\})", text.strip()) if glob]
    in_front = re.compile(f"^(!?)(?:{re.escape(str(folder))}|{re.escape(ctx.short(folder))})/")
    globs += [in_front.sub(r"\1./", glob) for glob in globs if in_front.match(glob)]
    return NameFilter(*globs, at_any_depth=True)


def _content_rows(
    search: Search, query: Query, names: Iterator[str], listing: Listing, line_numbers: bool
) -> Generator[str, None, None]:
    previous = None
    while batch := list(islice(names, _FILES_PER_COMMAND)):
        labels = {name: listing.label(name) for name in batch}
        with contextlib.closing(search.lines(query, batch)) as lines:
            for line in lines:
                is_apart = previous not in (None, (line.file, line.number - 1))
                if is_apart and (query.before or query.after):
                    yield "--"
                previous = (line.file, line.number)
                mark = ":" if line.is_match else "-"
                number = f"{line.number}{mark}" if line_numbers else ""
                yield f"{labels[line.file]}{mark}{number}{line.text}"


class Glob(ToolBase):
    name = "Glob"
    is_read_only = True

    async def call(self, ctx: ToolContext, pattern: str, path: str = ".") -> ToolChunk:
        """Find files by name, newest first. Skips git-ignored files.

        Args:
            pattern: Such as src/**/*.{ts,tsx}
        """
        folder, glob = _split_glob(ctx, pattern, path)
        search = Search(folder, NameFilter(glob))

        def find() -> ToolChunk:
            with explain_os_errors(ctx, folder):
                _require_searchable(ctx, folder)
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
        return [ReadPath(_split_glob(ctx, args["pattern"], args["path"])[0])]

    def subject(self, args: Arguments) -> str:
        return str(args["pattern"]) + ("" if args["path"] == "." else f" in {args['path']}")


def _split_glob(ctx: ToolContext, pattern: str, path: str) -> tuple[Path, str]:
    """The folder to search and the glob within it. One that leaves `path` names its own folder."""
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
