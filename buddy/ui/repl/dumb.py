"""The screen for a terminal that cannot move its cursor. The keys work as everywhere else."""

from typing import TYPE_CHECKING

from prompt_toolkit.utils import get_cwidth

from buddy.core.text import printable
from buddy.ui.repl.dialog import Dialog

if TYPE_CHECKING:
    from buddy.ui.repl.screen import Screen


class DumbPainter:
    """Questions are printed once, and only the input line is rewritten, from its start."""

    def __init__(self, screen: "Screen") -> None:
        self._screen = screen
        self._line = ""
        self._asked: Dialog | None = None

    def update(self) -> str:
        """What to write to bring the terminal up to date."""
        finished = self._screen.shown.finished + self._new_question()
        old, self._line = self._line, "" if self._screen.app.is_done else self._input_line()
        if not finished and self._line.startswith(old):
            return self._line[len(old) :]
        return f"\r{' ' * get_cwidth(old)}\r{finished}{self._line}"

    def _new_question(self) -> str:
        dialogs = self._screen.dialogs
        if not dialogs.is_visible or dialogs.open is None or dialogs.open is self._asked:
            return ""
        self._asked = dialog = dialogs.open
        options = (f"  {number}. {text}" for number, text in enumerate(dialog.options, 1))
        return (
            self._safe("\n".join(filter(None, [dialog.question, dialog.reason, *options]))) + "\n"
        )

    def _input_line(self) -> str:
        screen, dialogs = self._screen, self._screen.dialogs
        prompt = dialogs.prompt
        if dialogs.has_keys and not dialogs.is_writing and dialogs.current is not None:
            prompt = f"[Enter for {dialogs.current + 1}] {prompt}"
        text = self._safe(screen.draft.buffer.text).replace("\n", " / ")[-screen.size.columns :]
        while text and get_cwidth(prompt + text) >= screen.size.columns:
            text = text[1:]
        return prompt + text

    def _safe(self, text: str) -> str:
        return printable(self._screen.draft.conceal(text))
