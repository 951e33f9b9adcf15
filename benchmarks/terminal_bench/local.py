"""A Harbor environment on bubblewrap, to try the adapter where there is no Docker.

It shows this machine's programs read-only in place of the task's image, and shares its network.
"""

import asyncio
import shlex
import shutil
import tempfile
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult

OWN_FOLDERS = ("app", "installed-agent", "logs", "solution", "tests", "tmp")


class Bubblewrap(BaseEnvironment):
    @staticmethod
    def type():
        return "bubblewrap"

    def _validate_definition(self):
        """A task needs no Dockerfile here."""

    async def start(self, force_build):
        self._root, self._turn = Path(tempfile.mkdtemp(prefix="harbor-")), asyncio.Lock()
        for name in (*OWN_FOLDERS, "logs/agent", "logs/verifier", "logs/artifacts"):
            (self._root / name).mkdir()
        shutil.copytree(self.environment_dir, self._root / "app", dirs_exist_ok=True)
        shown = [path for path in Path("/").iterdir() if path.name not in OWN_FOLDERS]
        # One shell runs every command, so that a server lasts until the environment stops.
        self._shell = await asyncio.create_subprocess_exec(
            *("bwrap", "--unshare-pid", "--die-with-parent", "--bind", self._root, "/"),
            *(word for path in shown for word in ("--ro-bind-try", path, path)),
            *("--proc", "/proc", "--dev", "/dev", "--setenv", "HOME", "/tmp"),
            *("--unsetenv", "TMPDIR", "bash"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
        )

    async def stop(self, delete):
        self._shell.kill()
        await self._shell.wait()
        shutil.rmtree(self._root, ignore_errors=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        variables = [f"{name}={value}" for name, value in (self._merge_env(env) or {}).items()]
        line = shlex.join(["env", "-C", cwd or "/app", *variables, "bash", "-c", command])
        async with self._turn, asyncio.timeout(timeout_sec):
            self._shell.stdin.write(f"{line} </dev/null >/out 2>/err; echo $?\n".encode())
            status = int(await self._shell.stdout.readline())
            out, err = ((self._root / name).read_text(errors="replace") for name in ("out", "err"))
        return ExecResult(stdout=out, stderr=err, return_code=status)

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, self._inside(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self._inside(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self._inside(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self._inside(source_dir), target_dir, dirs_exist_ok=True)

    def _inside(self, path):
        return self._root / str(path).lstrip("/")
