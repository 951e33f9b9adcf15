"""Ways to make messages smaller that need no model."""

from collections.abc import Sequence
from dataclasses import replace

from buddy.agent.gauge import block_tokens, text_tokens, tokens
from buddy.core.messages import (
    AssistantMessage,
    Block,
    Message,
    TextBlock,
    ToolResult,
    UserMessage,
    text_of,
)
from buddy.core.text import cut_middle

DROPPED = TextBlock("[Old output, dropped to make room. Make the call again if you need it.]")
CUT = "\n[Cut to fit the context window. Take it in smaller parts.]"
CUT_TOKENS = 30  # what the notices in a cut block take
INSTRUCTING_TOOLS = ("reset_tools", "Skill")  # their results are instructions, not output


def without_tool_output(messages: Sequence[Message]) -> list[Message]:
    return [_dropped(m) if isinstance(m, ToolResult) else m for m in messages]


def _dropped(result: ToolResult) -> ToolResult:
    is_kept = result.name in INSTRUCTING_TOOLS or tokens([result]) <= CUT_TOKENS
    return result if is_kept else replace(result, content=(DROPPED,))


def users_own_words(messages: Sequence[Message], budget: int) -> tuple[list[Message], bool]:
    """The first message and then the newest, word for word, and whether anything was cut."""
    said = [m for m in messages if isinstance(m, UserMessage) and m.author == "user"]
    chosen, left = {}, budget
    for position in [0, *range(len(said) - 1, 0, -1)][: len(said)]:
        message = said[position]
        if position == 0:
            message = replace(message, text=cut_text(message.text, budget))
        size = tokens([replace(message, attachments=())]) + CUT_TOKENS * len(message.attachments)
        if size <= left or position == 0:
            chosen[position], left = message, left - size
    words = cut_to_fit([chosen[position] for position in sorted(chosen)], budget)
    return words, words != said


def cut_to_fit(messages: Sequence[Message], budget: int) -> list[Message]:
    """Cut attachments, results and reminders, the longest most. The rest stays whole."""
    sizes = sorted(block_tokens(block) for message in messages for block in _cuttable(message))
    left = budget - (tokens(messages) - sum(sizes))
    for done, size in enumerate(sizes):
        share = left // (len(sizes) - done)
        if size > share:
            return [_with_blocks_cut(message, max(share, CUT_TOKENS)) for message in messages]
        left -= size
    return list(messages)


def _cuttable(message: Message) -> tuple[Block, ...]:
    match message:
        case AssistantMessage():
            return ()
        case UserMessage(author="user"):
            return message.attachments
    return message.content


def _with_blocks_cut(message: Message, limit: int) -> Message:
    blocks = tuple(_cut_block(block, limit) for block in _cuttable(message))
    match message:
        case UserMessage(author="user"):
            return replace(message, attachments=blocks)
        case UserMessage():
            return replace(message, text=text_of(blocks), attachments=())
        case ToolResult():
            return replace(message, content=blocks)
    return message


def _cut_block(block: Block, limit: int) -> Block:
    if block_tokens(block) <= limit:
        return block
    kept = cut_text(block.text, limit - CUT_TOKENS) if isinstance(block, TextBlock) else "[image]"
    return TextBlock(kept + CUT)


def cut_text(text: str, limit: int) -> str:
    size = text_tokens(text)
    return text if size <= limit else cut_middle(text, len(text) * limit // size)
