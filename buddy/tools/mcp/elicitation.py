"""A server's request for input, put to the user as one question for each field."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from mcp import types

from buddy.core.events import Notice
from buddy.core.text import cut_end
from buddy.core.user import AnsweringUser, Question
from buddy.tools.base import call_sync_or_async
from buddy.tools.context import ToolContext

MAX_MESSAGE_CHARS = 2_000
MAX_ATTEMPTS = 3
DECLINE = "Decline"
LEAVE_OUT = "Leave it out"

AskQuestion = Callable[[str, list[str]], Awaitable[str]]


class _GaveUpError(Exception):
    """The user gave no usable answer for a field."""


async def elicit(
    server: str, params: types.ElicitRequestParams, ctx: ToolContext
) -> types.ElicitResult:
    """Ask the user, or decline if there is nobody to ask."""
    user = ctx.user
    text = f"The MCP server {server} asks: {cut_end(params.message, MAX_MESSAGE_CHARS)}"
    if not isinstance(user, AnsweringUser):
        ctx.emit(Notice(f"{text}\nNobody can answer here, so Buddy declined.", "warning"))
        return types.ElicitResult(action="decline")

    async def ask(question: str, options: list[str]) -> str:
        answer = await call_sync_or_async(user.answer, Question(question, tuple(options)))
        return str(answer or "").strip()

    if isinstance(params, types.ElicitRequestURLParams):
        text += f"\nIf you trust it, open this address in your browser: {params.url}"
        agreed = await ask(text, ["I have opened it", DECLINE]) == "I have opened it"
        return types.ElicitResult(action="accept" if agreed else "decline")
    fields = params.requested_schema.get("properties") or {}
    required = params.requested_schema.get("required") or ()
    agree = "Answer" if fields else "Accept"
    if await ask(text, [agree, DECLINE]) != agree:
        return types.ElicitResult(action="decline")
    content = {}
    try:
        for name, field in fields.items():
            label = f"{field.get('title') or name}, for {server}"
            value = await _ask_field(ask, label, field, is_required=name in required)
            if value is not None:
                content[name] = value
    except _GaveUpError:
        return types.ElicitResult(action="cancel")
    return types.ElicitResult(action="accept", content=content)


async def _ask_field(
    ask: AskQuestion, label: str, field: dict[str, Any], *, is_required: bool
) -> Any:
    """A value that fits the field, or None if the user leaves it out."""
    from jsonschema import Draft202012Validator as Validator
    from referencing import Registry

    named = _named_values(field.get("items", field))
    is_list = field.get("type") == "array"
    offered = {name: [value] if is_list else value for name, value in named.items()}
    if (default := field.get("default")) is not None:
        name = next((name for name, value in offered.items() if value == default), None)
        offered = {name or _as_text(default): default} | offered
    if not is_required:
        offered.setdefault(LEAVE_OUT, None)
    question = f"{label}: {field['description']}" if field.get("description") else label
    question += " (for several, type them with commas between)" if is_list else ""
    # With an empty registry, a `$ref` fetches nothing.
    validator = Validator(field, format_checker=Validator.FORMAT_CHECKER, registry=Registry())
    problem = ""
    for _ in range(MAX_ATTEMPTS):
        answer = await ask(problem + question, list(offered))
        if answer in offered:
            return offered[answer]
        if not answer:
            break
        value = _parse(answer, field, named)
        error = next(validator.iter_errors(value), None)
        if error is None:
            return value
        problem = f"{error.message}. "
    raise _GaveUpError


def _named_values(field: dict[str, Any]) -> dict[str, Any]:
    """The values to choose from, by their titles."""
    if field.get("type") == "boolean":
        return {"Yes": True, "No": False}
    values = field.get("enum", ())
    titles = field.get("enumNames") or values
    named = {str(title): value for title, value in zip(titles, values, strict=False)}
    titled = (each for each in field.get("oneOf") or field.get("anyOf") or () if "const" in each)
    return named | {str(each.get("title", each["const"])): each["const"] for each in titled}


def _parse(typed: str, field: dict[str, Any], named: dict[str, Any]) -> Any:
    if field.get("type") == "array":
        return [_parse(part.strip(), field.get("items", {}), named) for part in typed.split(",")]
    for name, value in named.items():
        if name.lower() == typed.lower():
            return value
    if field.get("type") in ("integer", "number", "boolean"):
        with suppress(ValueError):
            return json.loads(typed, parse_constant=str)
    return typed


def _as_text(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
