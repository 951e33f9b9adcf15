"""Calling a tool's code, whichever way it was written, and making one result of what it gives."""

import inspect
import json
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from buddy.core.messages import ImageBlock, TextBlock
from buddy.host.threads import in_thread
from buddy.tools.base import Invocation, Middleware, ToolBase, ToolChunk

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
    if middleware:
        call_next = partial(invoke, tool, middleware[1:], on_progress)
        return _as_chunk(await call_sync_or_async(middleware[0], call, call_next))
    arguments = dict(call.arguments)
    if parameter := tool.declaration.context_parameter:
        arguments[parameter] = call.context
    outcome = await call_sync_or_async(tool.call, **arguments)
    if inspect.isgenerator(outcome):
        outcome = _step_in_threads(outcome)
    return (
        await _collect(outcome, on_progress) if inspect.isasyncgen(outcome) else _as_chunk(outcome)
    )


async def _step_in_threads(generator: Generator[Any, Any, Any]) -> AsyncGenerator[Any, None]:
    def with_return_value() -> Generator[Any, None, None]:
        if (returned := (yield from generator)) is not None:
            yield returned

    steps, end = with_return_value(), object()
    while (step := await in_thread(next, steps, end)) is not end:
        yield step


async def _collect(steps: AsyncGenerator[Any, Any], on_progress: OnProgress) -> ToolChunk:
    """Running chunks go to the screen alone; all others join to make the result."""
    parts = []
    async with aclosing(steps):
        async for step in steps:
            chunk = _as_chunk(step)
            if chunk.state == "running" or not chunk.is_last:
                on_progress(chunk.text)
            if chunk.state != "running":
                parts.append(chunk)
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
        case [_, *_] if all(isinstance(item, TextBlock | ImageBlock) for item in value):
            return ToolChunk(value)
    return ToolChunk(json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False))
