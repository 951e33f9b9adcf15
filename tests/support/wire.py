"""Asking a model directly, and replies in the shapes of all three APIs."""

import json
from dataclasses import replace

from buddy.core.events import Notice
from buddy.core.messages import TextBlock, ToolResult, UserMessage
from buddy.models.model import ModelRequest
from support.scripted import Response, as_json, delta, ending, sse

APIS = ("chat", "responses", "anthropic")
HELLO = UserMessage("Hello")


def tool(name="read", **parameters):
    parameters = parameters or {"type": "object", "properties": {"path": {"type": "string"}}}
    function = {"name": name, "description": "Read a file.", "parameters": parameters}
    return {"type": "function", "function": function}


class Line:
    """A model, and the events that it has emitted."""

    def __init__(self, model):
        self.model = model
        self.events = []

    async def reply(self, *messages, tools=None):
        request = ModelRequest("Be brief.", messages or [HELLO], tools or [tool()])
        return await self.model.complete(request, self.events.append)

    async def ask(self, *messages, tools=None):
        return (await self.reply(*messages, tools=tools)).message

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def text(self, kind):
        return "".join(event.text for event in self.seen(kind))

    @property
    def notices(self):
        return self.text(Notice)


def answered(message, text="result"):
    """A history in which `message`, as read back from a journal, got its results."""
    stored = replace(message, replay=json.loads(json.dumps(message.replay)))
    results = [ToolResult(call.id, call.name, (TextBlock(text),)) for call in message.calls]
    return [HELLO, stored, *results]


def fragment(index=None, id=None, name=None, arguments=None, **extra):
    function = {"name": name, "arguments": arguments}
    fields = {"index": index, "id": id, **extra}
    fields["function"] = {key: value for key, value in function.items() if value is not None}
    return delta(tool_calls=[{key: value for key, value in fields.items() if value is not None}])


def stream(*pieces, finish="stop", usage=None):
    return Response([*pieces, ending(finish, usage)])


def events(*items):
    return Response([f"event: {item['type']}\n".encode() + sse(item) for item in items])


def chat_reply(streamed):
    call = {"id": "c1", "function": {"name": "read", "arguments": '{"path": "a"}'}}
    message = {"reasoning_content": "Hmm.", "content": "Looking.", "tool_calls": [call]}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "cached_tokens": 60}
    if streamed:
        return stream(delta(**message), usage=usage)
    return as_json({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})


THOUGHT = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "Hmm."}],
    "encrypted_content": "sealed",
}
SAID = {
    "type": "message",
    "role": "assistant",
    "phase": "commentary",
    "content": [{"type": "output_text", "text": "Looking."}],
}
CALLED = {"type": "function_call", "call_id": "c1", "name": "read", "arguments": '{"path": "a"}'}


def responses_reply(streamed, **changes):
    usage = {
        "input_tokens": 100,
        "output_tokens": 10,
        "input_tokens_details": {"cached_tokens": 60},
    }
    whole = {
        "status": "completed",
        "error": None,
        "output": [THOUGHT, SAID, CALLED],
        "usage": usage,
    }
    whole |= changes
    if not streamed:
        return as_json(whole)
    return events(
        {"type": "response.created", "response": {"output": []}},
        {"type": "response.reasoning_summary_text.delta", "delta": "Hmm."},
        {"type": "response.output_item.done", "item": THOUGHT},
        {"type": "response.output_text.delta", "delta": "Looking."},
        {"type": "response.output_item.done", "item": SAID},
        {
            "type": "response.output_item.added",
            "output_index": 2,
            "item": CALLED | {"arguments": ""},
        },
        {"type": "response.function_call_arguments.delta", "output_index": 2, "delta": '{"path"'},
        {"type": "response.output_item.done", "item": CALLED},
        {"type": f"response.{whole['status']}", "response": whole},
    )


BLOCKS = [
    {"type": "thinking", "thinking": "Hmm.", "signature": "signed"},
    {"type": "redacted_thinking", "data": "sealed"},
    {"type": "text", "text": "Looking."},
    {"type": "tool_use", "id": "c1", "name": "read", "input": {"path": "a"}},
]


def anthropic_reply(streamed, stop_reason="tool_use"):
    usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 10}
    if not streamed:
        return as_json(
            {"type": "message", "content": BLOCKS, "stop_reason": stop_reason, "usage": usage}
        )

    def start(index, **emptied):
        block = BLOCKS[index] | emptied
        return {"type": "content_block_start", "index": index, "content_block": block}

    def more(index, **fields):
        return {"type": "content_block_delta", "index": index, "delta": fields}

    end = {"delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 10}}
    return events(
        {"type": "message_start", "message": {"usage": usage | {"output_tokens": 1}}},
        *(start(0, thinking="", signature=""), more(0, thinking="Hm"), more(0, thinking="m.")),
        *(more(0, signature="signed"), start(1), {"type": "ping"}),
        *(start(2, text=""), more(2, text="Looking.")),
        *(start(3, input={}), more(3, partial_json='{"path"'), more(3, partial_json=': "a"}')),
        {"type": "message_delta", **end},
        {"type": "message_stop"},
    )


def full_reply(api, streamed=True):
    """The same reasoning, text, call and usage in each API."""
    shapes = {"chat": chat_reply, "responses": responses_reply, "anthropic": anthropic_reply}
    return shapes[api](streamed)
