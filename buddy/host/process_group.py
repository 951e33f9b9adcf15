"""Ending a child together with everything that it started."""

import asyncio
import contextlib
import os
import signal
import sys
import time
from pathlib import Path

MARK_VARIABLE = "BUDDY_COMMAND"  # inherited, so it finds descendants that left the group
GRACE_SECONDS = 1.0  # between TERM and KILL


class Tether:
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


class Family:
    """A session's leader and its group; on Linux also its whole session and whatever has `mark`."""

    def __init__(self, leader: int | None, mark: str) -> None:
        self._leader = leader
        self._mark = f"{MARK_VARIABLE}={mark}".encode()

    def has_group(self) -> bool:
        """One system call, but it counts zombies."""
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
        """As `kill` takes them. Whole groups, so that forking is no way to slip through."""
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
