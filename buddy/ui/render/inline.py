"""Markdown within one line. Nothing vanishes: HTML stays text, and a link shows its target."""

import re

from markdown_it import MarkdownIt
from rich.text import Text

STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}
_MARKUP = re.compile(r"[*_`\[<\\~]")
# Entities are left alone, since `&#27;` would come out as an escape.
_PARSER = MarkdownIt("zero").enable(["backticks", "emphasis", "escape", "link", "strikethrough"])


def inline(source: str, *, has_colour: bool) -> Text:
    text = Text(overflow="fold", no_wrap=False)
    if not _MARKUP.search(source):
        return text.append(source)
    opened: list[tuple[int, str]] = []
    for token in _PARSER.parseInline(source)[0].children or ():
        if token.markup == "__":  # far more often `__init__` than bold
            text.append(token.markup)
        elif token.nesting > 0:
            opened.append((len(text), " ".join(map(str, token.attrs.values()))))
        elif token.nesting < 0:
            start, target = opened.pop()
            text.stylize(STYLES[token.tag], start)
            if target and target != text.plain[start:]:
                text.append(f" ({target})", "dim")
        elif token.type == "code_inline":
            text.append(token.content if has_colour else f"`{token.content}`", "cyan")
        else:
            text.append(token.content)
    return text


def is_balanced(source: str) -> bool:
    """Whether more text could follow without changing how this much is drawn."""
    pairs = (source.count(mark) for mark in ("`", "**", "*", "~~"))
    is_in_link = source.count("[") > source.count("]") or source.rfind("](") > source.rfind(")")
    return not is_in_link and all(count % 2 == 0 for count in pairs)
