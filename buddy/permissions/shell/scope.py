"""The state of the shell that gives words their meaning: its folder and its variables."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from buddy.permissions.shell.terms import Word

MOST_SCOPES = 8


@dataclass(frozen=True)
class Scope:
    cwd: Path | None  # None after a `cd` that cannot be followed
    variables: frozenset[tuple[str, str]] = frozenset()  # only those whose value is known

    def value_of(self, name: str) -> str | None:
        inherited = {"HOME": str(Path.home()), "PWD": str(self.cwd) if self.cwd else None}
        return (inherited | dict(self.variables)).get(name)

    def setting(self, name: str, value: str | None) -> "Scope":
        others = {pair for pair in self.variables if pair[0] != name}
        new = set() if value is None else {(name, value)}
        return replace(self, variables=frozenset(others | new))

    def after_assignment(self, word: Word) -> "Scope":
        name, _, value = word.text.partition("=")
        is_known = word.is_known and not name.endswith("+")
        return self.setting(name.rstrip("+"), value if is_known else None)

    def after_cd(self, arguments: tuple[Word, ...]) -> "Scope":
        match arguments:
            case (Word(text, is_known=True),) if self.cwd and not text.startswith("-"):
                return replace(self, cwd=Path(os.path.normpath(self.cwd / text)))
        return replace(self, cwd=None)


Scopes = set[Scope]


def bounded(scopes: Scopes) -> Scopes:
    """Too many possibilities become one in which nothing is known."""
    return scopes if len(scopes) <= MOST_SCOPES else {Scope(None)}
