"""Reasoning that arrives inside the text, between `<think>` tags."""

import re

from buddy.core.events import Emit, ReasoningDelta, TextDelta

OPEN, CLOSE = "<think>", "</think>"
_TAGGED = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)
# Some chat templates write the opening tag themselves. A tag in a sentence is only a mention.
_CLOSED_ONLY = re.compile(r"""(.*?)(?:(?<![ "'])</think>|</think>(?=\n))\s*""", re.DOTALL)


def split_thinking(content: str) -> tuple[str, int]:
    """The reasoning at the start of a whole reply, and where the answer begins."""
    if found := _TAGGED.match(content):
        return found[1].strip(), found.end()
    found = _CLOSED_ONLY.match(content) if CLOSE in content else None
    if found and OPEN not in found[1] and found[1].count("`") % 2 == 0:
        return found[1].strip(), found.end()
    return "", 0


class ThinkingFilter:
    """Sorts streamed text into reasoning and answer, holding back what may be half a tag."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._held = ""
        self._feed = self._at_start

    def feed(self, text: str) -> None:
        text, self._held = self._held + text, ""
        self._feed(text)

    def flush(self) -> None:
        if self._held.strip():
            self._emit((ReasoningDelta if self._feed == self._thinking else TextDelta)(self._held))

    def _at_start(self, text: str) -> None:
        if text.lstrip().startswith(OPEN):
            self._feed = self._thinking
            self._feed(text.lstrip().removeprefix(OPEN))
        elif OPEN.startswith(text.lstrip()):
            self._held = text
        else:
            self._feed = self._answering
            self._feed(text)

    def _thinking(self, text: str) -> None:
        thought, closed, rest = text.partition(CLOSE)
        if not closed and (start := text.rfind("<")) >= 0 and CLOSE.startswith(text[start:]):
            thought, self._held = text[:start], text[start:]
        if thought:
            self._emit(ReasoningDelta(thought))
        if closed:
            self._feed = self._after_thinking
            self._feed(rest)

    def _after_thinking(self, text: str) -> None:
        if text.strip():
            self._feed = self._answering
            self._feed(text.lstrip())

    def _answering(self, text: str) -> None:
        self._emit(TextDelta(text))
