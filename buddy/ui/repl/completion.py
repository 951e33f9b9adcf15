"""Completing `/commands` and `@paths`."""

import heapq
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

MOST_PATHS = 50
LISTING_LASTS = 5  # seconds


class PromptCompleter(Completer):
    def __init__(self, cwd: Path) -> None:
        self.commands: Mapping[str, str] = {}  # descriptions by name
        self._cwd = cwd
        self._paths: list[str] = []
        self._listed_at = float("-inf")

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        if typed := re.fullmatch(r"/([^\s/]*)", document.text_before_cursor):
            word = typed[1].lower()
            names = [name for name in self.commands if word in name.lower()]
            for name in sorted(names, key=lambda name: (name != word, not name.startswith(word))):
                yield Completion(f"/{name} ", -len(typed[0]), f"/{name}", self.commands[name])
        elif typed := re.search(r"(?<!\S)@(\S*)$", document.current_line_before_cursor):
            for path in best_matches(typed[1], self._listing()):
                mention = f'@"{path}" ' if " " in path else f"@{path} "
                yield Completion(mention, -len(typed[0]), path)

    def _listing(self) -> list[str]:
        from buddy.host.search import list_files

        if time.monotonic() - self._listed_at > LISTING_LASTS:
            self._paths, self._listed_at = list_files(self._cwd), time.monotonic()
        return self._paths


def best_matches(typed: str, paths: list[str]) -> list[str]:
    """Paths that hold the typed letters in order. Those that hold them together come first."""
    word = typed.lower()
    in_order = re.compile("".join(f"[^{letter}]*+{letter}" for letter in map(re.escape, word)))

    def rank(path: str) -> tuple[bool, bool, bool, int, str]:
        name = PurePosixPath(path).name.lower()
        return (
            not name.startswith(word),
            word not in name,
            word not in path.lower(),
            len(path),
            path,
        )

    return heapq.nsmallest(MOST_PATHS, (p for p in paths if in_order.match(p.lower())), key=rank)
