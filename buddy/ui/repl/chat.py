"""The prompt as a view of the controller: its outputs are drawn, and keys become its input."""

import json
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

from rich.console import Group, RenderableType

from buddy.app.commands import BUILT_IN, resume, show_help
from buddy.app.controller import Controller, SlashCommand
from buddy.app.dialog import Choice, Dialog
from buddy.app.frontend import Activity, Opened, Output, Refill, Table
from buddy.app.input import Input
from buddy.config.settings import Flags
from buddy.core.access import RunCommand
from buddy.core.text import printable
from buddy.core.user import ApprovalRequest
from buddy.host.terminal import Terminal, users_terminal
from buddy.ui.render.calls import call_title, display_view
from buddy.ui.render.console import Hanging, clipped, literal
from buddy.ui.repl.dialogs import MOST_LINES, wrap
from buddy.ui.repl.live import LiveArea, status_line
from buddy.ui.repl.screen import Frame, Screen, Starting
from buddy.ui.repl.transcript import Printer, Transcript

KEYS = {
    "Enter": "Send; while Buddy works, steer it",
    "Alt+Enter": "New line (also \\ then Enter)",
    "Esc, Ctrl-C": "Interrupt",
    "Shift+Tab": "Next permission mode",
    "Ctrl-O": "Show the last result in full",
    "Up, Ctrl-R": "Recall or search earlier requests",
    "Ctrl-G": "Edit the request in $EDITOR",
    "Ctrl-D": "Leave",
    "@path": "Attach a file or an image",
    "!command": "Run it, and share its output",
}


