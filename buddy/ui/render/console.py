"""The console that everything is drawn on. Text stays text, and the key never shows."""

from collections.abc import Iterable
from typing import IO, Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from buddy.core.text import mask, printable

WIDTH_OF_A_LOG = 200


class SafeConsole(Console):
    def __init__(self, secrets: Iterable[str] = (), **options: Any) -> None:
        super().__init__(markup=False, emoji=False, highlight=False, **options)
        self.secrets = tuple(secrets)

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        # Every renderable ends as `Text` and passes here before wrapping could split a key.
        if isinstance(renderable, Text):
            safe = printable(mask(renderable.plain, self.secrets))
            if safe != renderable.plain:
                renderable = renderable.blank_copy(safe)
        return super().render(renderable, options)

    def on_broken_pipe(self) -> None:
        """Leave it to the caller, where rich would exit with status 1."""
        raise BrokenPipeError


def make_console(file: IO[str], secrets: Iterable[str] = ()) -> Console:
    return SafeConsole(secrets, file=file, width=None if file.isatty() else WIDTH_OF_A_LOG)
