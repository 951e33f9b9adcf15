"""One search of one folder, run as a process so that it can be stopped."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import takewhile
from pathlib import Path
from typing import IO, TypeVar

from buddy.core.errors import ToolError
from buddy.host.scripts import bare_environment, script_command
from buddy.host.search.query import PLAIN_NAME, Line, NameFilter, Output, Query, parse_lines
from buddy.host.search.walk import repository_of, walk
from buddy.host.threads import in_thread

_MAX_FOLDERS_EXCLUDED = 200  # at each level, to keep the command short
_ALWAYS = [
    *("--no-config", "--no-messages", "--no-ignore-messages", "--null"),
    *("--hidden", "--glob=!.git", "--no-ignore-dot", "--no-ignore-global", "--path-separator=/"),
]
_OUTPUT = {
    "files": ["--files-with-matches"],
    "counts": ["--count"],
    "lines": ["--line-number", "--column", "--no-context-separator", "--threads=1"],
}


@dataclass(frozen=True)
class Ripgrep:
    program: str
    folder: Path
    only: NameFilter

    @classmethod
    def find(cls, folder: Path, only: NameFilter) -> "Ripgrep | None":
        program = shutil.which("rg")
        # A relative entry in PATH would find a program of that name in the project.
        if not program or not Path(program).is_absolute():
            return None
        if any(_is_misread(above / ".gitignore") for above in (folder, *folder.parents)):
            return None
        return cls(program, folder, only)

    def files_command(self) -> list[str]:
        return [self.program, *_ALWAYS, *self._scope(), "--files"]

    def grep_command(self, query: Query, output: Output, files: Sequence[str]) -> list[str]:
        named = ["--text", "--", *("./-" if name == "-" else name for name in files)]  # "-": stdin
        return [
            *(self.program, *_ALWAYS, *_OUTPUT[output], "--crlf", "--with-filename", "--no-mmap"),
            "--ignore-case" if query.ignore_case else "--case-sensitive",
            f"--before-context={query.before}",
            f"--after-context={query.after}",
            *("--regexp", query.pattern.replace("\0", r"\x00")),
            *(named if files else self._scope()),
        ]

    def _scope(self) -> Iterator[str]:
        # Inside a repository this flag would let in the ignore files above its root.
        if not repository_of(self.folder):
            yield "--no-require-git"
        # Types and exclusions only narrow, where a plain `--glob` would bring ignored files back.
        if self.only.base_names:
            yield from (f"--type-add=wanted:{glob}" for glob in self.only.base_names)
            yield "--type=wanted"
        inside = ""
        for wanted in self.only.folders:
            _, folders, _ = next(os.walk(self.folder / inside), ("", [""], ""))
            others = [name for name in folders if name != wanted and PLAIN_NAME.fullmatch(name)]
            yield from (f"--glob=!/{inside}{name}/" for name in others[:_MAX_FOLDERS_EXCLUDED])
            inside += f"{wanted}/"


def _is_misread(ignore_file: Path) -> bool:
    """Unlike git, rg trips over a rule behind a BOM, a byte that is not UTF-8 and a lone "!"."""
    with contextlib.suppress(OSError):
        if ignore_file.is_file():
            text = ignore_file.read_text("utf-8", "replace")
            return bool(re.search(r"(?m)\A\ufeff[^#\n]|\ufffd|^! *$", text))
    return False


T = TypeVar("T")

MAX_SECONDS = 60


class _RejectedError(ToolError):
    """The program would not take the pattern."""


def list_files(folder: Path) -> list[str]:
    return sorted(Search(folder).files())


class Search:
    """Names are relative to `folder`. The methods block; `run` makes them interruptible.

    Those that take `files` search just these, binary or not, instead of the folder.
    """

    def __init__(self, folder: Path, only: NameFilter | None = None) -> None:
        self.folder = Path(os.path.realpath(folder))
        self._only = only or NameFilter()
        self._rg = Ripgrep.find(self.folder, self._only)
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stopped = False

    async def run(self, work: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(MAX_SECONDS):
                return await in_thread(work)
        except TimeoutError:
            raise ToolError(
                f"The search was stopped after {MAX_SECONDS} seconds."
                " Give a narrower path or a simpler pattern."
            ) from None
        finally:
            self._is_stopped = True
            if self._process:
                self._process.kill()

    def files(self) -> list[str]:
        if not self._rg:
            return self._only(takewhile(lambda _: not self._is_stopped, walk(self.folder)))
        with self._output(self._rg.files_command()) as stream:
            listing = stream.read()
        return self._only(os.fsdecode(listing).split("\0")[:-1])

    def matching(self, query: Query, files: Sequence[str] = ()) -> list[str]:
        listing = b"".join(self._grep(query, "files", files, _everything))
        return sorted(self._only(os.fsdecode(listing).split("\0")[:-1]))

    def counts(self, query: Query, files: Sequence[str] = ()) -> dict[str, str]:
        """For each name that `matching` gives, the number of lines that match."""
        listing = b"".join(self._grep(query, "counts", files, _everything))
        counts = dict(re.findall(r"([^\0]*)\0(\d+)\r?\n", os.fsdecode(listing)))
        return {name: counts[name] for name in sorted(self._only(counts))}

    def lines(self, query: Query, files: Sequence[str]) -> Generator[Line, None, None]:
        """In the order of `files`. Closing the generator ends the search."""
        return self._grep(query, "lines", files, parse_lines)

    def _grep(
        self,
        query: Query,
        output: Output,
        files: Sequence[str],
        parse: Callable[[IO[bytes]], Iterator[T]],
    ) -> Generator[T, None, None]:
        if self._rg:
            # Python knows look-around and back-references, and has the last word on a bad pattern.
            with contextlib.suppress(_RejectedError):
                with self._output(self._rg.grep_command(query, output, files)) as stream:
                    yield from parse(stream)
                return
        job = asdict(query) | {
            "output": output,
            "files": files or self.files(),
            "skip_binary": not files,
            "seconds": MAX_SECONDS + 1,
        }
        with self._output(script_command("grep"), json.dumps(job).encode()) as stream:
            yield from parse(stream)

    @contextlib.contextmanager
    def _output(self, command: list[str], job: bytes | None = None) -> Iterator[IO[bytes]]:
        with subprocess.Popen(
            command,
            cwd=self.folder,
            env=bare_environment(),
            stdin=subprocess.PIPE if job else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            self._process = process
            assert process.stdout and process.stderr
            try:
                if self._is_stopped:  # `run` gave up before there was a process to kill
                    raise ToolError("The search was stopped.")
                if job and process.stdin:
                    with process.stdin:
                        process.stdin.write(job)
                yield process.stdout
                complaint = os.fsdecode(process.stderr.read()).strip()
                status = process.wait()
            finally:
                process.kill()
        if status < 0:
            raise ToolError("The search was killed. Give a narrower path or a simpler pattern.")
        # rg also complains when it finds nothing to search.
        if complaint and not complaint.removeprefix("rg: ").startswith("No files were searched"):
            raise _RejectedError(
                f"The pattern is not a valid regular expression: {complaint}."
                r" To match any of ( ) [ ] { } . * + ? | ^ $ \ itself, put a backslash before it."
            )


def _everything(stream: IO[bytes]) -> Iterator[bytes]:
    yield stream.read()
