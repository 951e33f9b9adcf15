"""Putting a reply together from fragments, however the provider cut and labelled them."""

import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from buddy.core.events import CallStreaming, Emit, ReasoningDelta
from buddy.core.messages import AssistantMessage, ToolCall, Usage
from buddy.models.faults import WireError, check_finish
from buddy.models.leaks import leaks_call
from buddy.models.think import ThinkingFilter, split_thinking

OUTPUT_LIMIT_REASONS = ("length", "max_tokens", "max_output_tokens")


@dataclass
class PartialCall:
    index: object
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    size: int = 0
    extra: dict[str, Any] = field(default_factory=dict)  # fields that the provider wants back

    @property
    def arguments(self) -> str:
        return _mended("".join(self.pieces))

    @property
    def is_unfinished(self) -> bool:
        """The arguments are JSON that stops short, rather than whole or simply wrong."""
        try:
            json.loads(self.arguments)
        except json.JSONDecodeError as error:
            stops_short = error.pos >= len(error.doc.rstrip()) or "Unterminated" in error.msg
            return stops_short and bool(error.doc.strip())
        except (ValueError, RecursionError):
            pass
        return False

    @property
    def is_whole(self) -> bool:
        return self.size > 0 and not self.is_unfinished


class Assembler:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._filter = ThinkingFilter(emit)
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[PartialCall] = []
        self.replay: dict[str, Any] = {}
        self.usage: Usage | None = None
        self.finish: str | None = None
        self.is_settled = False  # only usage can follow, so losing the stream now loses nothing
        self.is_done = False  # nothing can follow

    def add_text(self, text: str | None) -> None:
        if text:
            self.text.append(text)
            self._filter.feed(text)

    def add_reasoning(self, text: str | None) -> None:
        if text:
            self.reasoning.append(text)
            self._emit(ReasoningDelta(text))

    def add_call(
        self, index: object, call_id: str | None, name: str | None, arguments: object
    ) -> PartialCall:
        """Any of the four may be missing, and `arguments` may be text or an object."""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False) if arguments else ""
        call_id, name = str(call_id or ""), name or ""
        call = self._continued(index, call_id, name, arguments)
        if call is None:
            self.calls.append(call := PartialCall(index))
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
        call.pieces.append(arguments)
        call.size += len(arguments)
        self._emit(CallStreaming(call.name, call.size))
        return call

    def _continued(
        self, index: object, call_id: str, name: str, arguments: str
    ) -> PartialCall | None:
        """The call that a fragment belongs to, or None if it opens a new one."""
        in_slot = [call for call in self.calls if index in (None, call.index)]
        if known := [call for call in in_slot if call_id and call.id == call_id]:
            return known[-1]
        if not in_slot:
            # A new index opens a call, unless indexes merely count the fragments of one.
            last = self.calls[-1] if self.calls else None
            if last and call_id in ("", last.id) and not name and not last.is_whole:
                return last
            return None
        last = in_slot[-1]
        if not name or not last.name:
            return last
        if call_id and last.id:
            return None
        # With no id to go by: a name is a piece of this call's, a repeat of it, or the next call's.
        if name != last.name:
            return None if last.size else last
        return None if arguments.startswith("{") and last.is_whole else last

    def message(self, tool_names: Mapping[str, str], origin: str) -> AssistantMessage:
        """`tool_names` maps the names on the wire to the real ones."""
        if not (self.is_done or self.finish):
            raise WireError("The reply broke off before its end.", "retry")
        self._filter.flush()
        finish = (self.finish or "").lower()
        check_finish(finish)
        is_cut_off = finish in OUTPUT_LIMIT_REASONS
        content = _mended("".join(self.text))
        thought, start = split_thinking(content)
        replay = self.replay | {"origin": origin}
        if start:
            replay["thinking_prefix"] = content[:start]
        if any(call.extra for call in self.calls):
            replay["call_fields"] = [call.extra for call in self.calls]
        message = AssistantMessage(
            content[start:],
            self._whole_calls(tool_names, is_cut_off),
            _mended("".join(self.reasoning)) or thought,
            is_cut_off,
            json.loads(_mended(json.dumps(replay, ensure_ascii=False))),
        )
        if message.text.strip() or message.calls or leaks_call(message):
            return message
        if is_cut_off:
            raise WireError(
                "The model reached its output limit before it answered.",
                advice="Raise --max-output-tokens, lower --effort, or make room with /compact.",
            )
        advice = "Some servers do that when the context is full: try /compact, or another model."
        raise WireError("The model's reply was empty.", "retry", advice=advice, max_retries=2)

    def _whole_calls(self, tool_names: Mapping[str, str], is_cut_off: bool) -> tuple[ToolCall, ...]:
        calls: dict[str, ToolCall] = {}
        for call in self.calls:
            call_id = (
                call.id if call.id and call.id not in calls else f"call_{secrets.token_hex(8)}"
            )
            # Some servers close the JSON of a cut call, and some give no sign but the open JSON.
            is_cut = call is self.calls[-1] and (is_cut_off or call.is_unfinished)
            arguments = call.arguments if call.arguments.strip() else "{}"
            name = tool_names.get(call.name, _mended(call.name))
            calls[call_id] = ToolCall(call_id, name, arguments, is_cut)
        return tuple(calls.values())


def _mended(text: str) -> str:
    """JSON escapes can split one character between two fragments."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
