"""Turns views into text for the screen. A view that fails to draw is reported, nothing more."""

import io
from collections.abc import Callable

from prompt_toolkit.data_structures import Size
from rich.console import RenderableType

from buddy.ui.render.console import SafeConsole
from buddy.ui.render.rows import Hanging, literal


class Printer:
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
