"""Running git for snapshots, untouched by the user's GIT_* variables and by Ctrl-C."""

import os
import subprocess
from pathlib import Path

_INHERITED = ("PATH", "HOME", "XDG_CONFIG_HOME", "LD_LIBRARY_PATH", "SYSTEMROOT", "USERPROFILE")
# Asking a project's repository a question must not write to it, or run what its settings name.
_OPTIONS = ("--no-optional-locks", "-c", "core.fsmonitor=false")
_NO_FETCHING = {"GIT_ALLOW_PROTOCOL": "none"}
_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

Git = subprocess.Popen[bytes]


class SnapshotError(OSError):
    """Its message is a reason, to follow a colon."""


def start_git(*arguments: str, cwd: str | Path, with_settings: bool = False) -> Git:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return subprocess.Popen(
        ["git", *_OPTIONS, *arguments],
        cwd=cwd,
        env=inherited | _NO_FETCHING | ({} if with_settings else _NO_SETTINGS),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        umask=0o077,
    )


def finish_git(git: Git, stdin: bytes = b"", good: tuple[int, ...] = (0,)) -> bytes:
    """Returns what it printed."""
    output, complaint = git.communicate(stdin)
    if git.returncode not in good:
        reason = os.fsdecode(complaint).strip().partition("\n")[0]
        raise SnapshotError(f"git: {reason or f'exit status {git.returncode}'}")
    return output
