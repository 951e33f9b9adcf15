"""The message that is being typed."""

import os
from collections.abc import Callable
from pathlib import Path

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completion, ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.lexers import Lexer

from buddy.core.text import SHORTEST_MASKED_KEY, counted, mask, sendable
from buddy.ui.repl.commands.command import split_command
from buddy.ui.repl.completion import PromptCompleter
from buddy.ui.repl.history import PromptHistory

LARGE_PASTE_LINES = 10
LARGE_PASTE_CHARS = 1000


class Draft(Lexer):
    def __init__(self, cwd: Path, home: Path | None) -> None:
        self.completer = PromptCompleter(cwd)
        self.history = PromptHistory(home)
        self.buffer = Buffer(
            completer=ThreadedCompleter(self.completer),
            history=self.history,
            tempfile_suffix=".md",
            complete_while_typing=True,
        )
        self._pastes: dict[str, str] = {}  # by placeholder
        self._secrets: tuple[str, ...] = ()

    def keep_secret(self, secrets: tuple[str, ...]) -> None:
        self._secrets = tuple(key for key in secrets if len(key) >= SHORTEST_MASKED_KEY)
        self.history.start_storing(lambda text: mask(self.expand(text), secrets))

    def conceal(self, text: str) -> str:
        """Mask the key at its own length, so that the caret stays where it belongs."""
        for secret in self._secrets:
            text = text.replace(secret, "•" * len(secret))
        return text

    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        return lambda row: [("", self.conceal(document.lines[row]))]

    @property
    def is_command(self) -> bool:
        name, _ = split_command(self.buffer.text.strip())
        known = map(str.lower, self.completer.commands)
        return self.buffer.text.startswith("!") or (name is not None and name.lower() in known)

    def erase_back(self) -> None:
        """A placeholder goes whole, since part of one would silently drop the paste."""
        before = self.buffer.document.text_before_cursor
        self.buffer.delete_before_cursor(len(next(filter(before.endswith, self._pastes), " ")))
        self.buffer.start_completion()

    def paste(self, text: str) -> None:
        text = sendable(text.replace("\r\n", "\n").replace("\r", "\n"))
        lines = text.rstrip("\n").count("\n") + 1
        if lines > LARGE_PASTE_LINES or len(text) > LARGE_PASTE_CHARS:
            size = counted(lines, "line") if lines > 1 else counted(len(text), "character")
            placeholder = f"[Pasted text {len(self._pastes) + 1}: {size}]"
            self._pastes[placeholder], text = text, placeholder
        self.buffer.insert_text(text)

    def pastes_in(self, text: str) -> dict[str, str]:
        return {label: pasted for label, pasted in self._pastes.items() if label in text}

    def expand(self, text: str) -> str:
        for label, pasted in self.pastes_in(text).items():
            text = text.replace(label, pasted)
        return text

    def take(self) -> str:
        """Empty the draft into the history."""
        text = self.buffer.text
        self.buffer.reset(append_to_history=bool(text.strip()))
        return sendable(text.strip())

    def put_back(self, text: str) -> None:
        self.buffer.document = Document("\n".join(filter(None, [text, self.buffer.text])))

    @property
    def suggestion(self) -> Completion | None:
        state = self.buffer.complete_state
        if not state or not state.completions:
            return None
        return state.current_completion or state.completions[0]

    @property
    def would_complete(self) -> bool:
        """Whether Enter takes the suggestion. What is whole as it was typed stays so."""
        state, choice = self.buffer.complete_state, self.suggestion
        if not state or not choice:
            return False
        typed = self.buffer.document.text_before_cursor[choice.start_position :]
        is_path = typed.startswith("@") and os.path.lexists(typed[1:])
        return typed != choice.text.rstrip() and not (is_path and state.complete_index is None)

    def move_suggestion(self, step: int) -> None:
        if state := self.buffer.complete_state:
            state.go_to_index(((state.complete_index or 0) + step) % len(state.completions))

    def accept_suggestion(self) -> None:
        if choice := self.suggestion:
            self.buffer.delete_before_cursor(-choice.start_position)
            self.buffer.insert_text(choice.text)
