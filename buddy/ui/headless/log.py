"""What goes to stderr: calls and results as they happen, warnings, and why a run failed."""

import shlex
import sys
from functools import cached_property
from typing import TYPE_CHECKING

from buddy.core.events import (
    Denial,
    Event,
    ModelReplied,
    Nested,
    Notice,
    Retrying,
    ToolFinished,
    ToolProgress,
    ToolStarted,
)
from buddy.core.messages import ToolCall
from buddy.core.text import cut_end, mask, printable
from buddy.ui.headless import plain
from buddy.ui.headless.outcome import Outcome

if TYPE_CHECKING:
    from rich.console import Console

MAX_PROGRESS_LINES = 20  # for each call
WIDTH = 400


class Log:
    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self.secrets: tuple[str, ...] = ()
        self._progress_lines: dict[ToolCall, int] = {}
        self._last_drawn: ToolCall | None = None

    def say(self, text: str) -> None:
        self._write(f"buddy: {text}")

    def show(self, event: Event) -> None:
        match event:
            case Notice(text, level) if level == "warning" or not self.quiet:
                self.say(text)
            case Retrying(attempt, most, delay, error):
                self.say(f"{error} Retry {attempt} of {most} in {delay:.1f} s.")
            case _ if self.quiet:
                pass
            case ModelReplied(message) if message.calls and message.text.strip():
                self._write(message.text.strip())
            case ToolProgress(call, text):
                self._show_progress(call, text)
            case ToolStarted() | ToolFinished():
                self._draw(event)
            case Nested(_, ToolStarted(call, subject)):
                self._write_clipped([f"  │ {call.name} {subject}"])
            case Nested(_, Notice() | Retrying() as inner):
                self.show(inner)

    def conclude(self, outcome: Outcome) -> None:
        late_notices = outcome.agent.runtime.notices if outcome.agent else []
        refusals = dict.fromkeys(map(_refusal, outcome.reply.denials))
        for text in (*late_notices, *refusals, *outcome.problems):
            self.say(text)

    def _show_progress(self, call: ToolCall, text: str) -> None:
        shown = self._progress_lines.get(call, 0)
        lines = text.splitlines()[: MAX_PROGRESS_LINES - shown]
        self._progress_lines[call] = shown + len(lines)
        self._write_clipped([f"  │ {line}" for line in lines])

    def _draw(self, event: ToolStarted | ToolFinished) -> None:
        needs_title = event.call is not self._last_drawn  # again, among parallel calls
        self._last_drawn = event.call
        self._progress_lines.pop(event.call, None)
        if sys.stderr.isatty():
            from buddy.ui.render.calls import call_line, result_view

            if needs_title:
                self._console.print(call_line(event))
            if isinstance(event, ToolFinished):
                self._console.print(result_view(event))
        else:
            lines = plain.call_lines(event) if needs_title else []
            lines += plain.result_lines(event) if isinstance(event, ToolFinished) else []
            self._write_clipped(lines)

    @cached_property
    def _console(self) -> "Console":
        from buddy.ui.render.console import make_console

        return make_console(sys.stderr, self.secrets)

    def _write_clipped(self, lines: list[str]) -> None:
        if lines:  # masked before the cut, which could leave half a key
            self._write("\n".join(cut_end(mask(line, self.secrets), WIDTH) for line in lines))

    def _write(self, text: str) -> None:
        sys.stderr.write(printable(mask(text, self.secrets)) + "\n")


def _refusal(denial: Denial) -> str:
    text = f"Refused {denial.tool_name}: {denial.reason.rstrip('.')}."
    if not denial.needed_approval:
        return text
    if denial.needs_a_person:
        return f"{text} No flag outranks that: approve it at the prompt, or change the setting."
    flags = " ".join(f"--allow {shlex.quote(rule)}" for rule in denial.allow_rules)
    return f"{text} To allow it, pass {flags and flags + ' or '}--permission-mode bypass."
