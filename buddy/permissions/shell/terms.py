"""What a script is made of once bash's syntax is gone, and what each piece does."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from buddy.permissions.modes import Kind
from buddy.permissions.sweep import Sweep


class NotUnderstoodError(Exception):
    """Its message is the piece of the command that cannot be judged."""


@dataclass(frozen=True)
class Word:
    text: str  # as the program gets it; as it was written, if that is not known
    is_known: bool = True
    sweep: Sweep | None = None  # it stands for the files that a search finds in this folder

    @property
    def is_plain(self) -> bool:
        return self.is_known and self.sweep is None


def require_known(words: Iterable[Word]) -> None:
    """For a program to which a word that could be anything could be a harmful flag."""
    for word in words:
        if not word.is_plain:
            raise NotUnderstoodError(word.text)


@dataclass(frozen=True)
class Call:
    text: str  # as written
    words: tuple[Word, ...]  # with its `NAME=value` prefixes
    cwd: Path | None
    piped_from: "Call | None" = None  # one with no words stands for any other input
    here_text: str = ""  # from `<<` or `<<<`

    @property
    def is_open_ended(self) -> bool:
        return self.piped_from is not None or not all(word.is_known for word in self.words)


# `names` and `alters` are guesses, about a program not understood: only rules heed them.
How = Literal["lists", "reads", "writes", "names", "alters"]


@dataclass(frozen=True)
class Touch:
    how: How
    word: Word
    cwd: Path | None


@dataclass(frozen=True)
class Effect:
    kind: Kind
    why: str = "only reads"  # what follows the command in a sentence
    touches: tuple[Touch, ...] = ()
    spellings: tuple[str, ...] = ()  # see `Part`
    disguises: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()  # handed to another shell


@dataclass(frozen=True)
class Doubt:
    """Syntax that is not understood."""

    text: str


Step = Call | Touch | Doubt  # a Touch here is a redirect
