"""The environment of Buddy's children: the user's own, without Buddy's key."""

import functools
import os
import shutil
import sys
from collections.abc import Collection
from pathlib import Path

# Nobody is there to page, edit or type a password, and output should arrive as it is printed.
UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GH_PAGER": "cat",
    "MANPAGER": "cat",
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
}
OWN_PROGRAMS = str(Path(sys.executable).parent)


def child_environment(project: Path, hidden: Collection[str]) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    folders = env.get("PATH", os.defpath).split(os.pathsep)
    # `uv run` and `uvx` activate Buddy's environment, which is the user's only in its own project.
    is_lent = "UV" in env and sys.prefix != sys.base_prefix and OWN_PROGRAMS in folders
    if is_lent and not _is_own(project):
        folders.remove(OWN_PROGRAMS)
        if env.get("VIRTUAL_ENV") == sys.prefix:
            del env["VIRTUAL_ENV"]
    env["PATH"] = _with_python(os.pathsep.join(folders))
    return env


def command_environment(project: Path, hidden: Collection[str]) -> dict[str, str]:
    env = child_environment(project, hidden) | UNATTENDED
    env.pop("CDPATH", None)  # it would take `cd` elsewhere than the place that was approved
    return env


def _is_own(project: Path) -> bool:
    owner = Path(sys.prefix).parent
    return project.is_relative_to(owner) and (owner / "pyproject.toml").exists()


@functools.lru_cache(maxsize=1)
def _with_python(path: str) -> str:
    if shutil.which("python", path=path):
        return path
    return os.pathsep.join(filter(None, (path, OWN_PROGRAMS)))
