"""Servers that hold a request to the SDKs' own parameter types, and to the providers' rules."""

import collections.abc
import functools
import hashlib
import itertools
import json
import types
import typing

import typing_extensions
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from support.scripted import as_json, delta, fail
from support.wire import stream

PARAMETERS = {
    "chat": CompletionCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
    "anthropic": MessageCreateParamsStreaming,
}
BINDING_BETA = "thinking-binding-controls-2026-08-01"
_ids = itertools.count(1)


@functools.cache
def _fields(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def misfit(value, kind, path="body"):
    """Where `value` departs from a type, or None. Unlike Pydantic, this allows no extra key."""
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.Annotated):
        return misfit(value, args[0], path)
    if origin in (typing.Union, types.UnionType):
        found = [misfit(value, each, path) for each in args]
        return None if None in found else max(found, key=len)
    if origin is typing.Literal:
        return None if value in args else path
    if typing_extensions.is_typeddict(kind):
        fields = _fields(kind)
        required = {key for key in fields if typing.get_origin(fields[key]) is typing.Required}
        if not isinstance(value, dict) or not required <= value.keys() <= fields.keys():
            return f"{path} has the wrong keys"
        found = (misfit(item, fields[key], f"{path}.{key}") for key, item in value.items())
    elif origin not in (None, dict, collections.abc.Mapping):  # some kind of sequence
        if not isinstance(value, list):
            return path
        found = (misfit(item, args[0], f"{path}[{n}]") for n, item in enumerate(value))
    else:
        return None if isinstance(value, origin or kind) else path
    return next(filter(None, found), None)


class Provider:
    """Answers each request that it accepts with reasoning and the next step.

    A step is a text, or `(tool, arguments)`. `refused` holds why requests were turned down.
    """

    api = ""

    def __init__(self, server, *steps):
        self.server, self.steps, self.refused = server, list(steps), []
        server.otherwise = self.answer

    def answer(self, body):
        problem = misfit(self.standard_part(body), PARAMETERS[self.api]) or self.broken_rule(body)
        if problem:
            self.refused.append(problem)
            return fail(400, problem)
        step = self.steps.pop(0) if self.steps else "Done."
        text, call = (step, None) if isinstance(step, str) else ("Looking.", step)
        return self.reply(body, text, call, next(_ids))

    def standard_part(self, body):
        return body


class Chat(Provider):
    """Like DeepSeek: it wants reasoning back, and each result right after its call."""

    api = "chat"

    def standard_part(self, body):
        plain = [{k: m[k] for k in m if k != "reasoning_content"} for m in body["messages"]]
        return body | {"messages": plain}

    def broken_rule(self, body):
        waiting = []
        for message in body["messages"]:
            if message["role"] == "tool":
                if not waiting or message["tool_call_id"] != waiting.pop(0):
                    return "A tool message must answer the call before it"
            elif waiting:
                return "A call has no result"
            else:
                waiting = [call["id"] for call in message.get("tool_calls", ())]
        return None

    def reply(self, body, text, call, number):
        fields = {"reasoning_content": "Hmm.", "content": text}
        if call:
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            fields["tool_calls"] = [{"id": f"functions.{call[0]}:{number}", "function": function}]
        return stream(delta(**fields))


class Responses(Provider):
    api = "responses"

    def broken_rule(self, body):
        items = body["input"]
        if "instructions" in body or items[0].get("role") != "developer":
            return "The system prompt would never be cached"
        if any(i["encrypted_content"] != f"sealed {i['id']}" for i in of_type(items, "reasoning")):
            return "The encrypted content could not be verified"
        asked, answered = (
            [item["call_id"] for item in of_type(items, kind)]
            for kind in ("function_call", "function_call_output")
        )
        return None if asked == answered else "No tool output found for function call"

    def reply(self, body, text, call, number):
        summary = [{"type": "summary_text", "text": "Hmm."}]
        thought = {"type": "reasoning", "id": f"rs_{number}", "summary": summary}
        part = {"type": "output_text", "text": text, "annotations": []}
        said = {"type": "message", "id": f"msg_{number}", "status": "completed"}
        output = [
            thought | {"encrypted_content": f"sealed rs_{number}"},
            said | {"role": "assistant", "content": [part]},
        ]
        if call:
            called = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_r{number}"}
            output.append(called | {"name": call[0], "arguments": json.dumps(call[1])})
        return as_json({"status": "completed", "output": output})


class Claude(Provider):
    """Like Sonnet 5.5. `kept` counts the thinking blocks of the last request that were valid."""

    api = "anthropic"
    kept = 0

    def broken_rule(self, body):
        thinking = body.get("thinking", {})
        betas = self.server.received[-1].headers.get("anthropic-beta", "").split(",")
        if thinking.get("type") == "disabled":
            return '"thinking.type.disabled" is not supported for this model.'
        if "block_binding" in thinking and BINDING_BETA not in betas:
            return "thinking.block_binding: Extra inputs are not permitted"
        blocks = [block for message in body["messages"] for block in message["content"]]
        for result in of_type(blocks, "tool_result"):
            if result["is_error"] and of_type(result["content"], "image"):
                return "all content must be type `text` if `is_error` is true"
        if any(set(call["id"]) & set(".:") for call in of_type(blocks, "tool_use")):
            return "tool_use.id: String should match pattern"
        valid = [
            block["signature"] == self.signature(body, body["messages"][:position])
            for position, message in enumerate(body["messages"])
            for block in of_type(message["content"], "thinking")
        ]
        self.kept = sum(valid)
        if not all(valid) and "block_binding" not in thinking:
            return "Invalid `signature` in `thinking` block: it is bound to another conversation."
        return None

    @staticmethod
    def signature(body, before):
        bound_to = [body.get("system"), body.get("tools"), before]
        return hashlib.sha256(json.dumps(bound_to).encode()).hexdigest()

    def reply(self, body, text, call, number):
        thinking = body.get("thinking", {})
        is_shown = (
            thinking.get("display") == "summarized" or thinking.get("type") == "between_tools"
        )
        thought = {"type": "thinking", "thinking": "Hmm." if is_shown else ""}
        content = [
            thought | {"signature": self.signature(body, body["messages"])},
            {"type": "text", "text": text},
        ]
        if call:
            used = {"type": "tool_use", "id": f"toolu_{number}"}
            content.append(used | {"name": call[0], "input": call[1]})
        return as_json({"type": "message", "content": content, "stop_reason": "end_turn"})


def of_type(items, kind):
    return [item for item in items if item.get("type") == kind]
