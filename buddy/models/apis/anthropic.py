"""Anthropic's Messages API, with prompt caching."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import anthropic

from buddy.config.settings import Endpoint
from buddy.core.messages import Block, TextBlock, ToolResult, Usage
from buddy.models.apis.base import ClientOptions, Json, Sdk
from buddy.models.encoding import EncodingStyle, Exchange, Turn, interleave_calls
from buddy.models.negotiation import Negotiation
from buddy.models.stream import Assembler

DEFAULT_LIMITS = (32_000, 8192, 4096)  # one is required, and older models allow less


class AnthropicSdk:
    error: type[Exception] = anthropic.AnthropicError

    def __init__(self, options: ClientOptions) -> None:
        client = anthropic.AsyncAnthropic(
            api_key="unused",  # or it would look for the user's credentials itself
            base_url=options.url.removesuffix("/v1"),
            default_query=options.query,
            max_retries=0,
            timeout=options.http.timeout,
            http_client=options.http,
            open_telemetry=False,
        )
        version = str(client.default_headers["anthropic-version"])
        self.headers: Mapping[str, str] = {"anthropic-version": version}
        # The SDK adds headers from ANTHROPIC_* variables, which are not meant for every endpoint.
        unwanted = [*map(str.lower, client.default_headers), "authorization"]
        self._headers = {
            **dict.fromkeys(unwanted, anthropic.omit),
            **self.headers,
            **options.headers,
        }
        self._messages: Any = client.messages

    def post(self, body: Json) -> Any:
        required = dict.fromkeys(("model", "messages", "max_tokens"), anthropic.omit)
        return self._messages.with_streaming_response.create(
            **required, extra_body=body, extra_headers=self._headers
        )


def open_sdk(options: ClientOptions) -> Sdk:
    return AnthropicSdk(options)


def parameters(endpoint: Endpoint, limit: int | None, negotiation: Negotiation) -> Json:
    limits = [limit, *(n for n in DEFAULT_LIMITS if n < limit)] if limit else DEFAULT_LIMITS
    body = negotiation.fields(*({"max_tokens": n} for n in limits), warn=bool(limit))
    # At the top level, the mark follows the end of the history without any message changing.
    body = body | negotiation.fields({"cache_control": {"type": "ephemeral"}}, {})
    if endpoint.effort == "none":
        body |= negotiation.fields({"thinking": {"type": "disabled"}}, {}, warn=True)
    elif endpoint.effort:
        thinking = {"type": "adaptive", "display": "summarized"}
        body |= negotiation.fields({"thinking": thinking}, {}, warn=True)
        body |= negotiation.fields({"output_config": {"effort": endpoint.effort}}, {}, warn=True)
    return body


def prompt(system: str, tools: Sequence[Json], history: list[Json], body: Json) -> Json:
    fields: Json = {}
    if tools:
        fields["tools"] = [
            {
                "name": t["name"],
                "description": t.get("description", ""),
                "input_schema": t["parameters"],
            }
            for t in tools
        ]
    if system:  # a mark of its own keeps the tools and this cached when the history is rewritten
        mark = {"cache_control": body["cache_control"]} if "cache_control" in body else {}
        fields["system"] = [{"type": "text", "text": system, **mark}]
    return fields | {"messages": history}


def encode(turn: Turn, style: EncodingStyle) -> list[Json]:
    """Encode one turn. The API itself joins user messages that follow one another."""
    if not isinstance(turn, Exchange):
        return [{"role": "user", "content": list(map(_block, turn))}]
    reply = turn.reply
    blocks = reply.replay.get("blocks") or [{"type": "text", "text": reply.text}]
    blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    calls = [
        {"type": "tool_use", "id": c.id, "name": c.name, "input": json.loads(c.arguments)}
        for c in reply.calls
    ]
    messages = [{"role": "assistant", "content": interleave_calls(blocks, calls, "tool_use")}]
    if turn.results:
        messages.append({"role": "user", "content": list(map(_result, turn.results))})
    return messages


def _block(block: Block) -> Json:
    if isinstance(block, TextBlock):
        return {"type": "text", "text": block.text}
    source = {"type": "base64", "media_type": block.media_type, "data": block.data}
    return {"type": "image", "source": source}


def _result(result: ToolResult) -> Json:
    return {
        "type": "tool_result",
        "tool_use_id": result.call_id,
        "content": list(map(_block, result.content)),
        "is_error": result.is_error,
    }


def read(event: Json, reply: Assembler) -> None:
    match event.get("type"):
        case "message_start":
            _read_usage(event["message"].get("usage"), reply)
        case "content_block_start":
            _read_block(event["index"], event["content_block"], reply)
        case "content_block_delta":
            _read_delta(event["index"], event["delta"], reply)
        case "message_delta":
            _read_usage(event.get("usage"), reply)
            reply.finish = event["delta"].get("stop_reason") or reply.finish
            reply.is_content_done = bool(reply.finish)
        case "message_stop":
            reply.is_done = True
        case "message":
            for index, block in enumerate(event["content"]):
                _read_block(index, block, reply)
            _read_usage(event.get("usage"), reply)
            reply.finish, reply.is_done = event.get("stop_reason"), True


def _read_block(index: int, block: Json, reply: Assembler) -> None:
    if block["type"] == "tool_use":
        reply.add_call(index, block.get("id"), block.get("name"), block.get("input"))
        block = {"type": "tool_use"}
    elif block["type"] == "text":
        block = {"type": "text", "text": block.get("text") or ""}
    reply.replay.setdefault("blocks", []).append(block)
    reply.add_text(block.get("text"))
    reply.add_reasoning(block.get("thinking"))


def _read_delta(index: int, delta: Json, reply: Assembler) -> None:
    if "partial_json" in delta:
        reply.add_call(index, None, None, delta["partial_json"])
    reply.add_text(delta.get("text"))
    reply.add_reasoning(delta.get("thinking"))
    for key, kind in (("text", "text"), ("thinking", "thinking"), ("signature", "thinking")):
        if delta.get(key):
            block = [block for block in reply.replay["blocks"] if block["type"] == kind][-1]
            block[key] = (block.get(key) or "") + delta[key]


def _read_usage(usage: Json | None, reply: Assembler) -> None:
    """Update the totals so far. `input_tokens` leaves out what the cache read or wrote."""
    if not usage:
        return
    old = reply.usage or Usage()
    cached = usage.get("cache_read_input_tokens") or old.cached_tokens
    written = usage.get("cache_creation_input_tokens") or old.cache_write_tokens
    fresh = (
        usage.get("input_tokens") or old.input_tokens - old.cached_tokens - old.cache_write_tokens
    )
    output = usage.get("output_tokens") or old.output_tokens
    reply.usage = Usage(fresh + cached + written, output, cached, written)
