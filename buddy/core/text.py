"""Making text safe to send, show and store. All truncation is here too."""

import difflib
import re
from collections.abc import Iterable

MASK = "[key hidden by Buddy]"
SHORTEST_MASKED_KEY = 16  # a shorter one, such as "ollama", is an ordinary word
MAX_RESULT_CHARS = 50_000

_SURROGATE = re.compile("[\ud800-\udfff]")
# Control characters but tab and newline, and the marks that reorder text on screen.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_late_secrets: list[str] = []


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:  # a byte that `surrogateescape` kept
        code -= 0xDC00
    return f"\\x{code:02x}" if code <= 0xFF else f"\\u{code:04x}"


def sendable(text: str) -> str:
    r"""Spell undecodable bytes as `\xNN`, so that the text can be encoded."""
    return _SURROGATE.sub(_escape, text)


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey rather than show."""
    return _UNPRINTABLE.sub(_escape, text.replace("\r\n", "\n"))


def register_secret(secret: str) -> None:
    """Have `mask` hide a key that was not yet known when the settings were loaded."""
    _late_secrets.append(secret)


def all_secrets(secrets: Iterable[str]) -> tuple[str, ...]:
    return (*secrets, *_late_secrets)


def mask(text: str, secrets: Iterable[str]) -> str:
    for secret in all_secrets(secrets):
        if len(secret) >= SHORTEST_MASKED_KEY:
            text = text.replace(secret, MASK)
    return text


def cut_middle(text: str, limit: int = MAX_RESULT_CHARS) -> str:
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 2], text[len(text) - limit // 2 :]
    return f"{head}\n[... {len(text) - len(head) - len(tail):,} characters cut ...]\n{tail}"


def cut_end(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append, with its leading space, or "" if nothing is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[near[0]]}?" if near else ""
