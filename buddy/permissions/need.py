"""The unit that modes and rules judge. A call runs when every one of its needs may."""

import os
from dataclasses import dataclass
from pathlib import Path

from buddy.core.access import RunCommand
from buddy.core.text import cut_end
from buddy.permissions.modes import Kind


@dataclass(frozen=True)
class Part:
    """One program and its arguments, out of a command line."""

    text: str  # as written, without redirects
    spellings: tuple[str, ...] = ()  # the same thing in other words, which any rule may match
    disguises: tuple[str, ...] = ()  # near enough for a deny or ask rule, but not for an allow rule
    is_open_ended: bool = False  # what it does depends on its input, or on a word that is unknown

    @property
    def quoted(self) -> str:
        return f"`{cut_end(' '.join(self.text.split()), 60)}`"


@dataclass(frozen=True)
class Target:
    """A file or folder. Both names are absolute, with forward slashes."""

    given: str
    real: str  # with links resolved
    is_written: bool = False

    @classmethod
    def at(cls, path: Path, *, is_written: bool = False) -> "Target":
        # Unlike Path.resolve, realpath survives a loop of links. Neither survives a NUL.
        text = str(path).replace("\0", "")
        given, real = os.path.normpath(text), os.path.realpath(text)
        return cls(given.replace(os.sep, "/"), real.replace(os.sep, "/"), is_written)


@dataclass(frozen=True)
class Need:
    kind: Kind
    reason: str = ""  # a sentence for the user and the model
    target: Target | None = None
    host: str = ""
    line: RunCommand | None = None  # the command line that it comes from
    part: Part | None = None  # None for a redirect, and for syntax that is not understood
