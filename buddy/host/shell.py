"""Running commands. Each gets a new shell; only the folder carries over to the next."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from buddy.core.errors import ToolError
from buddy.host.jobs import Job, Jobs
from buddy.host.output import Output, Progress, Scratch
from buddy.host.process import Process, Program, Spawn, spawn_here
from buddy.host.process_env import command_environment
from buddy.host.process_group import Family
from buddy.host.sandbox import Sandbox

Language = Literal["bash", "powershell"]

# A launcher reads the command from stdin, so that its length has no limit and `pkill -f` cannot
# match it. It joins stderr to stdout, and reports its last folder on what was stderr, between NULs.
# The trap covers `exit`; the repeat covers a command that sets a trap of its own.
_REPORT = r'{ set +xv; builtin printf "\0%s\0" "$PWD" >&251; } 2>/dev/null'
_BASH = (
    "IFS= read -r -d '' __command; exec 251>&2 2>&1 </dev/null; "
    f"trap '{_REPORT}' EXIT; "
    'eval "$__command"; { __status=$?; set +xv; } 2>/dev/null; '
    f"{_REPORT}; exit $__status"
)
_POWERSHELL = """
$PSStyle.OutputRendering = 'PlainText'; $ProgressPreference = 'SilentlyContinue'; $__ok = $true
$__command = [IO.StreamReader]::new([Console]::OpenStandardInput()).ReadToEnd()
try { Invoke-Expression ($__command + "`n`n`$__ok = `$?") | Out-String -Stream -Width 200 }
finally {
    $__report = [IO.FileStream]::new(
        [Microsoft.Win32.SafeHandles.SafeFileHandle]::new(251, $false), 'Write', 0)
    $__report.Write([Text.Encoding]::UTF8.GetBytes("`0$($PWD.ProviderPath)`0"))
}
if (-not $__ok) { exit $(if ($LASTEXITCODE) { $LASTEXITCODE } else { 1 }) }
"""
_PWSH = 'exec pwsh -NoLogo -NoProfile -NonInteractive -Command "$0" 251>&2 2>&1'
LAUNCHERS: dict[Language, tuple[str, ...]] = {
    "bash": ("bash", "-c", _BASH),
    "powershell": ("/bin/sh", "-c", _PWSH, _POWERSHELL),
}
MAX_REPORT_BYTES = 16_384


@dataclass(frozen=True)
class Outcome:
    output: str
    exit_status: int | None  # None if it timed out
    notes: tuple[str, ...] = ()  # what else happened: a change of folder, a job left running


@dataclass
class _Run:
    folder: Path
    output: Output
    notes: list[str] = field(default_factory=list)
    report: bytes = b""

    def add_report(self, data: bytes) -> None:
        self.report = (self.report + data)[-MAX_REPORT_BYTES:]

    @property
    def last_folder(self) -> Path:
        parts = self.report.split(b"\0")
        return self.folder / os.fsdecode(parts[-2]) if len(parts) > 2 else self.folder


class Shell:
    def __init__(
        self, cwd: Path, *, hidden_env: Collection[str] = (), sandbox: Sandbox | None = None
    ) -> None:
        self.cwd = cwd
        self.hidden_env = hidden_env
        self.sandbox = sandbox
        self.jobs = Jobs()
        self._project = cwd
        self._scratch = Scratch()
        self.scratch = self._scratch.path
        self._started = 0

    @property
    def running_jobs(self) -> int:
        return len(self.jobs.running)

    def folder(self, sandboxed: bool = False) -> Path:
        """Where the next command runs: `cwd`, or if that is gone, the nearest in the project."""
        exists = self.sandbox.has_folder if sandboxed and self.sandbox else os.path.isdir
        if exists(self.cwd):
            return self.cwd
        lost = self.cwd if self.cwd.is_relative_to(self._project) else self._project
        return next(filter(exists, (lost, *lost.parents)), self._project)

    async def run(
        self,
        command: str,
        *,
        timeout: float | None,
        sandboxed: bool = False,
        on_output: Callable[[str], None] | None = None,
        cwd: Path | None = None,
        language: Language = "bash",
    ) -> Outcome:
        """Return when the shell exits. With `cwd`, run there and leave `self.cwd` alone."""
        process, run = await self._start(command, language, sandboxed, cwd)
        progress = Progress(on_output) if on_output else None
        run.output.listener = progress.add if progress else None
        status = None
        try:
            status = await process.wait(timeout)
        finally:
            run.output.listener = None
            if progress:
                progress.close()
            if status is None:
                await process.stop()
        if status is not None and process.has_descendants():
            job = self.jobs.add(command, process, run.output)
            run.notes.append(f"It left a process running, as job {job.id}.")
        else:
            process.release()
            run.output.add(b"", final=True)
        if cwd is None:
            run.notes += self._follow(run, sandboxed)
        if sandboxed and self.sandbox:
            run.notes += self.sandbox.sweep()
        return Outcome(run.output.take(), status, tuple(run.notes))

    async def start(
        self, command: str, *, sandboxed: bool = False, language: Language = "bash"
    ) -> tuple[Job, tuple[str, ...]]:
        """Run in the background. Returns the job, and notes as in `Outcome`."""
        process, run = await self._start(command, language, sandboxed, None)
        return self.jobs.add(command, process, run.output), tuple(run.notes)

    async def aclose(self) -> None:
        try:
            await self.jobs.stop()
            if self._started:
                await Family(None, self.scratch.name).stop()  # daemons, which are nobody's job
            if self.sandbox:
                await self.sandbox.aclose()
        finally:
            self._scratch.remove()

    async def _start(
        self, command: str, language: Language, sandboxed: bool, cwd: Path | None
    ) -> tuple[Process, _Run]:
        script = _encode(command)
        env = command_environment(self._project, self.hidden_env)
        notes: list[str] = []
        spawn: Spawn = spawn_here
        try:
            if sandboxed:
                if not self.sandbox:
                    raise ToolError("There is no sandbox, so the command did not run.")
                notes += await self.sandbox.prepare(self._scratch.make(), env)
                spawn = self.sandbox.spawn
            if cwd is None:
                notes += self._recover(sandboxed)
            run = _Run(cwd or self.cwd, Output(self._scratch), notes)
            program = Program(LAUNCHERS[language], run.folder, env | {"PWD": str(run.folder)})
            self._started += 1
            mark = f"{self.scratch.name}.{self._started}."
            process = await Process.start(
                program, script, run.output.add, run.add_report, mark=mark, spawn=spawn
            )
        except OSError as error:
            if cwd is None and not os.access(self.cwd, os.X_OK):
                self.cwd = self._project
            raise ToolError(f"The command could not be started: {error}.") from error
        return process, run

    def _follow(self, run: _Run, sandboxed: bool) -> list[str]:
        # Only a command that moved sets the folder: another may have run beside it.
        moved = run.last_folder != run.folder
        if moved:
            self.cwd = Path(os.path.realpath(run.last_folder))
        return self._recover(sandboxed) or ([f"The folder is now {self.cwd}."] if moved else [])

    def _recover(self, sandboxed: bool) -> list[str]:
        lost, self.cwd = self.cwd, self.folder(sandboxed)
        return [] if lost == self.cwd else [f"{lost} is gone, so the folder is now {self.cwd}."]


def _encode(command: str) -> bytes:
    if "\0" in command:
        raise ToolError(r"A command cannot hold a NUL byte. To make one, write printf '\0'.")
    try:
        return command.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        half = ascii(command[error.start])
        raise ToolError(f"The command holds {half}, which is half a character.") from error
