"""The controller's outputs as finished text, each printed once."""

import io
from collections.abc import Callable, Iterator

from prompt_toolkit.data_structures import Size
from rich.console import Group, RenderableType
from rich.styled import Styled
from rich.text import Text

from buddy.app.frontend import Activity, Echo, Failure, Opened, Output, Report, Table
from buddy.core.events import (
    Checklist,
    Diff,
    Display,
    ModelReplied,
    Nested,
    Notice,
    ReasoningDelta,
    Retrying,
    Steered,
    Summary,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from buddy.core.messages import UserMessage
from buddy.core.text import counted
from buddy.ui.render.calls import call_line, call_title, display_view, has_failed, result_view
from buddy.ui.render.console import Hanging, SafeConsole, clip, clipped, columns, literal
from buddy.ui.render.markdown import MarkdownStream

LOOKING = ("Read", "Glob", "Grep")
USERS_COMMAND = "Shell"
EVENTS_RECALLED = 9


class Printer:
    """Turns views into text for the screen. One that fails to draw is reported, nothing more."""

    def __init__(self, size: Callable[[], Size], *, is_dumb: bool) -> None:
        self.console = SafeConsole(
            file=io.StringIO(),
            force_terminal=not is_dumb,
            color_system=None if is_dumb else "standard",
            legacy_windows=False,
        )
        self.count = 0  # of prints, to tell whether anything came in between
        self.is_dumb = is_dumb
        self._size = size
        self._finished: list[str] = []
        self.fit()

    def fit(self) -> None:
        rows, columns = self._size()
        self.console.size = (columns, rows)

    def draw(self, view: RenderableType) -> str:
        try:
            with self.console.capture() as capture:
                self.console.print(view, crop=False)
        except Exception as error:
            return f"(Buddy could not draw this: {type(error).__name__})\n"
        return capture.get()

    def print(self, view: RenderableType) -> None:
        self._finished.append(self.draw(view))
        self.count += 1

    def block(self, view: RenderableType) -> None:
        """Print after a blank line."""
        self._finished.append("\n")
        self.print(view)

    def note(self, text: str) -> None:
        self.block(literal(text, "dim"))

    def aside(self, text: str) -> None:
        self.print(literal(text, "dim"))

    def warn(self, text: str) -> None:
        self.block(Hanging("! ", literal(text), "bold yellow"))

    def fail(self, text: str) -> None:
        self.block(Hanging("✗ ", literal(text, "red"), "bold red"))

    def echo(self, typed: str) -> None:
        self.block(Hanging("> ", literal(typed, "bold"), "bold cyan"))

    def take(self) -> str:
        text, self._finished = "".join(self._finished), []
        return text


class Transcript:
    def __init__(self, printer: Printer) -> None:
        self.last_result: ToolFinished | None = None
        self._printer = printer
        self._stream: MarkdownStream | None = None
        self._is_reasoning = self._is_new = False
        self._deltas: list[str] = []  # drawn together with the next frame
        self._looks: list[ToolFinished] = []  # a run of reads and searches, not yet printed
        self._previewed: tuple[int, str, Display | None] | None = None

    def show(self, event: Output) -> None:
        match event:
            case TextDelta(text) | ReasoningDelta(text):
                self._add_text(text, is_reasoning=isinstance(event, ReasoningDelta))
            case ModelReplied():
                self._end_text()
            case Retrying(attempt, max_retries, delay, error):
                void = " The unfinished reply above is void." if self._stream else ""
                self.settle()
                self._printer.warn(
                    f"{error}\nRetry {attempt} of {max_retries} in {delay:.0f}s.{void}"
                )
            case ToolStarted(call, subject) if self._printer.is_dumb:
                self.introduce(call.name, subject)
            case ToolFinished(call) if call.name == USERS_COMMAND:
                self.show_whole(event)
            case ToolFinished():
                self._finish_call(event)
            case Opened(requests, history) if requests:
                self._printer.note(f"Resumed after {counted(requests, 'request')}. It ended with:")
                for each in history[-EVENTS_RECALLED:]:
                    self.show(each)
            case Nested(_, Notice() as notice):
                self.show(notice)
            case Steered() | Notice() | Activity() | Failure() | Checklist():
                self.settle()
                self._print(event)
            case _:
                self._print(event)

    def _print(self, output: Output) -> None:
        """Print what stands by itself. An instant command's may come in the middle of a reply."""
        printer = self._printer
        match output:
            case Echo(text) | Steered(UserMessage(text)):
                self.catch_up()
                printer.echo(text)
            case Notice(text, level):
                (printer.warn if level == "warning" else printer.note)(text)
            case Failure(text):
                printer.fail(text)
            case Report(text):
                printer.block(literal(text))
            case Table(rows):
                printer.block(columns(rows))
            case Diff() | Checklist():
                printer.block(display_view(output, full=True))

    def introduce(
        self, name: str, subject: str, *details: RenderableType, preview: Display | None = None
    ) -> None:
        """Print a call before it has ended. Its result then need not repeat this."""
        self.settle()
        title = f"{name} {subject}"
        if not self._follows(title):
            self._printer.block(Hanging("○ ", call_title(name, "" if details else subject), "cyan"))
        for detail in details:
            self._printer.print(Hanging("    ", detail))
        self._previewed = (self._printer.count, title, preview)

    def show_whole(self, event: ToolFinished) -> None:
        self.last_result = event
        self._print_looks()
        self._printer.block(Group(call_line(event), result_view(event, full=True)))

    def catch_up(self) -> None:
        if self._stream and self._deltas:
            text, self._deltas = "".join(self._deltas), []
            self._print_text(self._stream.feed(text))

    def settle(self) -> None:
        """Print all that was held back in case more would follow."""
        self._end_text()
        self._print_looks()

    def live_views(self) -> Iterator[RenderableType]:
        if self._looks:
            yield from (Text(), _folded(self._looks))
        if self._stream:
            yield from [Text()] * self._is_new
            yield self._styled(self._stream.preview())

    def _styled(self, view: RenderableType) -> RenderableType:
        # `Hanging` keeps the style off the line ends, by which the live area is cut.
        return Hanging("", Styled(view, "dim italic")) if self._is_reasoning else view

    def _add_text(self, text: str, *, is_reasoning: bool) -> None:
        if is_reasoning != self._is_reasoning:
            self._end_text()
        if not self._stream and text.strip():
            self._print_looks()
            self._stream, self._is_new = MarkdownStream(self._printer.console), True
            self._is_reasoning = is_reasoning
            if is_reasoning and self._printer.is_dumb:  # where nothing can be dimmed
                self._deltas.append("(thinking) ")
        if self._stream:
            self._deltas.append(text)

    def _end_text(self) -> None:
        self.catch_up()
        if stream := self._stream:
            self._stream = None
            self._print_text(stream.finish())

    def _print_text(self, views: list[RenderableType]) -> None:
        if views:
            show = self._printer.block if self._is_new else self._printer.print
            show(self._styled(Group(*views)))
            self._is_new = False

    def _follows(self, title: str) -> bool:
        return self._previewed is not None and self._previewed[:2] == (self._printer.count, title)

    def _finish_call(self, event: ToolFinished) -> None:
        self._end_text()
        self.last_result = event
        follows = self._follows(f"{event.call.name} {event.subject}")
        if event.call.name in LOOKING and not has_failed(event) and not follows:
            self._looks.append(event)
            return
        if isinstance(event.display, Checklist) and not follows:  # the live area has it
            return
        self._print_looks()
        if not follows:
            self._printer.block(call_line(event))
        was_shown = self._previewed is not None and self._previewed[2] == event.display
        if was_shown and isinstance(event.display, Diff):
            self._printer.print(Hanging("  └ ", literal("Approved and saved", "green"), "dim"))
        else:
            self._printer.print(result_view(event))
        self._previewed = None

    def _print_looks(self) -> None:
        looks, self._looks = self._looks, []
        if looks:
            self._printer.block(_folded(looks))


def _folded(looks: list[ToolFinished]) -> RenderableType:
    if len(looks) == 1:
        (look,) = looks
        title = call_title(look.call.name, look.subject)
        if isinstance(look.display, Summary):
            title.append(clipped(f" · {look.display.text}", "dim"))
        return Hanging("● ", title, "green")
    reads = sum(look.call.name == "Read" for look in looks)
    counts = [(reads, "read", "reads"), (len(looks) - reads, "search", "searches")]
    heading = ", ".join(counted(*count) for count in counts if count[0])
    subjects = ", ".join(dict.fromkeys(" ".join(look.subject.split()) for look in looks))
    detail = clipped(f" · {subjects}")
    return Hanging("● ", clip(Text.assemble((heading, "bold"), detail)), "green")
