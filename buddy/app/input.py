"""Reading what the user sends: a request with its `@file`s, a `/command` or a `!command`."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from buddy.core.messages import Block, Mention, TextBlock, UserMessage

_MENTION = re.compile(r'(?<!\S)@(?:"([^"]+)"|(\S+))')
_PUNCTUATION = ".,;:!?)'，。；：！？）"


@dataclass(frozen=True)
class Input:
    text: str
    attachments: tuple[Block, ...] = ()  # piped text and images, never searched for `@file`
    pastes: Mapping[str, str] = field(default_factory=dict)  # by their placeholder in `text`

    @property
    def is_request(self) -> bool:
        return split_command(self.text)[0] is None and not self.text.startswith("!")

    def expand(self, part: str) -> str:
        """Put the pastes back into a part of the text."""
        for label, pasted in self.pastes.items():
            part = part.replace(label, pasted)
        return part

    def message(self, text: str) -> UserMessage:
        """`text` for the model, with all that came with this input."""
        pastes = (TextBlock(f"{label}\n{pasted}") for label, pasted in self.pastes.items())
        return UserMessage(text, (*pastes, *self.attachments))


def split_command(text: str) -> tuple[str | None, str]:
    """The name and the arguments. A request may begin with a path, as in `/etc/hosts is…`."""
    if text.lower() in ("exit", "quit"):
        return text, ""
    found = re.fullmatch(r"/([^\s/]*)(?:\s+(.*))?", text, re.DOTALL)
    return (found[1], found[2] or "") if found else (None, "")


def find_mentions(
    text: str, locate: Callable[[str], Path], warn: Callable[[str], None], *, approved: bool
) -> Iterator[Mention]:
    """Each `@path` that exists. One that only looks like a path is warned of."""
    for typed in dict.fromkeys(quoted or bare for quoted, bare in _MENTION.findall(text)):
        names = (typed, typed.rstrip(_PUNCTUATION))
        path = next((name for name in names if name and os.path.lexists(locate(name))), None)
        if path is None and re.search(r"[./]\w", typed):  # so not a decorator or a handle
            warn(f"@{names[1]} is not attached: there is no such file.")
        elif path is not None and not locate(path).is_dir():  # the model can list a folder
            yield Mention(path, approved)
