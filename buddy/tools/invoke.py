"""Calling a tool's code, whichever way it was written, and making one result of what it gives."""

import inspect
import json
from collections.abc import Callable, Sequence
from contextlib import aclosing
from copy import deepcopy
from dataclasses import replace
from typing import Any

from pydantic_core import to_jsonable_python

from buddy.core.errors import ToolError
from buddy.core.messages import ImageBlock, TextBlock
from buddy.host.threads import drain_in_thread, in_thread
from buddy.tools.base import Invocation, Middleware, ToolBase, ToolChunk, are_blocks

OnProgress = Callable[[str], None]


async def call_sync_or_async(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        outcome = function(*args, **kwargs)
    else:
        outcome = await in_thread(function, *args, **kwargs)
    return await outcome if inspect.isawaitable(outcome) else outcome


async def invoke(
    tool: ToolBase, middleware: Sequence[Middleware], on_progress: OnProgress, call: Invocation
) -> ToolChunk:
    """The first middleware is the outermost."""
    if not middleware:
        return await _call(tool, call, on_progress)

    def copy() -> Invocation:
        return replace(call, arguments=deepcopy(call.arguments))

    async def call_next(passed_on: Invocation = call) -> ToolChunk:
        if passed_on.arguments != call.arguments:
            raise ToolError("Not run: middleware changed the arguments that had been permitted.")
        return await invoke(tool, middleware[1:], on_progress, copy())

    return _as_chunk(await call_sync_or_async(middleware[0], copy(), call_next))


async def _call(tool: ToolBase, call: Invocation, on_progress: OnProgress) -> ToolChunk:
    arguments = dict(call.arguments)
    if parameter := tool.declaration.context_parameter:
        arguments[parameter] = call.context
    outcome = await call_sync_or_async(tool.call, **arguments)
    parts: list[ToolChunk] = []

    def take(step: Any) -> None:
        """Running chunks go to the screen alone; all others join to make the result."""
        chunk = _as_chunk(step)
        if chunk.state == "running" or not chunk.is_last:
            on_progress(chunk.text)
        if chunk.state != "running":
            parts.append(chunk)

    if inspect.isasyncgen(outcome):
        async with aclosing(outcome):
            async for step in outcome:
                take(step)
    elif inspect.isgenerator(outcome):
        if (returned := await drain_in_thread(outcome, take)) is not None:
            take(returned)
    else:
        return _as_chunk(outcome)
    return ToolChunk(
        [block for part in parts for block in part.blocks],
        "error" if any(part.state == "error" for part in parts) else "success",
        display=parts[-1].display if parts else None,
    )


def _as_chunk(value: Any) -> ToolChunk:
    match value:
        case ToolChunk():
            return value
        case str():
            return ToolChunk(value)
        case TextBlock() | ImageBlock():
            return ToolChunk([value])
        case [_, *_] if are_blocks(value):
            return ToolChunk(value)
    return ToolChunk(json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False))
