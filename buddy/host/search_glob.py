"""Choosing file names with a glob."""

import re
from collections.abc import Iterable

from buddy.core.errors import ToolError

MAX_ALTERNATIVES = 200


class NameFilter:
    """`**` and braces work, `*` matches dotfiles, and `!` excludes. With no glob, all pass."""

    def __init__(self, *globs: str, at_any_depth: bool = False) -> None:
        """With `at_any_depth`, a glob without a slash is about the base name, as in `rg`."""
        self.base_names: list[str] = []  # each name that passes matches one of these, if any
        self._wanted: re.Pattern[str] | None = None
        self._unwanted: re.Pattern[str] | None = None
        if not globs:
            return
        wanted = _expand([glob for glob in globs if not glob.startswith("!")], at_any_depth)
        unwanted = _expand([glob[1:] for glob in globs if glob.startswith("!")], at_any_depth)
        self._wanted = _compile(wanted)
        self._unwanted = _compile([*unwanted, *(f"{glob}/**" for glob in unwanted)])
        base_names = [glob.rpartition("/")[2] for glob in wanted]
        if all(re.fullmatch(r"\*?[\w.-]+(\*[\w.-]*)?", name, re.ASCII) for name in base_names):
            self.base_names = base_names

    def __call__(self, names: Iterable[str]) -> list[str]:
        if self._wanted:
            names = filter(self._wanted.match, names)
        if unwanted := self._unwanted:
            names = (name for name in names if not unwanted.match(name))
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


def _compile(globs: list[str]) -> re.Pattern[str] | None:
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX
    return re.compile("|".join(glob.translate(globs, flags=flags)[0])) if globs else None
