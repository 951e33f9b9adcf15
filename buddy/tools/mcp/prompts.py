"""A server's prompts, which the user runs as `/mcp__SERVER__PROMPT arguments`."""

import re

from mcp import types

from buddy.core.errors import UsageError
from buddy.core.messages import ImageBlock, UserMessage, text_of
from buddy.tools.mcp.tool import blocks_of

_WORD = re.compile(r"""\s*(?:([\w.-]+)=)?(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))""")


def argument_hint(prompt: types.Prompt) -> str:
    return " ".join(a.name if a.required else f"[{a.name}]" for a in prompt.arguments or ())


def parse_arguments(command: str, prompt: types.Prompt, typed: str) -> dict[str, str]:
    """Read `NAME=VALUE`s, and words in the arguments' order. The last argument takes the rest."""
    names = [argument.name for argument in prompt.arguments or ()]
    given, unnamed = {}, []
    for word in _WORD.finditer(typed.strip()):
        if word[1] in names:
            given[word[1]] = _value(word)
        else:
            unnamed.append(word)
    free = [name for name in names if name not in given]
    for name, word in zip(free, unnamed, strict=False):
        given[name] = word[0].strip() if word[1] else _value(word)
    if free and len(unnamed) > len(free):
        given[free[-1]] = "".join(word[0] for word in unnamed[len(free) - 1 :]).strip()
    is_missing = any(each.required and each.name not in given for each in prompt.arguments or ())
    if is_missing or (unnamed and not free):
        raise UsageError(f"/{command} takes {argument_hint(prompt) or 'no arguments'}.")
    return given


def _value(word: re.Match[str]) -> str:
    return word[2] or word[3] or word[4] or ""


def as_message(result: types.GetPromptResult) -> UserMessage:
    """The prompt's messages as one request. If it is a dialogue, each says who speaks."""
    is_dialogue = any(message.role != "user" for message in result.messages)
    texts, images = [], []
    for message in result.messages:
        blocks = blocks_of(message.content)
        images += [block for block in blocks if isinstance(block, ImageBlock)]
        text = text_of([block for block in blocks if not isinstance(block, ImageBlock)])
        texts.append(f"{message.role}: {text}" if is_dialogue else text)
    if not (images or any(texts)):
        raise UsageError("The MCP server's prompt is empty.")
    return UserMessage("\n\n".join(filter(None, texts)), tuple(images))
