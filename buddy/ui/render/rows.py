"""The few shapes that all views are made of. None of them pads a line with spaces."""

from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.text import Text

from buddy.core.text import counted, printable

LONGEST_CLIPPED_LINE = 1000  # wider than any window, so that a 5 MB line costs nothing


def literal(text: str, style: str = "") -> Text:
    """Escapes are spelt out first, since `Text` would silently drop some of them."""
    return Text(printable(text), style, overflow="fold", no_wrap=False)


def clipped(text: str, style: str = "") -> Text:
    return clip(literal(text[:LONGEST_CLIPPED_LINE], style))


def clip(line: Text) -> Text:
    line.no_wrap, line.overflow = True, "ellipsis"
    return line


def more_lines(count: int, which: str = "more") -> Text:
    return literal(f"… {counted(count, f'{which} line')}", "dim")


@dataclass(frozen=True)
class Hanging:
    """`body` beside `mark`. Later lines are indented as far, or start with `rest`."""

    mark: str
    body: RenderableType
    style: str = ""
    rest: str | None = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lead, style = self.mark, console.get_style(self.style or "none")
        inner = options.update_width(max(options.max_width - len(lead), 4))
        for line in Segment.split_lines(console.render(self.body, inner)):
            yield Segment(lead if any(part.text for part in line) else lead.rstrip(), style)
            yield from line
            yield Segment.line()
            lead = " " * len(lead) if self.rest is None else self.rest
