"""What was typed before, kept across conversations."""

import contextlib
import json
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from prompt_toolkit.history import History

from buddy.host.records import line_break_needed, open_private, to_line

FILE_NAME = "history-v1.jsonl"  # a later format takes another name, so none is ever misread
MOST_ENTRIES = 1000
LONGEST_ENTRY = 100_000


class PromptHistory(History):
    """One JSON string to a line. With no home, nothing is read or stored."""

    def __init__(self, home: Path | None) -> None:
        super().__init__()
        self._path = home and home / FILE_NAME
        # The key is known only once the settings have loaded, so entries wait until then.
        self._prepare: Callable[[str], str] | None = None
        self._waiting: list[str] = []

    def start_storing(self, prepare: Callable[[str], str]) -> None:
        self._prepare = prepare
        while self._waiting:
            self.store_string(self._waiting.pop(0))

    def load_history_strings(self) -> Iterator[str]:
        yield from reversed(self._waiting)
        lines: deque[bytes] = deque(maxlen=MOST_ENTRIES)
        if self._path:
            with contextlib.suppress(OSError), self._path.open("rb") as file:
                lines.extend(file)
        for line in reversed(lines):
            with contextlib.suppress(ValueError):  # a torn line
                if isinstance(entry := json.loads(line), str):
                    yield entry

    def store_string(self, string: str) -> None:
        if not self._prepare:
            self._waiting.append(string)
        elif self._path and len(entry := self._prepare(string)) <= LONGEST_ENTRY:
            # A full disk must not stop the request.
            with contextlib.suppress(OSError), open_private(self._path) as file:
                file.write(line_break_needed(file) + to_line(json.dumps(entry)))
