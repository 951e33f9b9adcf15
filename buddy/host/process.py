"""Child processes: their environment, their three pipes, and ending all that they start."""

import asyncio
import contextlib
import functools
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buddy.host.threads import in_thread

MARK_VARIABLE = "BUDDY_COMMAND"  # inherited, so it finds descendants that left the group
GRACE_SECONDS = 1.0  # between TERM and KILL
CHUNK_BYTES = 1 << 16
DRAIN_SECONDS = 0.1  # how long a finished child's own children get to finish writing
WATCH_SECONDS = 0.5  # for descendants that hold none of the pipes

# Nobody is there to page, edit or type a password, and output should arrive as it is printed.
UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GH_PAGER": "cat",
    "MANPAGER": "cat",
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
}
OWN_PROGRAMS = str(Path(sys.executable).parent)

Sink = Callable[[bytes], None]


class KillOnExit:
    """Has Linux kill a process group when Buddy ends, even by `kill -9`.

    Both ends of a pipe are set to send SIGKILL to the group as soon as the other end closes.
    """

    def __init__(self, group: int) -> None:
        self._ends: tuple[int, ...] = ()
        if sys.platform == "linux":
            import fcntl

            self._ends = os.pipe()
            with contextlib.suppress(OSError):  # the group has ended already
                for end in self._ends:
                    fcntl.fcntl(end, fcntl.F_SETOWN, -group)
                    fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def release(self) -> None:
        ends, self._ends = self._ends, ()
        if sys.platform == "linux":
            import fcntl

            for end in ends:
                fcntl.fcntl(end, fcntl.F_SETFL, 0)
        for end in ends:
            os.close(end)


class ProcessTree:
    """A session's leader and its group; on Linux also its whole session and whatever has `mark`."""

    def __init__(self, leader: int | None, mark: str) -> None:
        self._leader = leader
        self._mark = f"{MARK_VARIABLE}={mark}".encode()

    def has_group(self) -> bool:
        """Whether the leader's group has a member. One system call, but it counts zombies."""
        return self._leader is not None and _send(-self._leader, 0)

    def is_alive(self) -> bool:
        return bool(self._targets())

    async def stop(self) -> None:
        if sys.platform == "win32" or not self._signal(signal.SIGTERM):
            return
        try:
            await self._wait()
        finally:
            survived = self._signal(signal.SIGKILL)
        if survived:
            await self._wait()

    async def _wait(self) -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        while self.is_alive() and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    def _signal(self, number: int) -> bool:
        return sum(_send(target, number) for target in self._targets()) > 0

    def _targets(self) -> set[int]:
        """What to pass to `kill`. Whole groups, so that forking is no way to slip through."""
        if sys.platform != "linux":
            return {-self._leader} if self._leader and self.has_group() else set()
        names = filter(str.isdigit, os.listdir("/proc"))  # noqa: PTH208
        return {target for name in names if (target := self._target_of(int(name)))}

    def _target_of(self, pid: int) -> int | None:
        with contextlib.suppress(OSError, ValueError):  # it has ended, or is another user's
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            state, _parent, group, session = fields[:4]
            if state == b"Z":
                return None
            if int(session) == self._leader:
                return -int(group)
            if self._mark in Path(f"/proc/{pid}/environ").read_bytes():
                return -pid if int(group) == pid else pid
        return None


def _send(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def child_environment(project: Path, hidden: Collection[str]) -> dict[str, str]:
    """Buddy's environment without the `hidden` variables, and with a `python` on its PATH."""
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    folders = env.get("PATH", os.defpath).split(os.pathsep)
    # `uv run` and `uvx` activate Buddy's environment, which is the user's only in its own project.
    is_activated_by_uv = "UV" in env and sys.prefix != sys.base_prefix and OWN_PROGRAMS in folders
    if is_activated_by_uv and not _is_projects_venv(project):
        folders.remove(OWN_PROGRAMS)
        if env.get("VIRTUAL_ENV") == sys.prefix:
            del env["VIRTUAL_ENV"]
    env["PATH"] = _with_python(os.pathsep.join(folders))
    return env


def command_environment(project: Path, hidden: Collection[str]) -> dict[str, str]:
    """The environment of a command that nobody attends."""
    env = child_environment(project, hidden) | UNATTENDED
    env.pop("CDPATH", None)  # it would take `cd` elsewhere than the place that was approved
    return env


def _is_projects_venv(project: Path) -> bool:
    owner = Path(sys.prefix).parent
    return project.is_relative_to(owner) and (owner / "pyproject.toml").exists()


@functools.lru_cache(maxsize=1)
def _with_python(path: str) -> str:
    if shutil.which("python", path=path):
        return path
    return os.pathsep.join(filter(None, (path, OWN_PROGRAMS)))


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
    return Child(child.pid, _watch_exit(child))


def _watch_exit(child: "subprocess.Popen[bytes]") -> asyncio.Future[int]:
    """The child's exit. asyncio's would wait for pipes that a background child holds open."""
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
    """A child in a session of its own. `stop` ends it; `release` lets its descendants be."""

    def __init__(self, child: Child, mark: str, writer: "_Writer", *readers: "_Reader") -> None:
        self._exited = child.exited
        self._tree = ProcessTree(child.pid, mark)
        self._kill_on_exit = KillOnExit(child.pid)
        self._writer = writer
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
        pipes = _Writer(our_in, stdin), _Reader(our_out, stdout), _Reader(our_err, stderr)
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
        """The status as a shell reports it, or None while the child runs."""
        if not self._exited.done() or self._exited.cancelled():
            return None
        status = self._exited.result()
        return 128 - status if status < 0 else status

    async def wait(self, timeout: float | None) -> int | None:
        """Wait for the child itself and its output. Return its status, or None if time ran out."""
        await asyncio.wait([self._exited], timeout=timeout)
        if self._exited.done():
            await self._drain(DRAIN_SECONDS)
        return self.exit_status

    def has_descendants(self) -> bool:
        """Whether the child, now gone, left anything running."""
        is_piped = not all(reader.closed.done() for reader in self._readers)
        return is_piped or (self._tree.has_group() and self._tree.is_alive())

    async def wait_for_descendants(self) -> None:
        await self.wait(None)
        await self._drain(None)
        while self.has_descendants():
            await asyncio.sleep(WATCH_SECONDS)

    async def stop(self) -> None:
        try:
            await self._tree.stop()
            await self.wait(1)
        finally:
            self.release()

    def release(self) -> None:
        self._kill_on_exit.release()
        for pipe in (self._writer, *self._readers):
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
            if data := os.read(self._fd, CHUNK_BYTES):
                self._sink(data)
            else:
                self.close()


class _Writer(_Pipe):
    def __init__(self, fd: int, data: bytes) -> None:
        super().__init__(fd)
        self._rest = memoryview(data)
        self._write()
        if self._rest:
            self._loop.add_writer(fd, self._write)

    def _write(self) -> None:
        try:
            self._rest = self._rest[os.write(self._fd, self._rest[:CHUNK_BYTES]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # a child need not read its input
            self._rest = memoryview(b"")
        if not self._rest:
            self.close()
