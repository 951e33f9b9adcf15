"""What a slash command is, and how one is told from a request."""

import re
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from buddy.ui.repl.chat import Chat


class SlashCommand(NamedTuple):
    usage: str  # the name, then any arguments
    description: str
    run: Callable[["Chat", str], Coroutine[Any, Any, None]]
    is_instant: bool = False  # runs at once, even while the model works


def split_command(text: str) -> tuple[str | None, str]:
    """The name and the arguments. A request may begin with a path, as in `/etc/hosts is…`."""
    if text.lower() in ("exit", "quit"):
        return text, ""
    found = re.fullmatch(r"/([^\s/]*)(?:\s+(.*))?", text, re.DOTALL)
    return (found[1], found[2] or "") if found else (None, "")
