"""Listing a folder's files as `rg --files` does, for machines without `rg`."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from buddy.host.search.query import compile_globs


@dataclass(frozen=True)
class _Rules:
    """A run of lines in an ignore file that all ignore, or all bring back."""

    base: str  # the folder that they are about, with a final slash
    by_name: re.Pattern[str]
    by_path: re.Pattern[str]
    ignores: bool


def repository_of(folder: Path) -> Path | None:
    return next((f for f in (folder, *folder.parents) if os.path.lexists(f / ".git")), None)


def walk(folder: Path) -> Iterator[str]:
    """Relative names of regular files. Links are not followed or listed."""
    repository = repository_of(folder)
    inherited: list[_Rules] = []
    for parent in reversed(folder.parents):
        if not repository or parent.is_relative_to(repository):
            inherited = _rules_in(parent) + inherited
    pending = [(folder, "", inherited)]
    while pending:
        current, prefix, rules = pending.pop()
        if repository and os.path.lexists(current / ".git"):
            rules = []  # a nested repository has only its own
        rules = _rules_in(current) + rules
        base = _with_slash(current)
        with contextlib.suppress(OSError), os.scandir(current) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                name = f"{entry.name}/" if is_folder else entry.name
                if entry.name == ".git" or _is_ignored(base, name, rules):
                    continue
                if is_folder:
                    pending.append((Path(entry), prefix + name, rules))
                elif entry.is_file(follow_symlinks=False):
                    yield prefix + name


def _with_slash(folder: Path) -> str:
    return folder.as_posix().rstrip("/") + "/"


def _rules_in(folder: Path) -> list[_Rules]:
    """The strongest first."""
    lines = []
    for file in filter(os.path.isfile, (folder / ".git/info/exclude", folder / ".gitignore")):
        with contextlib.suppress(OSError):
            lines += file.read_text("utf-8-sig", "surrogateescape").split("\n")
    lines = [re.sub(r"(?<!\\) +$", "", line) for line in lines if line.strip() and line[0] != "#"]
    rules = []
    for ignores, run in groupby(reversed(lines), key=lambda line: not line.startswith("!")):
        globs = [line.removeprefix("!") for line in run]
        names = [glob for glob in globs if "/" not in glob.rstrip("/")]
        # To git, "a/**" is what is inside of a, and not a itself.
        paths = [re.sub(r"/\*\*(/?)$", r"/**/*\1", glob) for glob in globs if glob not in names]
        by_path = compile_globs([glob.removeprefix("/") for glob in paths])
        rules.append(_Rules(_with_slash(folder), compile_globs(names), by_path, ignores))
    return rules


def _is_ignored(folder: str, name: str, rules: list[_Rules]) -> bool:
    for rule in rules:
        if rule.by_name.match(name) or rule.by_path.match(folder[len(rule.base) :] + name):
            return rule.ignores
    return False
