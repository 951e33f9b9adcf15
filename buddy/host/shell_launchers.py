"""How each language's shell is started.

A launcher reads the command from stdin, so that its length has no limit and `pkill -f` cannot match
it. It joins stderr to stdout, and reports its last folder between NULs on what was stderr.
"""

import os
from typing import Literal

from buddy.core.errors import ToolError

Language = Literal["bash", "powershell"]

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


def as_stdin(command: str) -> bytes:
    """It ends in a NUL, so that a command that arrives in part is never run."""
    if "\0" in command:
        raise ToolError(r"A command cannot hold a NUL byte. To make one, write printf '\0'.")
    try:
        return command.encode("utf-8", "surrogateescape") + b"\0"
    except UnicodeEncodeError as error:
        half = ascii(command[error.start])
        raise ToolError(f"The command holds {half}, which is half a character.") from error


def reported_folder(report: bytes) -> str:
    """Empty if the shell was killed or replaced before it could tell."""
    parts = report.split(b"\0")
    return os.fsdecode(parts[-2]) if len(parts) > 2 else ""
