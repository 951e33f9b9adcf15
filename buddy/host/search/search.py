"""One search of one folder, run as a process so that it can be stopped."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path
from typing import IO, TypeVar

from buddy.core.errors import ToolError
from buddy.host.scripts import bare_environment, script_command
from buddy.host.search.lines import Line, Output, Query, parse_lines
from buddy.host.search.names import NameFilter
from buddy.host.search.ripgrep import Ripgrep
from buddy.host.search.walk import walk
from buddy.host.threads import in_thread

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
