"""The two folders that settings come from: Buddy's home and the project's root."""

import hashlib
import os
from pathlib import Path

CONFIG_NAME = "config.toml"


def buddy_home() -> Path:
    """Where Buddy stores everything. It may not exist yet."""
    return full_path(os.environ.get("BUDDY_HOME") or "~/.buddy", Path())


def make_private_folder(folder: Path) -> None:
    """Unlike `mkdir(parents=True)`, this makes the missing parents private too."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def project_root(cwd: Path) -> Path:
    # In a worktree or a submodule, `.git` is a file.
    return next((folder for folder in (cwd, *cwd.parents) if os.path.lexists(folder / ".git")), cwd)


def stored_name(folder: Path) -> str:
    """The name under which Buddy's home keeps things about a folder, given by its real path."""
    return hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]


def down_to(folder: Path, root: Path) -> list[Path]:
    """The folders from `root` to `folder`, both included; none if it lies outside."""
    if not folder.is_relative_to(root):
        return []
    return [*reversed(folder.parents[: len(folder.parts) - len(root.parts)]), folder]


def full_path(typed: str, base: Path) -> Path:
    # `Path.expanduser` and `Path.resolve` raise on an unknown user and on a loop of links.
    return Path(os.path.realpath(base / os.path.expanduser(typed)))  # noqa: PTH111