class Chat:
    """The controller's front end, and the screen's host."""

    def __init__(self, flags: Flags, screen: Screen, starting: Starting) -> None:
        self.screen, self._starting = screen, starting
        self.printer = Printer(lambda: screen.size, is_dumb=screen.is_dumb)
        self.transcript = Transcript(self.printer)
        self.live = LiveArea()
        self.app = Controller(flags, Path.cwd(), self, [*BUILT_IN, *self._own_commands()])
        self.app.inbox = starting.inputs  # shared, so that it outlasts a first-run setup
        self.app.terminal = self._terminal

    async def run(self, pick_session: bool) -> None:
        """Open a conversation and serve it, until cancelled."""
        app = self.app
        for line in self._starting.strays:
            self.show_stray(line)
        await app.attempt(app.ask_for_trust())
        settings = await app.configure()
        self._keep_secret(settings.secrets)
        try:
            await app.open(settings)
            for _ in range(self._starting.mode_steps):
                app.cycle_mode()
            self.screen.app.create_background_task(app.warm_up())  # while the user types
            if pick_session:
                await app.attempt(app.show_all(resume(app, "")))
            await app.serve()
        finally:
            await app.close()
            if app.is_open and app.status.is_stored:
                self.printer.note(f"To go on: buddy -r {app.status.session_id[:8]}")

    def _terminal(self) -> Terminal | None:
        size = self.screen.size
        return (
            None
            if self.screen.is_dumb
            else users_terminal(size.columns, size.rows, self.screen.step_aside)
        )

    def _keep_secret(self, secrets: tuple[str, ...]) -> None:
        self.printer.console.secrets = secrets
        self.screen.draft.keep_secret(secrets)

    # The commands that only the prompt has

    def _own_commands(self) -> Iterator[SlashCommand]:
        yield SlashCommand("help", "", "List commands and keys", self._help, is_instant=True)
        yield SlashCommand("exit", "", "Leave", self._exit, is_instant=True)
        yield SlashCommand("quit", "", "The same as /exit", self._exit, is_instant=True)

    async def _help(self, app: Controller, arguments: str) -> AsyncIterator[Output]:
        async for output in show_help(app, arguments):
            yield output
        yield Table(list(KEYS.items()))

    async def _exit(self, app: Controller, arguments: str) -> AsyncIterator[Output]:
        self.screen.leave()
        yield Activity(None)

    # What the controller calls

    def show(self, output: Output) -> None:
        match output:
            case Opened():
                self._keep_secret(self.app.settings.secrets)
                commands = self.app.commands.items()
                self.screen.draft.completer.commands = {n: c.description for n, c in commands}
            case Refill(text):
                self.screen.draft.put_back(text)
            case Activity(None):
                self.screen.ring_if_away()
        self.live.show(output)
        self._safely(lambda: self.transcript.show(output))
        self.screen.redraw()

    async def ask(self, dialog: Dialog) -> Choice:
        self.transcript.settle()
        choice = await self.screen.dialogs.ask(dialog, lambda: self._introduce(dialog))
        if dialog.approval:
            self.live.restart_clock(dialog.approval.tool_name, dialog.approval.subject)
        if choice.option == dialog.edit:
            return Choice(choice.option, await self.screen.edit_text(dialog.document))
        return choice

    def _introduce(self, dialog: Dialog) -> None:
        """Print all that the question is about, and whatever the dialog has no room for."""
        width = self.screen.size.columns
        if request := dialog.approval:
            details = _approval_details(request, width)
            self.transcript.introduce(
                request.tool_name, request.subject, *details, preview=request.preview
            )
        if dialog.intro:
            self.printer.block(literal(dialog.intro))
        for item in dialog.items:
            self.printer.print(Hanging("  • ", literal(item)))
        for text in () if dialog.is_picker else (dialog.question, dialog.reason, *dialog.options):
            if len(wrap(printable(text), width)) > MOST_LINES:
                self.printer.note(text)
        self.screen.ring_if_away()

    # What the screen calls

    @property
    def is_busy(self) -> bool:
        return self.app.is_busy

    def frame(self) -> Frame:
        status = self.app.status if self.app.is_open else None
        self.printer.fit()
        self._safely(self.transcript.catch_up)
        views: list[RenderableType] = []
        if not self.screen.is_dumb:
            self._safely(lambda: views.extend(self.transcript.live_views()))
            if not self.screen.dialogs.is_due:
                views += self.live.views(status.tasks if status else ())
            views += [clipped(f"queued: {' '.join(t.split())}", "cyan") for t in self.app.queued]
        live = self.printer.draw(Group(*views)) if views else ""
        line = self.printer.draw(status_line(status, self.screen.size.columns)) if status else ""
        is_changing = self.is_busy or bool(status and status.jobs)
        return Frame(self.printer.take(), live.removesuffix("\n"), line.rstrip("\n"), is_changing)

    def submit(self, sent: Input) -> None:
        self.app.submit(sent, may_skip_queue=not self.screen.dialogs.dismiss())

    def interrupt(self) -> None:
        self.app.interrupt()

    def cycle_mode(self) -> None:
        (self.app if self.app.is_open else self._starting).cycle_mode()
        if self.app.is_open:
            self.screen.dialogs.new_mode = f"{self.app.status.mode} mode"

    def show_last_result(self) -> None:
        if event := self.transcript.last_result:
            self.transcript.show_whole(event)

    def show_stray(self, line: str) -> None:
        self.printer.aside(line)
        self.screen.redraw()

    def _safely(self, draw: Callable[[], None]) -> None:
        try:
            draw()
        except Exception as error:
            self.printer.warn(f"Buddy could not draw something: {error!r}")


def _approval_details(request: ApprovalRequest, width: int) -> Iterator[RenderableType]:
    """All that would be done, however long. What the call's line shows whole is not repeated."""
    commands = [access.command for access in request.accesses if isinstance(access, RunCommand)]
    title = call_title(request.tool_name, request.subject)
    is_title_whole = title.cell_len <= width - 2 and title.plain.endswith(
        printable(request.subject)
    )
    if request.preview and not commands:
        yield display_view(request.preview, full=True)
    elif commands and not (is_title_whole and commands == [request.subject]):
        yield Group(*map(literal, commands))
    elif not commands and not (is_title_whole and request.accesses):
        for name, value in request.tool_input.items():
            is_text = isinstance(value, str)
            shown = value if is_text else json.dumps(value, ensure_ascii=False, default=str)
            yield literal(f"{name}: {shown}")
