"""A question at the prompt, and its answer."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

MOST_LINES = 3  # of a question or an option; a longer one is also printed whole


def wrap(text: str, width: int) -> list[str]:
    """Leaving room for an option's pointer and number."""
    return [line for part in text.split("\n") for line in textwrap.wrap(part, max(width - 6, 10))]


class DismissedError(Exception):
    """The user passed over an optional question."""


class Choice(NamedTuple):
    option: int
    text: str = ""  # what was written in


@dataclass(frozen=True)
class Dialog:
    question: str
    options: Sequence[str]
    reason: str = ""
    default: int = 0
    no: int | None = None  # the option that `n` takes; `y` then takes the first
    write_in: int | None = None  # the option that takes a line of text
    is_optional: bool = False  # Esc, or sending anything else, dismisses it
    is_picker: bool = False  # the user asked for it, and typing filters it

    def option_for(self, typed: str) -> int | None:
        names = {str(option + 1): option for option in range(len(self.options))}
        if self.no is not None:
            names |= {"y": 0, "yes": 0, "n": self.no, "no": self.no}
        return names.get(typed.strip().lower())
