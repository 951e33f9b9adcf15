"""Reading a reply: from bytes to events, and from their fragments to one message.

Providers cut and label the fragments in many ways. The rules here are general, and name none.
"""

import json
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from buddy.core.events import CallStreaming, Emit, Event, ReasoningDelta, TextDelta
from buddy.core.messages import AssistantMessage, ToolCall, Usage
from buddy.core.text import cut_end
from buddy.models.faults import EndpointError, check_finish, classify

_LEAKED_CALL = re.compile(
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

# How a call written as JSON begins, with its white space removed.
_JSON_CALL_STARTS = tuple(
    f'{fence}{{"{key}"' for fence in ("", "```", "```json") for key in ("name", "type")
)
_FENCED = re.compile(r"```[a-zA-Z_]*(.*)```", re.DOTALL)

THINK_OPEN = "<think>"
THINK_CLOSE = "</think>"
_TAGGED_THINKING = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)
# Some chat templates write the opening tag themselves. A tag in a sentence is only a mention.
_UNOPENED_THINKING = re.compile(r"""(.*?)(?:(?<![ "'])</think>|</think>(?=\n))\s*""", re.DOTALL)

DONE: dict[str, Any] = {}  # stands for `[DONE]`, and is compared by identity
MAX_REPLY_BYTES = 256 * 2**20

OUTPUT_LIMIT_REASONS = ("length", "max_tokens", "max_output_tokens")


class EventParser:
    """Turns a response into JSON events, whether it is a stream or one document.

    The SDKs' own parsers drop `error:` lines, and hide whether `[DONE]` ever came.
    """

    def __init__(self) -> None:
        self._size = 0
        self._partial = bytearray()
        self._data: list[str] = []  # the lines of one event
        self._document: list[str] = []  # lines that belong to no event
        self._is_stream = False
        self._is_error = False  # the event has that name, whatever its data says

    def feed(self, chunk: bytes) -> Iterator[dict[str, Any]]:
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            advice = "Set --max-output-tokens."
            raise EndpointError(f"The reply grew past {MAX_REPLY_BYTES >> 20} MB.", advice=advice)
        *lines, rest = chunk.split(b"\n")
        for line in lines:
            whole, self._partial = self._partial + line, bytearray()
            yield from self._line(whole.decode("utf-8-sig", "replace").strip())
        self._partial += rest

    def end(self) -> Iterator[dict[str, Any]]:
        yield from self.feed(b"\n\n")
        document = "\n".join(self._document)
        if event := _parse_event(document):
            yield event
        elif document and not self._is_stream:
            raise EndpointError(
                f"The endpoint's answer is not JSON: {cut_end(document, 120)!r}.",
                "retry" if document.startswith("{") else "other",
                advice="Check --base-url (it usually ends in /v1) and any proxy.",
            )

    def _line(self, line: str) -> Iterator[dict[str, Any]]:
        name, _, value = line.partition(":")
        if not line and self._data:
            if self._data[0].lstrip().startswith("{"):  # skipping it would lose text unnoticed
                raise EndpointError("A part of the reply was not valid JSON.", "retry")
            self._data = []
        elif name == "event":
            self._is_error = value.strip() == "error"
        elif name == "error" or (name == "data" and self._is_error):
            raise classify(200, value, {})
        elif name == "data":
            self._is_stream = True
            self._data.append(value)
            # Not waiting for the blank line that should end an event: some servers send none.
            event = DONE if value.strip() == "[DONE]" else _parse_event("\n".join(self._data))
            if event is not None:
                self._data = []
                yield event
        elif name not in ("", "id", "retry"):
            self._document.append(line)


def _parse_event(text: str) -> dict[str, Any] | None:
    try:
        found = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    if isinstance(found, list) and found:
        found = found[0]
    return found if isinstance(found, dict) else None


