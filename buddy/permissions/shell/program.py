"""One row of the table of programs that are understood."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from buddy.permissions.shell.options import Arguments
from buddy.permissions.sweep import Sweep


@dataclass(frozen=True)
class Program:
    flags: str = ""  # those with which it only reads, as `options` spells them
    operands: Literal["reads", "lists", "text"] = "reads"  # `lists` shows no content
    is_harmless: bool = False  # no argument makes it write or run anything, not even unknown ones
    flags_first: bool = False  # whatever follows an operand is an operand
    looks_here: bool = False  # with no operand, it works on the current folder
    script_flags: tuple[str, ...] | None = None  # without these, the first operand is its script
    script: re.Pattern[str] | None = None  # what the script must look like
    accepts: Callable[[Arguments], bool] = lambda arguments: True
    sweep: Callable[[Arguments], Sweep | None] = lambda arguments: None


def at_most(count: int, unless: str = "") -> Callable[[Arguments], bool]:
    """For a program that writes or creates an operand too many."""
    return lambda arguments: len(arguments.operands) <= count or arguments.has(*unless.split())


def operands_like(pattern: str) -> Callable[[Arguments], bool]:
    return lambda arguments: all(re.fullmatch(pattern, word.text) for word in arguments.operands)
