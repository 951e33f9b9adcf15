"""The Linux back end: one bubblewrap sandbox that all commands share. `pid1` runs inside it."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from buddy.host.process import Child, Program
from buddy.host.sandbox.policy import Kind, Mounts, existing, kind_at
from buddy.host.threads import in_thread

ANSWER_SECONDS = 30
KILLED = 9
INIT = "/dev/buddy-init"  # the one folder that is the sandbox's own in every layout
ISOLATION = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--new-session"),
    *("--die-with-parent", "--as-pid-1", "--chdir", "/"),
    "--disable-userns",  # in a namespace of its own, a command could rename what is protected
)


class Bubblewrap:
    def __init__(
        self, bwrap: "subprocess.Popen[bytes]", requests: socket.socket, pid: int, network: bool
    ) -> None:
        self._bwrap = bwrap
        self._requests = requests
        self._init = pid
        self._network = network
        self.root = f"/proc/{pid}/root"

    @classmethod
    async def start(cls, mounts: Mounts, temporary: Path | None, network: bool) -> Self:
        if sys.platform != "linux":
            raise OSError("the sandbox needs Linux")
        if not (program := shutil.which("bwrap")):
            raise OSError("bubblewrap is not installed (the package `bubblewrap`)")
        words = await in_thread(lambda: _arguments(mounts | _host_sockets(mounts), temporary))
        words += ["--share-net"] if network else []
        words += ["--ro-bind", str(Path(__file__).with_name("pid1.py")), INIT]
        python = [os.path.realpath(sys.executable), "-I", "-S", INIT]
        ours, theirs = _socket_pair()
        with theirs:
            bwrap = subprocess.Popen(
                [program, *ISOLATION, *words, "--", *python],
                env={k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        try:
            return cls(bwrap, ours, await _greeter_pid(ours), network)
        except BaseException as error:
            ours.close()
            bwrap.kill()
            complaint = os.fsdecode(bwrap.communicate()[1]).strip()
            if complaint and isinstance(error, OSError):
                raise OSError(complaint) from error
            raise

    async def spawn(self, program: Program, streams: Sequence[int]) -> Child:
        request = json.dumps([program.argv, str(program.cwd), program.env]).encode()
        ours, theirs = _socket_pair()
        try:
            with theirs:
                if sys.platform == "linux":
                    socket.send_fds(self._requests, [b"!"], [theirs.fileno(), *streams])
            pid = await _greeter_pid(ours)
            await asyncio.get_running_loop().sock_sendall(ours, request)
            ours.shutdown(socket.SHUT_WR)
        except BaseException:
            ours.close()
            raise
        return Child(pid, asyncio.ensure_future(_exit_status(ours)))

    def enforces(self, mounts: Mounts) -> bool:
        # With the network shared, the sandbox's own sockets are listed with the host's.
        paths = mounts if self._network else mounts | _host_sockets(mounts)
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
        # The kernel ends everything in a sandbox together with its first process.
        self._requests.close()
        if self._bwrap.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._init, KILLED)
        await in_thread(self._bwrap.communicate)


def _host_sockets(mounts: Mounts) -> Mounts:
    """Hide the sockets that would show. A read-only mount does not stop a connection."""
    table = os.fsdecode(Path("/proc/net/unix").read_bytes())
    bound = existing(set(re.findall(r"^(?:\S+ +){7}(/.*)$", table, re.MULTILINE)))
    shown = (path for path in bound if kind_at(mounts, path) in (Kind.WRITABLE, Kind.READ_ONLY))
    return {path: Kind.HIDDEN for path in shown if path.is_socket()}


def _arguments(mounts: Mounts, temporary: Path | None) -> list[str]:
    """Spell out the mounts, outer folders first. `temporary` holds /tmp, to outlast a restart."""
    tmp = Path("/tmp").resolve()
    # A mount point cannot be swapped for a link that would mislead the next start.
    anchors = {tmp / p.relative_to(tmp).parts[0] for p in mounts if tmp in p.parents}
    if mounts.get(tmp) is Kind.PRIVATE:
        mounts = dict.fromkeys(anchors, Kind.PRIVATE) | mounts
    words: list[str | Path] = []
    sealed: list[str | Path] = []
    for path, kind in sorted(mounts.items(), key=lambda mount: mount[0]):
        if kind is Kind.WRITABLE:
            words += ["--bind", path, path]
        elif kind is Kind.READ_ONLY:
            words += ["--ro-bind", path, path]
        elif kind is Kind.PRIVATE:
            words += ["--bind", temporary, path] if temporary and path == tmp else ["--tmpfs", path]
        elif path.is_dir():
            words += ["--tmpfs", path]
            sealed += ["--remount-ro", path]
        else:
            words += ["--dev-bind", os.devnull, path]  # an empty ~/.npmrc upsets no program
        if path == path.parent:
            words += ["--dev", "/dev", "--proc", "/proc"]
    return [*map(str, words + sealed)]


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    if sys.platform == "linux":
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    return ours, theirs


async def _greeter_pid(channel: socket.socket) -> int:
    """Return the id of the process that greets on this channel. The kernel vouches for it."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel, readable.set)
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            await readable.wait()
    except TimeoutError:
        raise OSError("the sandbox does not answer") from None
    finally:
        loop.remove_reader(channel)
    if sys.platform == "linux":
        greeting, attached, _, _ = channel.recvmsg(1, socket.CMSG_SPACE(struct.calcsize("3i")))
        if greeting:
            return int(struct.unpack("3i", attached[0][2])[0])
    raise OSError("the sandbox has ended")


async def _exit_status(channel: socket.socket) -> int:
    with channel, contextlib.suppress(OSError, ValueError):
        return int(await asyncio.get_running_loop().sock_recv(channel, 16))
    return -KILLED  # the whole sandbox ended
