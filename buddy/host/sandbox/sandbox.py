"""The sandbox as the shell uses it: started on first use, and updated before each command."""

import asyncio
import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self

from buddy.config.settings import SandboxSettings
from buddy.core.errors import ToolError
from buddy.host.process import Child, Program, command_environment
from buddy.host.threads import in_thread

if TYPE_CHECKING:
    from buddy.host.sandbox.policy import Mounts, SandboxPolicy

RESTARTED = (
    "The sandbox was restarted to protect files that are new or were replaced. That ended what"
    " ran in it; start your jobs again."
)
NO_NETWORK = "there is no network, and only servers started in the sandbox can be reached"
# Each limit, and what programs print when they hit it.
SYMPTOMS = {
    "only the workspace and /tmp are writable, less git's hooks and config and agents' settings": (
        r"Read-only file system|EROFS|resource busy|could not (write|lock) config"
    ),
    NO_NETWORK: (
        r"Network is unreachable|ENETUNREACH|name resolution|not resolve|Name or service not known"
        r"|EAI_AGAIN|ENOTFOUND|dns error|no such host|Connection refused|ECONNREFUSED"
        r"|(failed to|couldn't|cannot) connect"
    ),
    "credentials and the host's sockets are hidden": (
        r"\(publickey|(locate|find|no) credentials|gpg failed|/\.(ssh|aws|gnupg|kube)\b|\.sock\b"
    ),
    "/tmp is not the host's /tmp": r"[\s'\"]/tmp/.{1,200}No such file|No such file.{1,20}'/tmp/",
}


class Backend(Protocol):
    """A running sandbox."""

    root: str  # the prefix under which Buddy sees its file system

    @classmethod
    async def start(cls, mounts: "Mounts", temporary: Path | None, network: bool) -> Self:
        """Start one, with `temporary` for its temporary files, or raise OSError with the cause."""

    async def spawn(self, program: Program, streams: Sequence[int]) -> Child: ...

    def enforces(self, mounts: "Mounts") -> bool:
        """Whether the next command would meet all of these. If not, the sandbox is restarted."""

    def is_busy(self) -> bool:
        """Whether stopping it would end a process."""

    async def stop(self) -> None: ...


class Sandbox:
    def __init__(
        self, workspace: Sequence[Path], settings: SandboxSettings, home: Path | None
    ) -> None:
        self._workspace = workspace
        self._settings = settings
        self._home = home
        self._running: Backend | None = None
        self._lock = asyncio.Lock()
        self._is_tried = False
        self._problem: str | None = None
        self._absent_controls: list[Path] = []

    async def problem(self) -> str | None:
        """Say why no sandbox can work here, if none can. This starts one to find out."""
        async with self._lock:
            if not self._is_tried:
                try:
                    env = command_environment(self._workspace[0], ())
                    await (await self._start(env, None)).stop()
                except OSError as error:
                    self._problem = str(error)
                self._is_tried = True
        return self._problem

    async def prepare(self, scratch: Path, env: Mapping[str, str], command: str = "") -> list[str]:
        """Have it running and up to date before a command. Return notes for the model."""
        async with self._lock:
            notes = self._set_aside_controls(only="commondir")
            try:
                # Replacing a file from outside, as `git config` does, takes its mount away.
                running = self._running
                if running and not await in_thread(
                    lambda: running.enforces(self._plan(env, scratch))
                ):
                    notes += [RESTARTED] if running.is_busy() else []
                    await self.aclose()
                self._running = self._running or await self._start(env, scratch)
            except OSError as error:
                raise ToolError(
                    f"The sandbox failed, so the command did not run: {error}"
                ) from None
            return notes

    async def spawn(self, program: Program, streams: Sequence[int]) -> Child:
        if not self._running:
            raise OSError("the sandbox has ended")
        env = self._policy.environment(program.env)
        return await self._running.spawn(replace(program, env=env), streams)

    def after_command(self) -> list[str]:
        """Disarm what a command added to git's controls. Return notes for the model."""
        return self._set_aside_controls()

    def has_folder(self, path: Path) -> bool:
        root = self._running.root if self._running else ""
        return os.path.isdir(f"{root}{path}")  # noqa: PTH112

    def likely_violations(self, output: str) -> list[str]:
        """List the limits that a command seems to have run into."""
        met = [limit for limit, signs in SYMPTOMS.items() if re.search(signs, output, re.I)]
        return [limit for limit in met if not (limit == NO_NETWORK and self._settings.network)]

    async def aclose(self) -> None:
        running, self._running = self._running, None
        if running:
            await running.stop()
            self._set_aside_controls(only="commondir")
            self._absent_controls = []

    @cached_property
    def _policy(self) -> "SandboxPolicy":
        from buddy.host.sandbox.policy import SandboxPolicy

        return SandboxPolicy(self._workspace, self._settings, self._home)

    def _plan(self, env: Mapping[str, str], scratch: Path | None) -> "Mounts":
        mounts = self._policy.mounts(env, scratch)
        if scratch:
            (scratch / "tmp").mkdir(exist_ok=True)
            self._absent_controls = self._policy.absent_controls(mounts)
        return mounts

    async def _start(self, env: Mapping[str, str], scratch: Path | None) -> Backend:
        from buddy.host.sandbox.bubblewrap import Bubblewrap

        mounts = await in_thread(self._plan, env, scratch)
        return await Bubblewrap.start(mounts, scratch and scratch / "tmp", self._settings.network)

    def _set_aside_controls(self, only: str | None = None) -> list[str]:
        """Rename git's new hooks or config: a mount cannot protect a file that is not there.

        Between commands the user may have added one, but never a `commondir`.
        """
        notes = []
        suspects = [path for path in self._absent_controls if only in (None, path.name)]
        for path in filter(os.path.lexists, suspects):
            aside = path.with_name(f"{path.name}.blocked-{os.urandom(3).hex()}")
            with contextlib.suppress(OSError):
                path.rename(aside)
                notes.append(f"The sandbox may not add {path}, so it is now named {aside.name}.")
        return notes
