"""Making a conversation acceptable to any provider, whoever wrote it and however it broke off."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from buddy.core.messages import (
    AssistantMessage,
    Block,
    ImageBlock,
    Message,
    TextBlock,
    ToolCall,
    ToolResult,
    UserMessage,
    failure,
)
from buddy.core.text import sendable
from buddy.models.cache import digest
from buddy.models.schemas import wire_name

NO_IMAGE = TextBlock("[An image was left out: this model does not take it.]")
NO_RESULT = "This call was interrupted; its effect is unknown."
PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


@dataclass(frozen=True)
class Style:
    """How one endpoint wants its history."""

    origin: str | None  # replies with this mark get their replay data back
    takes_images: bool = True
    alternates: bool = False  # a user message may only follow an assistant's
    blank_reasoning: str | None = None
    foreign_signature: str | None = None


class Exchange(NamedTuple):
    """A reply, and one result for each of its calls, in their order."""

    reply: AssistantMessage
    results: tuple[ToolResult, ...] = ()


Turn = tuple[Block, ...] | Exchange  # what the user said, or what the model did


class History:
    """Encodes each message once, so that a request costs little however long the history is."""

    def __init__(self, encode: Callable[[Turn, Style], list[dict[str, Any]]]) -> None:
        self._encode = encode
        self._start_over(Style(None))

    def _start_over(self, style: Style) -> None:
        self._style = style
        self._messages: list[Message] = []
        self._encoded: list[dict[str, Any]] = []
        self._ids: set[str] = set()
        self._awaits_reply = False

    def encoded(self, messages: Sequence[Message], style: Style) -> list[dict[str, Any]]:
        done = len(self._messages)
        has_late_result = any(
            isinstance(message, ToolResult) for message in _from_reply_to_reply(messages[done:])[0]
        )
        if style != self._style or has_late_result or list(messages[:done]) != self._messages:
            self._start_over(style)
        news = messages[len(self._messages) :]
        for turn in self._turns(news):
            is_reply = isinstance(turn, Exchange)
            if style.alternates and self._awaits_reply and not is_reply:
                self._encoded += self._encode(Exchange(AssistantMessage("OK.")), style)
            self._encoded += self._encode(turn, style)
            self._awaits_reply = not isinstance(turn, Exchange) or bool(turn.results)
        self._messages += news
        return list(self._encoded)

    def _turns(self, messages: Sequence[Message]) -> Iterator[Turn]:
        """Results move up to their calls. Turns with nothing in them are left out."""
        for group in _from_reply_to_reply(messages):
            results = {m.call_id: m for m in group if isinstance(m, ToolResult)}
            for message in group:
                if isinstance(message, UserMessage) and (said := self._blocks(message.content)):
                    yield said
                elif isinstance(message, AssistantMessage) and (
                    message.text.strip() or message.calls
                ):
                    yield self._exchange(message, results)

    def _exchange(self, reply: AssistantMessage, results: dict[str, ToolResult]) -> Exchange:
        is_own = self._style.origin is not None and reply.replay.get("origin") == self._style.origin
        calls, answers = [], []
        for call in reply.calls:
            result = results.get(call.id) or failure(call, NO_RESULT)
            call_id = call.id
            if not is_own and (call_id in self._ids or not PORTABLE_ID.fullmatch(call_id)):
                call_id = f"call_{digest(call_id, len(self._ids))}"
            self._ids.add(call_id)
            calls.append(ToolCall(call_id, wire_name(call.name), _valid(call.arguments)))
            content = self._blocks(result.content) or (TextBlock("(no output)"),)
            answers.append(replace(result, call_id=call_id, content=content))
        reply = replace(reply, text=sendable(reply.text), calls=tuple(calls))
        return Exchange(reply if is_own else replace(reply, reasoning="", replay={}), (*answers,))

    def _blocks(self, blocks: Sequence[Block]) -> tuple[Block, ...]:
        kept: list[Block] = []
        for block in blocks:
            if isinstance(block, ImageBlock):
                kept.append(block if self._style.takes_images else NO_IMAGE)
            elif block.text.strip():
                kept.append(TextBlock(sendable(block.text)))
        return tuple(kept)


def _from_reply_to_reply(messages: Sequence[Message]) -> list[list[Message]]:
    """Ids recur in later replies, so a result can only be matched within its own group."""
    groups: list[list[Message]] = [[]]
    for message in messages:
        if isinstance(message, AssistantMessage):
            groups.append([])
        groups[-1].append(message)
    return groups


def _valid(arguments: str) -> str:
    """Broken arguments in the history would fail every later request."""
    try:
        parsed = json.loads(arguments)
        json.dumps(parsed, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return "{}"
    return arguments if isinstance(parsed, dict) else "{}"


def in_order(
    parts: Sequence[dict[str, Any]], calls: Sequence[dict[str, Any]], call_type: str
) -> list[dict[str, Any]]:
    """A reply's parts as they arrived, with the calls put back in the places kept for them."""
    rest = list(calls)
    filled = [
        part | rest.pop(0) if part.get("type") == call_type else part
        for part in parts
        if rest or part.get("type") != call_type
    ]
    return filled + rest


def data_url(image: ImageBlock) -> str:
    return f"data:{image.media_type};base64,{image.data}"
