"""All that the prompt shows of a conversation, gathered into frames."""

from collections.abc import Callable, Iterable, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from buddy.core.conversation import Task
from buddy.core.events import Event
from buddy.core.text import printable
from buddy.ui.render.calls import checklist_view
from buddy.ui.render.rows import clipped
from buddy.ui.repl.activity import Activity
from buddy.ui.repl.dialog import MOST_LINES, Choice, Dialog, DismissedError, wrap
from buddy.ui.repl.host import Frame
from buddy.ui.repl.printer import Printer
from buddy.ui.repl.screen import Screen
from buddy.ui.repl.transcript import Transcript

MOST_LIVE_TASKS = 5


class View:
    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.printer = Printer(lambda: screen.size, is_dumb=screen.is_dumb)
        self.transcript = Transcript(self.printer)
        self.activity = Activity()
        self.sent_ahead: Sequence[str] = ()  # which no optional question holds up

    def keep_secret(self, secrets: tuple[str, ...]) -> None:
        self.printer.console.secrets = secrets
        self.screen.draft.keep_secret(secrets)

    def on_event(self, event: Event) -> None:
        self.activity.on_event(event)
        self._safely(lambda: self.transcript.on_event(event))
        self.screen.redraw()

    async def ask(self, dialog: Dialog, introduce: Callable[[], None] = lambda: None) -> Choice:
        def begin() -> None:
            if dialog.is_optional and self.sent_ahead:
                self.printer.note(f"{dialog.question} Skipped, since you have sent more.")
                raise DismissedError
            introduce()
            for text in (
                () if dialog.is_picker else (dialog.question, dialog.reason, *dialog.options)
            ):
                if len(wrap(printable(text), self.screen.size.columns)) > MOST_LINES:
                    self.printer.note(text)
            self.screen.ring_if_away()

        self.transcript.settle()
        return await self.screen.dialogs.ask(dialog, begin)

    async def pick(self, question: str, options: Sequence[str], default: int = 0) -> int:
        picker = Dialog(question, options, default=default, is_optional=True, is_picker=True)
        return (await self.ask(picker)).option

    def frame(
        self, *, is_busy: bool, tasks: Sequence[Task], queued: Iterable[str], status: Text | None
    ) -> Frame:
        self.printer.fit()
        self._safely(self.transcript.catch_up)
        views: list[RenderableType] = []
        if not self.screen.is_dumb:
            self._safely(lambda: views.extend(self.transcript.live_views()))
            if is_busy and not self.screen.dialogs.is_due:
                views += [Text(), *self.activity.call_views(), self.activity.headline()]
                views += [checklist_view(_around_current(tasks))] if tasks else []
            views += [clipped(f"queued: {' '.join(text.split())}", "cyan") for text in queued]
        live = self.printer.draw(Group(*views)).removesuffix("\n") if views else ""
        line = self.printer.draw(status).removesuffix("\n") if status else ""
        return Frame(self.printer.take(), live, line)

    def _safely(self, draw: Callable[[], None]) -> None:
        try:
            draw()
        except Exception as error:
            self.printer.warn(f"Buddy could not draw something: {error!r}")


def _around_current(tasks: Sequence[Task]) -> Sequence[Task]:
    current = next((i for i, task in enumerate(tasks) if task.status != "completed"), len(tasks))
    first = max(min(current - 1, len(tasks) - MOST_LIVE_TASKS), 0)
    return tasks[first : first + MOST_LIVE_TASKS]
