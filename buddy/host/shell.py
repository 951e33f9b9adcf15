"""Running commands. Each gets a new shell; only the folder carries over to the next.

A launcher reads the command from stdin, so that its length has no limit and `pkill -f` cannot match
it. It joins stderr to stdout, and reports its last folder between NULs on what was stderr.
"""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from buddy.core.errors import ToolError
from buddy.host.jobs import Job, Jobs
from buddy.host.output import OutputBuffer, ProgressThrottle, ScratchDir
from buddy.host.process import Process, ProcessTree, Program, Spawn, command_environment, spawn_here
from buddy.host.sandbox import Sandbox

Language = Literal["bash", "powershell"]

MAX_REPORT_BYTES = 16_384

_REPORT = r'{ set +xv; builtin printf "\0%s\0" "$PWD" >&251; } 2>/dev/null'
# The trap covers `exit`; the second report covers a command that sets a trap of its own.
_BASH = (
    "LC_ALL=C IFS= read -r -d '' __command || exit; exec 251>&2 2>&1 </dev/null; "
    f"trap '{_REPORT}' EXIT; "
    'eval "$__command"; { __status=$?; set +xv; } 2>/dev/null; '
    f"{_REPORT}; exit $__status"
)
# pwsh does not start unless it can make its own folders, and in the sandbox the home is read-only.
_PWSH = (
    "[[ -w ~ ]] || export XDG_CACHE_HOME=$(mktemp -d); "
    "[[ -w ~ || -d ~/.local/share/powershell/Modules ]] || export XDG_DATA_HOME=$XDG_CACHE_HOME; "
    "export POWERSHELL_TELEMETRY_OPTOUT=1 POWERSHELL_UPDATECHECK=Off NO_COLOR=1; "
    'exec pwsh -NoLogo -NoProfile -NonInteractive -Command "$1" 251>&2 2>&1'
)
# The command is parsed alone first, so that a syntax error quotes nothing of Buddy's.
# The printer is ended by hand, because `exit` would drop a table that it still holds.
_POWERSHELL = """
$ProgressPreference = 'SilentlyContinue'; $__ok = $true
$__command = [IO.StreamReader]::new([Console]::OpenStandardInput()).ReadToEnd()
if (-not $__command.EndsWith([char]0)) { exit 1 }
$__command = $__command.TrimEnd([char]0)
try { $__script = [scriptblock]::Create("$([scriptblock]::Create($__command))`n`n`$__ok = `$?") }
catch { $_.Exception.InnerException.Message; exit 1 }
$__printer = { Out-String -Stream -Width 200 }.GetSteppablePipeline(); $__printer.Begin($true)
try { . $__script | ForEach-Object { $__printer.Process($_) } }
catch { $__printer.Process($_); exit 1 }
finally {
    $__printer.End() | Out-Host
    $__handle = [Microsoft.Win32.SafeHandles.SafeFileHandle]::new(251, $false)
    $__folder = [Text.Encoding]::UTF8.GetBytes("`0$($PWD.ProviderPath)`0")
    [IO.FileStream]::new($__handle, 'Write', 0).Write($__folder, 0, $__folder.Length)
}
if (-not $__ok) { exit $(if ($LASTEXITCODE) { $LASTEXITCODE } else { 1 }) }
"""
LAUNCHERS: dict[Language, tuple[str, ...]] = {
    "bash": ("bash", "-c", _BASH),
    "powershell": ("bash", "-c", _PWSH, "bash", _POWERSHELL),
}


def _encode(command: str) -> bytes:
    """The launcher's input. It ends in a NUL, so that a part of a command is never run."""
    if "\0" in command:
        raise ToolError(r"A command cannot hold a NUL byte. To make one, write printf '\0'.")
    try:
        return command.encode("utf-8", "surrogateescape") + b"\0"
    except UnicodeEncodeError as error:
        half = ascii(command[error.start])
        raise ToolError(f"The command holds {half}, which is half a character.") from error


@dataclass(frozen=True)
class CommandResult:
    output: str
    exit_status: int | None  # None if it timed out
    notes: tuple[str, ...] = ()  # what else happened: a change of folder, a job left running


@dataclass
class _Command:
    folder: Path
    output: OutputBuffer
    notes: list[str] = field(default_factory=list)
    report: bytes = b""

    def add_report(self, data: bytes) -> None:
        self.report = (self.report + data)[-MAX_REPORT_BYTES:]

    @property
    def last_folder(self) -> Path:
        """Where the shell ended, or where it began if it was killed before it could tell."""
        parts = self.report.split(b"\0")
        return self.folder / os.fsdecode(parts[-2]) if len(parts) > 2 else self.folder