@dataclass
class PartialCall:
    """A tool call whose fragments are still arriving."""

    index: object
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    size: int = 0
    extra: dict[str, Any] = field(default_factory=dict)  # fields that the provider wants back

    @property
    def arguments(self) -> str:
        return _join_surrogates("".join(self.pieces))

    @property
    def is_unfinished(self) -> bool:
        """Whether the arguments are JSON that stops short, rather than whole or simply wrong."""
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
    """Collects the fragments of one reply, and emits them as they come."""

    def __init__(
        self, emit: Emit, tool_names: Mapping[str, str], *, takes_json_call: bool = True
    ) -> None:
        """`tool_names` maps the names on the wire to the real ones."""
        self._emit = emit
        self._tool_names = tool_names
        self._takes_json_call = takes_json_call and bool(tool_names)
        self._filter = ThinkingFilter(self._show)
        self._held: str | None = "" if self._takes_json_call else None  # what may be a JSON call
        self._fragments = 0
        self.began_at: float | None = None  # when the first content came, on the monotonic clock
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[PartialCall] = []
        self.replay: dict[str, Any] = {}
        self.usage: Usage | None = None
        self.finish: str | None = None
        self.is_content_done = (
            False  # only usage can follow, so losing the stream now loses nothing
        )
        self.is_done = False  # nothing can follow

    @property
    def size(self) -> int:
        return sum(map(len, self.text + self.reasoning)) + sum(call.size for call in self.calls)

    @property
    def is_billed(self) -> bool:
        return bool(self.usage or self._fragments or self.finish)

    @property
    def progress(self) -> object:
        """A value that changes with content and with the end, not with pings or empty deltas."""
        return self._fragments, self.is_content_done, self.is_done

    def note_progress(self) -> None:
        self._fragments += 1
        self.began_at = self.began_at or time.monotonic()

    def _show(self, event: Event) -> None:
        """Emit an event, but hold back the answer for as long as it may turn out to be a call."""
        if self._held is None or not isinstance(event, TextDelta):
            self._emit(event)
            return
        self._held += event.text
        start = "".join(self._held[:200].split())
        if not any(each.startswith(start[: len(each)]) for each in _JSON_CALL_STARTS):
            self._release_held()

    def _release_held(self) -> None:
        held, self._held = self._held, None
        if held:
            self._emit(TextDelta(held))

    def add_text(self, text: str | None) -> None:
        if text:
            self.note_progress()
            self.text.append(text)
            self._filter.feed(text)

    def add_reasoning(self, text: str | None) -> None:
        if text:
            self.note_progress()
            self.reasoning.append(text)
            self._emit(ReasoningDelta(text))

    def add_call(
        self, index: object, call_id: str | None, name: str | None, arguments: object
    ) -> PartialCall:
        """Add a fragment of a call. Any part may be missing; `arguments` is text or an object."""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False) if arguments else ""
        call_id, name = str(call_id or ""), name or ""
        call = self._find_call(index, call_id, name, arguments)
        if call is None:
            call = PartialCall(index)
            self.calls.append(call)
        if arguments or name not in ("", call.name):
            self.note_progress()
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
        call.pieces.append(arguments)
        call.size += len(arguments)
        self._emit(CallStreaming(call.name, call.size))
        return call

    def _find_call(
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

    def message(self, origin: str) -> AssistantMessage:
        """Return the finished reply, marked as coming from `origin`."""
        if not (self.is_done or self.finish):
            raise EndpointError("The reply broke off before its end.", "retry")
        self._filter.flush()
        finish = (self.finish or "").lower()
        check_finish(finish)
        is_cut_off = finish in OUTPUT_LIMIT_REASONS
        content = _join_surrogates("".join(self.text))
        thought, start = split_thinking(content)
        replay = self.replay | {"origin": origin}
        if start:
            replay["thinking_prefix"] = content[:start]
        if any(call.extra for call in self.calls):
            replay["call_fields"] = [call.extra for call in self.calls]
        message = AssistantMessage(
            content[start:],
            self._whole_calls(is_cut_off),
            _join_surrogates("".join(self.reasoning)) or thought,
            is_cut_off,
            json.loads(_join_surrogates(json.dumps(replay, ensure_ascii=False))),
        )
        may_be_call = self._takes_json_call and not message.calls
        if may_be_call and (call := _json_call(message.text, self._tool_names)):
            # These two would bring the text back.
            kept = {k: v for k, v in message.replay.items() if k not in ("blocks", "items")}
            return replace(message, text="", calls=(call,), replay=kept)
        self._release_held()
        if message.text.strip() or message.calls or leaks_call(message):
            return message
        raise self._empty_reply_error(is_cut_off)

    def _empty_reply_error(self, is_cut_off: bool) -> EndpointError:
        if is_cut_off and not self.size and self.usage and not self.usage.output_tokens:
            return EndpointError("The model had no room left for a reply.", "overflow")
        if is_cut_off:
            return EndpointError(
                "The model reached its output limit before it answered.",
                advice="Raise --max-output-tokens, lower --effort, or make room with /compact.",
            )
        advice = "Some servers do that when the context is full: try /compact, or another model."
        return EndpointError("The model's reply was empty.", "retry", advice=advice, max_retries=2)

    def _whole_calls(self, is_cut_off: bool) -> tuple[ToolCall, ...]:
        calls: dict[str, ToolCall] = {}
        for call in self.calls:
            call_id = call.id if call.id and call.id not in calls else _new_call_id()
            # Some servers close the JSON of a cut call, and some give no sign but the open JSON.
            is_cut = call is self.calls[-1] and (is_cut_off or call.is_unfinished)
            arguments = call.arguments if call.arguments.strip() else "{}"
            name = self._tool_names.get(call.name, _join_surrogates(call.name))
            calls[call_id] = ToolCall(call_id, name, arguments, is_cut)
        return tuple(calls.values())


def _new_call_id() -> str:
    return f"call_{secrets.token_hex(8)}"


def _json_call(text: str, tool_names: Mapping[str, str]) -> ToolCall | None:
    """The call that `text` is, if it is nothing but one JSON call to a tool that was offered."""
    fenced = _FENCED.fullmatch(text.strip())
    try:
        found = json.loads(fenced[1] if fenced else text, strict=False)
    except (ValueError, RecursionError):
        return None
    keys = found.keys() - {"type", "id"} if isinstance(found, dict) else None
    if keys not in ({"name", "arguments"}, {"name", "parameters"}):
        return None
    name, arguments = str(found["name"]), found.get("arguments", found.get("parameters"))
    if name not in tool_names:
        return None
    if not isinstance(arguments, str):
        arguments = json.dumps({} if arguments is None else arguments, ensure_ascii=False)
    return ToolCall(_new_call_id(), tool_names[name], _join_surrogates(arguments))


def _join_surrogates(text: str) -> str:
    """Rejoin a character that JSON escapes split between two fragments."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class ThinkingFilter:
    """Sorts streamed text into `<think>` reasoning and answer, holding back half a tag."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._held = ""
        self._feed = self._at_start

    def feed(self, text: str) -> None:
        text, self._held = self._held + text, ""
        self._feed(text)

    def flush(self) -> None:
        if self._held.strip():
            self._emit((ReasoningDelta if self._feed == self._thinking else TextDelta)(self._held))

    def _at_start(self, text: str) -> None:
        if text.lstrip().startswith(THINK_OPEN):
            self._feed = self._thinking
            self._feed(text.lstrip().removeprefix(THINK_OPEN))
        elif THINK_OPEN.startswith(text.lstrip()):
            self._held = text
        else:
            self._feed = self._answering
            self._feed(text)

    def _thinking(self, text: str) -> None:
        thought, closed, rest = text.partition(THINK_CLOSE)
        if not closed and (start := text.rfind("<")) >= 0 and THINK_CLOSE.startswith(text[start:]):
            thought, self._held = text[:start], text[start:]
        if thought:
            self._emit(ReasoningDelta(thought))
        if closed:
            self._feed = self._after_thinking
            self._feed(rest)

    def _after_thinking(self, text: str) -> None:
        if text.strip():
            self._feed = self._answering
            self._feed(text.lstrip())

    def _answering(self, text: str) -> None:
        self._emit(TextDelta(text))


def split_thinking(content: str) -> tuple[str, int]:
    """The reasoning at the start of a whole reply, and where the answer begins."""
    if found := _TAGGED_THINKING.match(content):
        return found[1].strip(), found.end()
    found = _UNOPENED_THINKING.match(content) if THINK_CLOSE in content else None
    if found and THINK_OPEN not in found[1] and found[1].count("`") % 2 == 0:
        return found[1].strip(), found.end()
    return "", 0


def leaks_call(message: AssistantMessage) -> bool:
    """Whether the model wrote a tagged call as text, because its server failed to parse it."""
    if message.calls:
        return False
    # Reasoning may rehearse a call and go on to answer; only one that it stops at was meant.
    stopped_there = not message.text.strip() or message.reasoning.rstrip().endswith(">")
    return _holds_call(message.text) or (stopped_there and _holds_call(message.reasoning))


def _holds_call(markdown: str) -> bool:
    """Whether a tagged call stands outside Markdown code, where it would be an example."""
    if not _LEAKED_CALL.search(markdown):
        return False
    from markdown_it import MarkdownIt

    blocks = MarkdownIt("commonmark", {"html": False}).parse(markdown)
    prose = (
        token.content if token.type == "text" else "`" if token.type == "code_inline" else "\n"
        for block in blocks
        for token in block.children or ()
    )
    return bool(_LEAKED_CALL.search("".join(prose)))
