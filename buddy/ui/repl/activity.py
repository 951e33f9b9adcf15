"""What is going on right now, for the live area."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from rich.console import RenderableType
from rich.text import Text

from buddy.core.events import (
    CallStreaming,
    Event,
    ModelReplied,
    Nested,
    ReasoningDelta,
    Retrying,
    TextDelta,
    ToolFinished,
    ToolProgress,
    ToolStarted,
)
from buddy.core.text import counted
from buddy.ui.render.calls import call_title
from buddy.ui.render.rows import LONGEST_CLIPPED_LINE, Hanging, clip, clipped

TAIL_LINES = 4
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


def elapsed(since: float) -> str:
    minutes, seconds = divmod(int(time.monotonic() - since), 60)
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


@dataclass
class Running:
    event: ToolStarted
    since: float = field(default_factory=time.monotonic)
    tail: deque[str] = field(default_factory=lambda: deque(maxlen=TAIL_LINES))
    nested_calls: int = 0


class Activity:
    def __init__(self) -> None:
        self.running: dict[str, Running] = {}
        self.begin()

    def begin(self, doing: str = "Working") -> None:
        self.doing, self._since = doing, time.monotonic()
        self.running.clear()

    def on_event(self, event: Event) -> None:
        match event:
            case ReasoningDelta():
                self.doing = "Thinking"
            case TextDelta() | ModelReplied():
                self.doing = "Working"
            case CallStreaming(name, size):
                self.doing = f"Preparing {name or 'a call'}, {counted(size, 'character')}"
            case Retrying(attempt, max_retries):
                self.doing = f"Retry {attempt} of {max_retries}"
            case ToolStarted(call):
                self.running[call.id] = Running(event)
            case ToolFinished(call):
                self.running.pop(call.id, None)
            case ToolProgress(call, text) if call.id in self.running:
                lines = text.rstrip().rsplit("\n", TAIL_LINES)[-TAIL_LINES:]
                # Of a progress bar that rewrites its line, only the last state counts.
                states = (line.rstrip("\r").rpartition("\r")[2] for line in lines)
                self.running[call.id].tail += (state[:LONGEST_CLIPPED_LINE] for state in states)
            case Nested(parent, ToolStarted(call, subject)) if parent.id in self.running:
                self.running[parent.id].nested_calls += 1
                self.running[parent.id].tail.append(call_title(call.name, subject).plain)

    def restart_clock(self, tool_name: str, subject: str) -> None:
        """The wait for an approval is not the call's time."""
        for running in self.running.values():
            if (running.event.call.name, running.event.subject) == (tool_name, subject):
                running.since = time.monotonic()

    def call_views(self) -> Iterator[RenderableType]:
        tail_lines = TAIL_LINES // max(len(self.running), 1) or 1
        for running in self.running.values():
            title = call_title(running.event.call.name, running.event.subject)
            clock = f"{elapsed(running.since)} "
            clock += f"· {counted(running.nested_calls, 'call')} · " if running.nested_calls else ""
            yield Hanging("○ ", clip(Text.assemble((clock, "dim"), title)), "cyan")
            for line in list(running.tail)[-tail_lines:]:
                yield Hanging("  │ ", clipped(line, "dim"), "dim")

    def headline(self) -> RenderableType:
        spinner = SPINNER[int(time.monotonic() * 5) % len(SPINNER)]
        line = f"{self.doing} · {elapsed(self._since)} · Esc interrupts"
        return Hanging(f"{spinner} ", clipped(line, "dim"), "cyan")
