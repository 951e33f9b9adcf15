"""Which files a search covers: globs, ignore rules, and a walk for machines without `rg`."""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import filterfalse, groupby, takewhile
from pathlib import Path

from buddy.core.errors import ToolError

MAX_ALTERNATIVES = 200
PLAIN_NAME = re.compile(r"\.?\w[\w.-]*", re.ASCII)  # means the same in every dialect of glob


class NameFilter:
    """Keeps the names that match globs, or all with none. `*` takes dotfiles; `!` excludes."""

    def __init__(self, *globs: str, at_any_depth: bool = False) -> None:
        """With `at_any_depth`, a glob without a slash is about the base name, as in `rg`."""
        # Two hints that spare `rg` work. Where they are empty, they say nothing.
        self.base_names: list[str] = []  # every name that passes ends in one of these globs
        self.folders: list[str] = []  # ... and starts with these parts
        self._wanted: re.Pattern[str] | None = None
        self._unwanted: re.Pattern[str] | None = None
        if not globs:
            return
        wanted = _expand([glob for glob in globs if not glob.startswith("!")], at_any_depth)
        unwanted = _expand([glob[1:] for glob in globs if glob.startswith("!")], at_any_depth)
        if unwanted:
            self._unwanted = _compile_globs([*unwanted, *(f"{glob}/**" for glob in unwanted)])
        if not wanted:
            return
        self._wanted = _compile_globs(wanted)
        shared = posixpath.commonpath([posixpath.dirname(glob.lstrip("/")) for glob in wanted])
        self.folders = list(takewhile(PLAIN_NAME.fullmatch, shared.split("/")))
        base_names = [glob.rpartition("/")[2] for glob in wanted]
        if all(re.fullmatch(r"\*?[\w.-]+(\*[\w.-]*)?", name, re.ASCII) for name in base_names):
            self.base_names = base_names

    def __call__(self, names: Iterable[str]) -> list[str]:
        if self._wanted:
            names = filter(self._wanted.match, names)
        if self._unwanted:
            names = filterfalse(self._unwanted.match, names)
        return list(names)


def _expand(globs: list[str], at_any_depth: bool) -> list[str]:
    import bracex

    try:
        plain = [
            one
            for glob in globs
            for one in bracex.expand(glob, keep_escapes=True, limit=MAX_ALTERNATIVES)
        ]
    except bracex.ExpansionLimitException:
        raise ToolError(f"The glob has over {MAX_ALTERNATIVES} alternatives. Use *.") from None
    plain = [f"**/{g}" if at_any_depth and "/" not in g.rstrip("/") else g for g in plain]
    return [g.removeprefix("./") + ("**" if g.endswith("/") else "") for g in plain]


def _compile_globs(globs: list[str]) -> re.Pattern[str]:
    """One expression for them all. For none, it matches nothing."""
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX
    return re.compile("|".join(glob.translate(globs, flags=flags, limit=0)[0]) or "(?!)")


@dataclass(frozen=True)
class _IgnoreRules:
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
    inherited: list[_IgnoreRules] = []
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


def _rules_in(folder: Path) -> list[_IgnoreRules]:
    """The rules of a folder's ignore files, the strongest first."""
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
        by_path = _compile_globs([glob.removeprefix("/") for glob in paths])
        rules.append(_IgnoreRules(_with_slash(folder), _compile_globs(names), by_path, ignores))
    return rules


def _is_ignored(folder: str, name: str, rules: list[_IgnoreRules]) -> bool:
    for rule in rules:
        if rule.by_name.match(name) or rule.by_path.match(folder[len(rule.base) :] + name):
            return rule.ignores
    return False
