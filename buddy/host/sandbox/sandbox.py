"""One bubblewrap sandbox that all confined commands share. It starts on first use."""

import asyncio
import contextlib
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from buddy.config.settings import SandboxSettings
from buddy.core.errors import ToolError
from buddy.host.process import Child, Program, command_environment
from buddy.host.sandbox.confinement import Confinement
from buddy.host.sandbox.limits import confined_environment, walls_met
from buddy.host.threads import in_thread

if TYPE_CHECKING:
    from buddy.host.sandbox.mounts import Layout

RESTARTED = (
    "The sandbox was restarted to protect files that are new or were replaced. That ended what"
    " ran in it; start your jobs again."
)
ISOLATION = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--new-session"),
    *("--die-with-parent", "--as-pid-1", "--chdir", "/"),
    "--disable-userns",  # in a namespace of its own, a command could rename what is protected
)


class Sandbox:
    def __init__(
        self, workspace: Sequence[Path], settings: SandboxSettings, home: Path | None
    ) -> None:
        self._workspace = workspace
        self._settings = settings
        self._home = home
        self._layout: Layout | None = None
        self._running: Confinement | None = None
        self._lock = asyncio.Lock()
        self._is_tried = False
        self._problem: str | None = None
        self._absent: list[Path] = []

    async def problem(self) -> str | None:
        """Why it cannot work here, found by starting one."""
        async with self._lock:
            if not self._is_tried:
                try:
                    env = command_environment(self._workspace[0], ())
                    bwrap_line, _ = await in_thread(self._plan, env, None)
                    await (await Confinement.start(bwrap_line)).stop()
                except OSError as error:
                    self._problem = str(error)
                self._is_tried = True
        return self._problem

    async def prepare(self, scratch: Path, env: Mapping[str, str]) -> list[str]:
        """Have it running and up to date before a command. Returns notes for the model."""
        async with self._lock:
            notes = self.set_aside_controls()
            try:
                if self._running:
                    _, guarded = await in_thread(self._plan, env, scratch)
                    # Replacing a file from outside, as `git config` does, takes its mount away.
                    if self._running.has_mounts(guarded):
                        return notes
                    notes += [RESTARTED] if self._running.is_busy() else []
                    await self.aclose()
                bwrap_line, _ = await in_thread(self._plan, env, scratch)
                self._running = await Confinement.start(bwrap_line)
            except OSError as error:
                raise ToolError(
                    f"The sandbox failed, so the command did not run: {error}"
                ) from None
            return notes

    async def spawn(self, program: Program, streams: Sequence[int]) -> Child:
        if not self._running:
            raise OSError("the sandbox has ended")
        env = confined_environment(program.env, self._settings)
        return await self._running.spawn(replace(program, env=env), streams)

    def has_folder(self, path: Path) -> bool:
        root = self._running.root if self._running else ""
        return os.path.isdir(f"{root}{path}")  # noqa: PTH112

    def set_aside_controls(self, after_command: bool = False) -> list[str]:
        """Rename git's new hooks or config: a mount cannot protect a file that is not there."""
        notes = []
        # Between commands the user may have added one, but never a `commondir`.
        suspects = [path for path in self._absent if after_command or path.name == "commondir"]
        for path in filter(os.path.lexists, suspects):
            aside = path.with_name(f"{path.name}.blocked-{os.urandom(3).hex()}")
            with contextlib.suppress(OSError):
                path.rename(aside)
                notes.append(f"The sandbox may not add {path}, so it is now named {aside.name}.")
        return notes

    def walls(self, output: str) -> list[str]:
        """The limits that a command seems to have run into."""
        return walls_met(output, self._settings)

    async def aclose(self) -> None:
        running, self._running = self._running, None
        if running:
            await running.stop()
            self.set_aside_controls()
            self._absent = []

    def _plan(self, env: Mapping[str, str], scratch: Path | None) -> tuple[list[str], list[Path]]:
        """Bubblewrap's command line, and the paths that must be mount points."""
        from buddy.host.sandbox import mounts as mounting

        if sys.platform != "linux":
            raise OSError("the sandbox needs Linux")
        if not (bwrap := shutil.which("bwrap")):
            raise OSError("bubblewrap is not installed (the package `bubblewrap`)")
        self._layout = self._layout or mounting.Layout(self._workspace, self._settings, self._home)
        mounts = self._layout.mounts(env, scratch)
        sockets = dict.fromkeys(mounting.host_sockets(mounts), mounting.Kind.HIDDEN)
        if temporary := scratch and scratch / "tmp":
            temporary.mkdir(exist_ok=True)
            self._absent = self._layout.absent_controls(mounts)
        words = mounting.arguments(mounts | sockets, temporary)
        if self._settings.network:  # its own sockets are then listed with the host's
            return [bwrap, *ISOLATION, "--share-net", *words], [*mounts]
        return [bwrap, *ISOLATION, *words], [*mounts, *sockets]
