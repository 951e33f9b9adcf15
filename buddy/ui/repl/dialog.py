"""Questions at the prompt: what one holds, and when it may take the keyboard."""

import asyncio
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from prompt_toolkit.document import Document

from buddy.ui.repl.draft import Draft

QUIET = 0.4  # seconds without typing before a question that nobody expected takes any key
MOST_LINES = 3  # of a question or an option; a longer one is also printed whole


def wrap(text: str, width: int) -> list[str]:
    """Leaving room for an option's pointer and number."""
    return [line for part in text.split("\n") for line in textwrap.wrap(part, max(width - 6, 10))]


class Choice(NamedTuple):
    option: int
    text: str = ""  # what was written in


@dataclass(frozen=True)
class Dialog:
    question: str
    options: Sequence[str]
    default: int = 0
    has_write_in: bool = False  # the last option takes a line of text
    is_picker: bool = False  # the user asked for it, and typing filters it
    words: Mapping[str, int] = field(default_factory=dict)  # such as "yes", sent with Enter
    takes_any_words: bool = False  # as the write-in; otherwise they are a message for the model


class Dialogs:
    """Shows one question at a time, and keeps keys meant for a message from answering it.

    A filter or a write-in borrows the input line, and the draft comes back afterwards.
    """

    def __init__(self, draft: Draft, redraw: Callable[[], None]) -> None:
        self.open: Dialog | None = None
        self._draft, self._buffer, self._redraw = draft, draft.buffer, redraw
        self._turn = asyncio.Lock()
        self._answer: asyncio.Future[Choice] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._selected = 0
        self._set_aside: Document | None = None
        self._is_ready = False
        self._was_ready = False  # over an empty draft, so what is typed now may be an answer
        self._buffer.on_text_changed += lambda _: self.wait_for_quiet()

    async def ask(self, dialog: Dialog, introduce: Callable[[], None] = lambda: None) -> Choice:
        """`introduce` prints what the question is about, once its turn has come."""
        async with self._turn:
            introduce()
            self._answer = asyncio.get_running_loop().create_future()
            self.open, self._selected, self._was_ready = dialog, dialog.default, False
            self.wait_for_quiet()
            if dialog.is_picker:
                self._borrow_input()
            try:
                return await self._answer
            finally:
                self._close()

    @property
    def has_keys(self) -> bool:
        return self.open is not None and self._is_ready

    @property
    def is_visible(self) -> bool:
        return bool(self.open and (self._is_ready or self._was_ready or self._buffer.text))

    @property
    def has_input(self) -> bool:
        return self._set_aside is not None

    @property
    def is_writing(self) -> bool:
        return bool(self.open and self.has_input and not self.open.is_picker)

    @property
    def is_numbered(self) -> bool:
        is_typing = self.is_writing or (self.has_input and bool(self._buffer.text))
        return bool(self.open and len(self.open.options) <= 9 and not is_typing)

    @property
    def matches(self) -> list[int]:
        options = self.open.options if self.open else ()
        words = self._buffer.text.lower().split() if self.open and self.open.is_picker else []
        return [i for i, text in enumerate(options) if all(word in text.lower() for word in words)]

    @property
    def current(self) -> int | None:
        matches = self.matches
        return self._selected if self._selected in matches else next(iter(matches), None)

    @property
    def prompt(self) -> str:
        return "your words: " if self.is_writing else "filter: " if self.has_input else "> "

    @property
    def hint(self) -> str:
        if not self.has_keys:
            return "Enter sends this · Tab to choose"
        if self.is_writing:
            return "Enter sends this · Esc goes back"
        numbers = f"1-{len(self.matches)} or " if self.is_numbered else ""
        return f"{numbers}↑ ↓ Enter · Esc stops"

    def take_keys(self) -> None:
        self._is_ready = True
        self._was_ready = self._was_ready or not self._buffer.text
        self._redraw()

    def move(self, step: int) -> None:
        if (current := self.current) is not None:
            matches = self.matches
            self._selected = matches[(matches.index(current) + step) % len(matches)]

    def choose(self, option: int | None) -> None:
        if not self.open or option is None or option >= len(self.open.options):
            return
        self._selected = option
        if self.is_writing:
            self._settle(Choice(option, self._draft.expand(self._buffer.text).strip()))
        elif self.open.has_write_in and option == len(self.open.options) - 1:
            self._borrow_input()
        else:
            self._settle(Choice(option))

    def answer_with_draft(self) -> bool:
        """Take the draft as the answer, if it is one and was begun with the question in view."""
        text = self._buffer.text.strip()
        if not (dialog := self.open) or not self._was_ready or not text:
            return False
        numbers = {str(option + 1): option for option in range(len(dialog.options))}
        if (option := {**numbers, **dialog.words}.get(text.lower())) is not None:
            self._buffer.reset()
            self.choose(option)
        elif dialog.takes_any_words:
            self._settle(Choice(len(dialog.options) - 1, self._draft.expand(self._draft.take())))
        return option is not None or dialog.takes_any_words

    def return_input(self) -> None:
        if self._set_aside is not None:
            self._buffer.reset(self._set_aside)
            self._set_aside = None

    def _borrow_input(self) -> None:
        self._set_aside = self._buffer.document
        self._buffer.reset()
        self.take_keys()

    def wait_for_quiet(self) -> None:
        if self.has_input:
            return
        self._is_ready = False
        if self._timer:
            self._timer.cancel()
        if self.open and not self._buffer.text:
            self._timer = asyncio.get_running_loop().call_later(QUIET, self.take_keys)
        self._redraw()

    def _settle(self, choice: Choice) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(choice)
        self._close()  # at once, for the next key may already be waiting

    def _close(self) -> None:
        self.open = None
        self.return_input()
        self.wait_for_quiet()
