"""What Buddy asks of a git repository that it may not trust. None of this runs its programs."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

GIT_SECONDS = 10


def ask_git(*arguments: str | Path, env: Mapping[str, str] | None = None) -> str | None:
    """Return what git prints, or None if it fails. It starts in no repository."""
    import subprocess

    # Even `ls-files` would run the repository's fsmonitor program.
    command = ["git", "-c", "core.fsmonitor=", *map(str, arguments)]
    quiet = subprocess.DEVNULL
    with suppress(OSError, subprocess.SubprocessError):
        return os.fsdecode(
            subprocess.check_output(
                command, cwd="/", env=env, stdin=quiet, stderr=quiet, timeout=GIT_SECONDS
            )
        )
    return None


def is_tracked(path: Path, root: Path) -> bool:
    """Whether the file came with the repository. If git cannot tell, it did."""
    if not (root / ".git").exists():
        return False
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    pathspec = f":(literal,icase){path.relative_to(root).as_posix()}"
    return ask_git("-C", root, "ls-files", "--", pathspec, env=env) != ""
