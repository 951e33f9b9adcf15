"""Buddy's end of a running sandbox. The other end is `first_process`."""

import asyncio
import contextlib
import json
import os
import re
import socket
import struct
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from buddy.host.process import Child, Program
from buddy.host.threads import in_thread

ANSWER_SECONDS = 30
KILLED = 9
INIT = "/dev/buddy-init"  # the one folder that is the sandbox's own in every layout


class Confinement:
    def __init__(self, bwrap: "subprocess.Popen[bytes]", requests: socket.socket, pid: int) -> None:
        self._bwrap = bwrap
        self._requests = requests
        self._init = pid
        self.root = f"/proc/{pid}/root"  # its file system, as seen from outside

    @classmethod
    async def start(cls, bwrap_line: Sequence[str]) -> "Confinement":
        init = ["--ro-bind", str(Path(__file__).with_name("first_process.py")), INIT]
        python = [os.path.realpath(sys.executable), "-I", "-S", INIT]
        ours, theirs = _line()
        with theirs:
            bwrap = subprocess.Popen(
                [*bwrap_line, *init, "--", *python],
                env={k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        try:
            return cls(bwrap, ours, await _sender(ours))
        except BaseException as error:
            ours.close()
            bwrap.kill()
            complaint = os.fsdecode(bwrap.communicate()[1]).strip()
            if complaint and isinstance(error, OSError):
                raise OSError(complaint) from error
            raise

    async def spawn(self, program: Program, streams: Sequence[int]) -> Child:
        request = json.dumps([program.argv, str(program.cwd), program.env]).encode()
        ours, theirs = _line()
        try:
            with theirs:
                if sys.platform == "linux":
                    socket.send_fds(self._requests, [b"!"], [theirs.fileno(), *streams])
            pid = await _sender(ours)
            await asyncio.get_running_loop().sock_sendall(ours, request)
            ours.shutdown(socket.SHUT_WR)
        except BaseException:
            ours.close()
            raise
        return Child(pid, asyncio.ensure_future(_exit_status(ours)))

    def has_mounts(self, paths: Iterable[Path]) -> bool:
        try:
            table = Path(f"/proc/{self._init}/mountinfo").read_bytes()
        except OSError:
            return False
        escaped = (line.split(b" ")[4] for line in table.split(b"\n") if line)
        points = {re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), p) for p in escaped}
        return self._bwrap.poll() is None and points.issuperset(map(os.fsencode, paths))

    def is_busy(self) -> bool:
        with contextlib.suppress(OSError):
            return sum(p.name.isdigit() for p in Path(self.root, "proc").iterdir()) > 1
        return False

    async def stop(self) -> None:
        """The kernel ends everything in a sandbox together with its first process."""
        self._requests.close()
        if self._bwrap.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._init, KILLED)
        await in_thread(self._bwrap.communicate)


def _line() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    if sys.platform == "linux":
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    return ours, theirs


async def _sender(line: socket.socket) -> int:
    """The id of the process that greets on this line. The kernel vouches for it."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(line, readable.set)
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            await readable.wait()
    except TimeoutError:
        raise OSError("the sandbox does not answer") from None
    finally:
        loop.remove_reader(line)
    if sys.platform == "linux":
        greeting, attached, _, _ = line.recvmsg(1, socket.CMSG_SPACE(struct.calcsize("3i")))
        if greeting:
            return int(struct.unpack("3i", attached[0][2])[0])
    raise OSError("the sandbox has ended")


async def _exit_status(line: socket.socket) -> int:
    with line, contextlib.suppress(OSError, ValueError):
        return int(await asyncio.get_running_loop().sock_recv(line, 16))
    return -KILLED  # the whole sandbox ended
