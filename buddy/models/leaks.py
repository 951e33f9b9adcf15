"""Noticing a tool call that the model wrote as text, because its server failed to parse it."""

import re

from buddy.core.messages import AssistantMessage

_CALL = re.compile(
    r"""
      <(?:\w+:)?tool_call>(?:\s*[{<\[]|[\w.-]+\s*[<({]|\s*\Z)  # Qwen, GLM, MiniMax
    | <function=[\w.-]+>                                       # Qwen Coder, Llama
    | <invoke\ name=                                           # Claude's style
    | <[\s|｜│¦]+DSML\s*[|｜│¦]                                # DeepSeek
    | <[|｜]tool[_▁]calls?[_▁](?:section_)?begin[|｜]>          # older DeepSeek, Kimi
    | \[TOOL_CALLS\]\s*(?:\[|[\w-]+[{\[])                      # Mistral
    """,
    re.VERBOSE,
)


def leaks_call(message: AssistantMessage) -> bool:
    if message.calls:
        return False
    # Reasoning may rehearse a call and go on to answer; only one that it stops at was meant.
    stopped_there = not message.text.strip() or message.reasoning.rstrip().endswith(">")
    return _holds_call(message.text) or (stopped_there and _holds_call(message.reasoning))


def _holds_call(markdown: str) -> bool:
    """Outside Markdown code, where such text is an example."""
    if not _CALL.search(markdown):
        return False
    from markdown_it import MarkdownIt

    blocks = MarkdownIt("commonmark", {"html": False}).parse(markdown)
    prose = (
        token.content if token.type == "text" else "`" if token.type == "code_inline" else "\n"
        for block in blocks
        for token in block.children or ()
    )
    return bool(_CALL.search("".join(prose)))
