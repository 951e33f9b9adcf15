"""One bubblewrap sandbox that all confined commands share. It starts on first use."""

import asyncio
import contextlib
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from buddy.config.settings import SandboxSettings
from buddy.core.errors import ToolError
from buddy.host.process import Child, Program
from buddy.host.process_env import command_environment
from buddy.host.sandbox_process import Confinement
from buddy.host.threads import in_thread

if TYPE_CHECKING:
    from buddy.host.sandbox_mounts import Layout

ISOLATION = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--new-session"),
    *("--die-with-parent", "--as-pid-1", "--chdir", "/"),
    "--disable-userns",  # in a namespace of its own, a command could rename what is protected
)
SECRET_NAME = re.compile(
    r"(^|_)(TOKENS?|KEYS?|APIKEY|PASS|PASSPHRASE|PAT|AUTH|CREDENTIALS?|COOKIE|DSN|WEBHOOK)(_|$)"
    r"|SECRET|PASSWORD|PASSWD|AUTHTOKEN|_PWD$|^DBUS_|^XDG_RUNTIME_DIR$",
    re.IGNORECASE,
)
URL_WITH_PASSWORD = re.compile(r"://[^/@\s:]*:[^/@\s]+@")
# These tools fail if they cannot write their cache.
CACHES = ("GOCACHE", "UV_CACHE_DIR", "npm_config_cache", "CCACHE_DIR")
# What a command prints when it meets a wall, and what that wall is.
FILES = r"Read-only file system|EROFS|resource busy|could not (write|lock) config"
NETWORK = (
    r"Network is unreachable|ENETUNREACH|name resolution|not resolve|Name or service not known"
    r"|EAI_AGAIN|ENOTFOUND|dns error|no such host|Connection refused|ECONNREFUSED|connect to"
    r"|ProxyError"
)
SECRETS = r"publickey|credentials|\.ssh\b|\.aws\b|\.sock\b|gpg failed"
TEMPORARY = r"/tmp/.*No such file|No such file.*/tmp/"
WALLS = {
    FILES: "only the workspace and /tmp are writable, less git's hooks and config and Buddy's"
    " settings",
    NETWORK: "there is no network, and only servers started in the sandbox can be reached",
    SECRETS: "credentials and the host's sockets are hidden",
    TEMPORARY: "/tmp is not the host's /tmp",
}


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
                    words, _ = await in_thread(self._plan, env, None)
                    await (await Confinement.start(words)).stop()
                except OSError as error:
                    self._problem = str(error)
                self._is_tried = True
        return self._problem

    async def prepare(self, scratch: Path, env: Mapping[str, str]) -> list[str]:
        """Have it running and up to date before a command. Returns notes for the model."""
        async with self._lock:
            notes = self.sweep()
            try:
                words, guarded = await in_thread(self._plan, env, scratch)
                # Replacing a file from outside, as `git config` does, takes its mount away.
                if self._running and not self._running.has_mounts(guarded):
                    if self._running.is_busy():
                        notes.append(
                            "The sandbox was restarted to protect files that are new or were"
                            " replaced. That ended what ran in it; start your jobs again."
                        )
                    stale, self._running = self._running, None
                    await stale.stop()
                self._running = self._running or await Confinement.start(words)
            except OSError as error:
                raise ToolError(
                    f"The command did not run, as the sandbox failed: {error}"
                ) from None
            return notes

    async def spawn(self, program: Program, streams: Sequence[int]) -> Child:
        if not self._running:
            raise OSError("the sandbox has ended")
        env = {
            name: value
            for name, value in program.env.items()
            if not (SECRET_NAME.search(name) and not name.startswith("GIT_CONFIG_KEY_"))
            and not URL_WITH_PASSWORD.search(value)
        }
        env |= {"TMPDIR": "/tmp"} | {name: f"/tmp/.cache/{name.lower()}" for name in CACHES}
        return await self._running.spawn(Program(program.argv, program.cwd, env), streams)

    def has_folder(self, path: Path) -> bool:
        root = self._running.root if self._running else ""
        return os.path.isdir(f"{root}{path}")  # noqa: PTH112

    def sweep(self) -> list[str]:
        """Set aside new git controls: a mount cannot protect a file that is not there."""
        notes = []
        for path in filter(os.path.lexists, self._absent):
            aside = path.with_name(f"{path.name}.blocked-{os.urandom(3).hex()}")
            with contextlib.suppress(OSError):
                path.rename(aside)
                notes.append(f"The sandbox may not add {path}, so it is now named {aside.name}.")
        return notes

    def walls(self, output: str) -> list[str]:
        """The limits that a command seems to have run into."""
        return [
            wall
            for signs, wall in WALLS.items()
            if not (signs == NETWORK and self._settings.network)
            and any(re.search(signs, line[:500], re.IGNORECASE) for line in output.splitlines())
        ]

    async def aclose(self) -> None:
        running, self._running = self._running, None
        if running:
            await running.stop()
            self.sweep()
            self._absent = []

    def _plan(self, env: Mapping[str, str], scratch: Path | None) -> tuple[list[str], list[Path]]:
        """Bubblewrap's command line, and the paths that must be mount points."""
        from buddy.host import sandbox_mounts as mounting

        if sys.platform != "linux":
            raise OSError("the sandbox needs Linux")
        if not (bwrap := shutil.which("bwrap")):
            raise OSError("bubblewrap is not installed (the package `bubblewrap`)")
        self._layout = self._layout or mounting.Layout(self._workspace, self._settings, self._home)
        mounts = self._layout.mounts(env, scratch)
        mounts |= dict.fromkeys(mounting.host_sockets(mounts), mounting.Kind.HIDDEN)
        if temporary := scratch and scratch / "tmp":
            temporary.mkdir(exist_ok=True)
            self._absent = self._layout.absent_controls(mounts)
        network = ["--share-net"] if self._settings.network else []
        return [bwrap, *ISOLATION, *network, *mounting.arguments(mounts, temporary)], [*mounts]
