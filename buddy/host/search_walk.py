"""Listing a folder's files as `rg --files` does, for machines without `rg`."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class _Rule:
    base: str  # the folder that the rule's file is about, with a final slash
    regex: re.Pattern[str]
    ignores: bool


def repository_of(folder: Path) -> Path | None:
    return next((f for f in (folder, *folder.parents) if os.path.lexists(f / ".git")), None)


def walk(folder: Path) -> Iterator[str]:
    """Relative names of regular files. Links are not followed or listed."""
    repository = repository_of(folder)
    inherited: list[_Rule] = []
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
                if entry.name == ".git" or _is_ignored(base + name, rules):
                    continue
                if is_folder:
                    pending.append((Path(entry), prefix + name, rules))
                elif entry.is_file(follow_symlinks=False):
                    yield prefix + name


def _with_slash(folder: Path) -> str:
    return folder.as_posix().rstrip("/") + "/"


def _rules_in(folder: Path) -> list[_Rule]:
    """The strongest first."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    rules = []
    for file in filter(os.path.isfile, (folder / ".git/info/exclude", folder / ".gitignore")):
        with contextlib.suppress(OSError):
            for line in file.read_text("utf-8-sig", "surrogateescape").split("\n"):
                with contextlib.suppress(ValueError, re.error):  # git skips a bad line too
                    pattern = GitIgnoreSpecPattern(line)
                    if pattern.regex:
                        rules.append(
                            _Rule(_with_slash(folder), pattern.regex, bool(pattern.include))
                        )
    return rules[::-1]


def _is_ignored(path: str, rules: list[_Rule]) -> bool:
    for rule in rules:
        match = rule.regex.search(path[len(rule.base) :])
        # pathspec also matches what is inside a matching folder, and marks that folder's slash.
        if match and (not match.lastgroup or match.end(match.lastgroup) == len(match.string)):
            return rule.ignores
    return False
