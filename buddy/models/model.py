"""All that the loop knows of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from buddy.core.events import Emit, ModelReplied
from buddy.core.messages import Message


@dataclass(frozen=True)
class ModelRequest:
    system: str
    messages: Sequence[Message]
    tools: Sequence[Mapping[str, Any]] = ()  # in the shape of Chat Completions


class Model(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def context_window(self) -> int | None:
        """What is known so far; it may be learnt later."""

    async def start(self, emit: Emit) -> None:
        """Do what has to precede the first request, such as loading the embedded model."""

    async def warm_up(self) -> None:
        """Load code that the first request would otherwise wait for. It contacts nothing."""

    async def complete(self, request: ModelRequest, emit: Emit) -> ModelReplied:
        """Return one whole reply, emitting deltas and retries on the way, or raise `ModelError`."""

    async def has_price(self) -> bool: ...

    async def list_models(self) -> list[str]: ...

    async def aclose(self) -> None: ...
