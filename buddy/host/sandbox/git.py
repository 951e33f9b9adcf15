"""The parts of a repository that `git commit` must write, and those that make git run programs."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# In a git folder, these hold commands or say where git finds them.
CONTROLS = ("config", "config.worktree", "hooks", "commondir", "gitdir")
NESTED = ("*/.git", "*/*/.git", "*/*/*/.git")


@dataclass(frozen=True)
class Repository:
    tree: Path
    own: Path  # the git folder of this work tree
    shared: Path  # differs from `own` in a linked worktree

    @classmethod
    def at(cls, tree: Path) -> "Repository | None":
        own = _pointed_to(tree / ".git", "gitdir: ") or _real(tree / ".git")
        if not _is_git_folder(own):
            return None
        return cls(tree, own, _pointed_to(own / "commondir") or own)

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        return next(filter(None, map(cls.at, (folder, *folder.parents))), None)

    def stores(self) -> list[Path]:
        """What a commit writes to. A `.git` file counts only if its target points back."""
        if self.tree == _real(Path.home()):  # dotfiles are not part of the project
            return []
        if self.shared == self.tree / ".git":
            return [self.shared] if self.own == self.shared else []
        is_worktree = self.own.parent == self.shared / "worktrees"
        if is_worktree and _pointed_to(self.own / "gitdir") == self.tree / ".git":
            return [self.shared]
        trees = [value for _, key, value in self._config() if key == "core.worktree"]
        is_submodule = any(_real(self.own / tree) == self.tree for tree in trees)
        return [self.own] if is_submodule else []

    def folders(self) -> list[Path]:
        """The git folders of the repository, its worktrees and its submodules."""
        return list(_git_folders(self.shared))

    def controls(self) -> Iterator[Path]:
        if self.own != self.tree / ".git":
            yield self.tree / ".git"
        for folder in self.folders():
            yield from (folder / name for name in CONTROLS)
            yield from (folder / "hooks").glob("*")  # a hook may be a link into the work tree

    def configured(self) -> Iterator[Path]:
        """Included configuration and `core.hooksPath`. This asks git, so it is slower."""
        for origin, key, value in self._config():
            yield origin
            path = os.path.expanduser(value)  # noqa: PTH111
            if key == "core.hookspath" and value:
                yield self.tree / path
            elif key.startswith("include") and key.endswith(".path"):
                yield origin.parent / path

    def _config(self) -> Iterator[tuple[Path, str, str]]:
        command = ["git", f"--git-dir={self.own}", "config", "--list", "--show-origin", "-z"]
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            listed = subprocess.run(
                command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=10
            )
            fields = os.fsdecode(listed.stdout).split("\0")
            for origin, entry in zip(fields[::2], fields[1::2], strict=False):
                key, _, value = entry.partition("\n")
                yield Path("/", origin.removeprefix("file:")), key, value


def nested_trees(folder: Path) -> list[Path]:
    return [found.parent for pattern in NESTED for found in folder.glob(pattern)]


def _git_folders(folder: Path) -> Iterator[Path]:
    if _is_git_folder(folder):
        yield folder
        inner = [*folder.glob("worktrees/*/"), *folder.glob("modules/*/")]
    else:
        inner = [*folder.glob("*/")]  # a submodule's name may hold slashes
    for found in inner:
        if not found.is_symlink():
            yield from _git_folders(found)


def _is_git_folder(folder: Path) -> bool:
    # HEAD alone would not do: the sandbox can delete it, and bring it back later.
    return any(os.path.lexists(folder / name) for name in ("HEAD", "config", "commondir"))


def _pointed_to(file: Path, prefix: str = "") -> Path | None:
    with contextlib.suppress(OSError, ValueError):
        if file.is_file():
            return _real(file.parent / os.fsdecode(file.read_bytes()).strip().removeprefix(prefix))
    return None


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
