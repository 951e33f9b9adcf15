"""Calls and results as the lines of a log file.

With no colours and no width to fit, `rich` would only slow each round down by a third.
"""

from buddy.core.events import Checklist, CommandOutput, Diff, Summary, ToolFinished, ToolStarted
from buddy.core.text import counted
from buddy.ui.render.changes import find_changes

FOLDED_LINES = 5
FOLDED_DIFF_LINES = 24


def call_lines(event: ToolStarted | ToolFinished) -> list[str]:
    return _marked("● ", _first(f"{event.call.name} {event.subject}".strip().splitlines()))


def result_lines(event: ToolFinished) -> list[str]:
    match event.display:
        case CommandOutput(output, status):
            every = output.rstrip().splitlines()
            hidden = len(every) - FOLDED_LINES
            lines = [f"… {counted(hidden, 'earlier line')}"] if hidden > 0 else []
            lines += every[-FOLDED_LINES:]
            lines.append("did not finish" if status is None else f"exit status {status}")
        case Diff() as diff:
            lines = _first(_changed_lines(diff), FOLDED_DIFF_LINES)
        case Summary(text):
            lines = [text]
        case Checklist(tasks):
            lines = [f"[{task.status}] {task.subject}" for task in tasks]
        case None:
            text = f"Refused: {event.denial.reason}" if event.denial else event.result.text
            lines = _first(text.rstrip().splitlines())
    return _marked("  └ ", lines or ["(nothing)"])


def _changed_lines(diff: Diff) -> list[str]:
    old, new = (diff.before or "").splitlines(), diff.after.splitlines()
    lines = []
    for removed, added in find_changes(old, new):
        lines += [f"{i + 1} - {old[i]}" for i in removed] + [f"{j + 1} + {new[j]}" for j in added]
    return lines


def _first(lines: list[str], most: int = FOLDED_LINES) -> list[str]:
    hidden = len(lines) - most
    return [*lines[:most], f"… {counted(hidden, 'more line')}"] if hidden > 0 else lines


def _marked(mark: str, lines: list[str]) -> list[str]:
    return [(" " * len(mark) if number else mark) + line for number, line in enumerate(lines)]