class Shell:
    """Runs a conversation's commands, and owns its folder, jobs and sandbox."""

    def __init__(
        self, cwd: Path, *, hidden_env: Collection[str] = (), sandbox: Sandbox | None = None
    ) -> None:
        self.cwd = cwd
        self.hidden_env = hidden_env
        self.sandbox = sandbox
        self.jobs = Jobs()
        self._project = self._previous = cwd
        self._scratch = ScratchDir()
        self.scratch = self._scratch.path
        self._started = 0

    @property
    def running_jobs(self) -> int:
        return len(self.jobs.running)

    def folder(self, sandboxed: bool = False) -> Path:
        """Where the next command runs: `cwd`, or if that is gone, the nearest in the project."""
        if self._has_folder(self.cwd, sandboxed):
            return self.cwd
        lost = self.cwd if self.cwd.is_relative_to(self._project) else self._project
        left = (path for path in (lost, *lost.parents) if self._has_folder(path, sandboxed))
        return next(left, self._project)

    async def run(
        self,
        command: str,
        *,
        timeout: float | None,
        sandboxed: bool = False,
        on_output: Callable[[str], None] | None = None,
        cwd: Path | None = None,
        language: Language = "bash",
    ) -> CommandResult:
        """Return when the shell exits. With `cwd`, run there and leave `self.cwd` alone."""
        process, run = await self._start(command, language, sandboxed, cwd)
        progress = ProgressThrottle(on_output) if on_output else None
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
            if sandboxed and self.sandbox:
                run.notes += self.sandbox.after_command()
        if status is not None and process.has_descendants():
            job = self.jobs.add(command, process, run.output, sandboxed)
            run.notes.append(f"It left a process running, as job {job.id}.")
        else:
            process.release()
            run.output.add(b"", final=True)
        if cwd is None:
            run.notes += self._follow_cd(run, sandboxed)
        return CommandResult(run.output.take(), status, tuple(run.notes))

    async def start(
        self, command: str, *, sandboxed: bool = False, language: Language = "bash"
    ) -> tuple[Job, tuple[str, ...]]:
        """Run in the background. Returns the job, and notes as in `CommandResult`."""
        process, run = await self._start(command, language, sandboxed, None)
        return self.jobs.add(command, process, run.output, sandboxed), tuple(run.notes)

    async def aclose(self) -> None:
        try:
            await self.jobs.stop()
            if self._started:
                await ProcessTree(None, self.scratch.name).stop()  # daemons, which are nobody's job
            if self.sandbox:
                await self.sandbox.aclose()
        finally:
            self._scratch.remove()

    async def _start(
        self, command: str, language: Language, sandboxed: bool, cwd: Path | None
    ) -> tuple[Process, _Command]:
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
                notes += self._check_folder(sandboxed)
            run = _Command(cwd or self.cwd, OutputBuffer(self._scratch), notes)
            env |= {"PWD": str(run.folder), "OLDPWD": str(self._previous)}  # for `cd -`
            program = Program(LAUNCHERS[language], run.folder, env)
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

    def _has_folder(self, path: Path, sandboxed: bool) -> bool:
        exists = self.sandbox.has_folder if sandboxed and self.sandbox else os.path.isdir
        return exists(path)

    def _check_folder(self, sandboxed: bool) -> list[str]:
        wanted = self.cwd
        notes = self._leave_lost_folder(sandboxed)
        if notes and self._has_folder(wanted, sandboxed=not sandboxed):
            raise ToolError(
                f"The command did not run: {wanted} exists only {'out' if sandboxed else 'in'}side"
                f" the sandbox. The folder is now {self.cwd}."
            )
        return notes

    def _follow_cd(self, run: _Command, sandboxed: bool) -> list[str]:
        # Only a command that moved sets the folder: another may have run beside it.
        moved = run.last_folder != run.folder
        if moved:
            self._previous, self.cwd = run.folder, Path(os.path.realpath(run.last_folder))
        return self._leave_lost_folder(sandboxed) or (
            [f"The folder is now {self.cwd}."] if moved else []
        )

    def _leave_lost_folder(self, sandboxed: bool) -> list[str]:
        lost, self.cwd = self.cwd, self.folder(sandboxed)
        return [] if lost == self.cwd else [f"{lost} is gone, so the folder is now {self.cwd}."]
