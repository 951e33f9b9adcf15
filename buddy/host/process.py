"""A child in a session of its own, with no terminal, joined to Buddy by three pipes."""

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buddy.host.process_group import MARK_VARIABLE, Family, Tether
from buddy.host.threads import in_thread

CHUNK = 1 << 16
DRAIN_SECONDS = 0.1  # how long a finished child's own children get to finish writing
WATCH_SECONDS = 0.5  # for descendants that hold none of the pipes

Sink = Callable[[bytes], None]


@dataclass(frozen=True)
class Program:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]


@dataclass(frozen=True)
class Child:
    pid: int
    exited: asyncio.Future[int]  # negative for a signal


Spawn = Callable[[Program, Sequence[int]], Awaitable[Child]]


async def spawn_here(program: Program, streams: Sequence[int]) -> Child:
    stdin, stdout, stderr = streams
    child = subprocess.Popen(
        program.argv,
        cwd=program.cwd,
        env=program.env,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )
    return Child(child.pid, _exit_of(child))


def _exit_of(child: "subprocess.Popen[bytes]") -> asyncio.Future[int]:
    """asyncio's own subprocesses wait for the pipes to close, which a background child prevents."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, AttributeError):  # a kernel or Python without pidfds
            handle, loop = os.pidfd_open(child.pid), asyncio.get_running_loop()
            exited: asyncio.Future[int] = loop.create_future()

            def reap() -> None:
                loop.remove_reader(handle)
                os.close(handle)
                exited.set_result(child.wait())

            loop.add_reader(handle, reap)  # quicker than starting a thread
            return exited
    return asyncio.ensure_future(in_thread(child.wait))


class Process:
    """Made by `start`. End it with `stop`, or with `release` to let its descendants be."""

    def __init__(self, child: Child, mark: str, feeder: "_Feeder", *readers: "_Reader") -> None:
        self._exited = child.exited
        self._family = Family(child.pid, mark)
        self._tether = Tether(child.pid)
        self._feeder = feeder
        self._readers = readers

    @classmethod
    async def start(
        cls,
        program: Program,
        stdin: bytes,
        stdout: Sink,
        stderr: Sink,
        *,
        mark: str = "",
        spawn: Spawn = spawn_here,
    ) -> "Process":
        if sys.platform == "win32":
            raise OSError("Buddy runs commands on Linux and macOS. On Windows, start it in WSL")
        mark = mark or os.urandom(8).hex()
        program = replace(program, env={**program.env, MARK_VARIABLE: mark})
        (their_in, our_in), (our_out, their_out), (our_err, their_err) = (os.pipe() for _ in "012")
        pipes = _Feeder(our_in, stdin), _Reader(our_out, stdout), _Reader(our_err, stderr)
        try:
            return cls(await spawn(program, (their_in, their_out, their_err)), mark, *pipes)
        except BaseException:
            for pipe in pipes:
                pipe.close()
            raise
        finally:
            for end in (their_in, their_out, their_err):
                os.close(end)

    @property
    def exit_status(self) -> int | None:
        """As a shell reports it; None while the child runs."""
        if not self._exited.done() or self._exited.cancelled():
            return None
        status = self._exited.result()
        return 128 - status if status < 0 else status

    async def wait(self, timeout: float | None) -> int | None:
        """Until the child itself exits and its output is in. None if time ran out."""
        await asyncio.wait([self._exited], timeout=timeout)
        if self._exited.done():
            await self._drain(DRAIN_SECONDS)
        return self.exit_status

    def has_descendants(self) -> bool:
        """Whether the child, now gone, left anything running."""
        is_piped = not all(reader.closed.done() for reader in self._readers)
        return is_piped or (self._family.has_group() and self._family.is_alive())

    async def wait_for_descendants(self) -> None:
        await self.wait(None)
        await self._drain(None)
        while self.has_descendants():
            await asyncio.sleep(WATCH_SECONDS)

    async def stop(self) -> None:
        try:
            await self._family.stop()
            await self.wait(1)
        finally:
            self.release()

    def release(self) -> None:
        self._tether.release()
        for pipe in (self._feeder, *self._readers):
            pipe.close()

    async def _drain(self, timeout: float | None) -> None:
        if still_open := [r.closed for r in self._readers if not r.closed.done()]:
            await asyncio.wait(still_open, timeout=timeout)


class _Pipe:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        if sys.platform != "win32":
            os.set_blocking(fd, False)

    def close(self) -> None:
        if not self.closed.done():
            self._loop.remove_reader(self._fd)
            self._loop.remove_writer(self._fd)
            os.close(self._fd)
            self.closed.set_result(None)


class _Reader(_Pipe):
    def __init__(self, fd: int, sink: Sink) -> None:
        super().__init__(fd)
        self._sink = sink
        self._loop.add_reader(fd, self._read)

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(self._fd, CHUNK):
                self._sink(data)
            else:
                self.close()


class _Feeder(_Pipe):
    def __init__(self, fd: int, data: bytes) -> None:
        super().__init__(fd)
        self._rest = memoryview(data)
        self._write()
        if self._rest:
            self._loop.add_writer(fd, self._write)

    def _write(self) -> None:
        try:
            self._rest = self._rest[os.write(self._fd, self._rest[:CHUNK]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # a child need not read its input
            self._rest = memoryview(b"")
        if not self._rest:
            self.close()
