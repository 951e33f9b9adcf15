"""The face of a result that is for the screen. It costs no tokens."""

from dataclasses import dataclass

from buddy.core.conversation import Task


@dataclass(frozen=True)
class Diff:
    path: str
    before: str | None  # None for a new file
    after: str


@dataclass(frozen=True)
class CommandOutput:
    output: str
    exit_status: int | None  # None if it timed out or still runs


@dataclass(frozen=True)
class Summary:
    text: str  # one line, such as "120 lines" or "3 files"


@dataclass(frozen=True)
class Checklist:
    tasks: tuple[Task, ...]


Display = Diff | CommandOutput | Summary | Checklist
