"""Front matter as people write it, which is often not valid YAML.

Each key is read by itself and only when asked for, so a fault in one cannot spoil the others.
"""

import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

from buddy.core.errors import UsageError
from buddy.core.text import cut_end, sendable

MAX_DESCRIPTION_CHARS = 1024

_OPENING = re.compile(r"---+[ \t]*\n")
_CLOSING = re.compile(r"^(?:---+|\.\.\.)[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:""", re.MULTILINE)
_COMMENT_LINE = re.compile(r"^#.*", re.MULTILINE)


@dataclass(frozen=True)
class Page:
    fields: Mapping[str, str]  # as typed
    body: str

    def text(self, key: str) -> str:
        """A field's value on one line."""
        value = self.fields.get(key, "").strip()
        if value.startswith(("'", '"', ">", "|")):
            value = _yaml_string(value)
        return " ".join(value.split())

    def flag(self, key: str, default: bool) -> bool:
        word = self.text(key).partition(" ")[0].lower()
        return word in ("true", "yes", "on", "1") if word else default

    @property
    def description(self) -> str:
        first_line = self.body.partition("\n")[0].strip("# \t")
        return cut_end(self.text("description") or first_line, MAX_DESCRIPTION_CHARS)


def parse_page(text: str) -> Page:
    """Raise `UsageError` with a reason that reads on from the file's name."""
    page = Page({}, text)
    if opening := _OPENING.match(text):
        closing = _CLOSING.search(text, opening.end())
        if not closing:
            raise UsageError("its front matter has no closing --- line")
        header = _COMMENT_LINE.sub("", textwrap.dedent(text[opening.end() : closing.start()]))
        stray, *pairs = _KEY.split(header)
        if pairs or not stray.strip():  # else the dashes were rules around ordinary text
            keys = (key.lower().replace("_", "-") for key in pairs[::2])
            page = Page(dict(zip(keys, pairs[1::2], strict=True)), text[closing.end() :].strip())
    if not page.body and not page.description:
        raise UsageError("it is empty")
    return page


def _yaml_string(typed: str) -> str:
    import yaml

    try:
        value = yaml.load(typed, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.YAMLError:
        return typed
    return sendable(value) if isinstance(value, str) else typed
