"""A model behind an HTTP endpoint, in any of the three APIs."""

import asyncio
import importlib
import json
import logging
import re
import time
from contextlib import AsyncExitStack, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from buddy.config.settings import Endpoint
from buddy.core.errors import UsageError
from buddy.core.events import Emit, ModelReplied, Notice, ignore
from buddy.core.messages import AssistantMessage, Usage, text_of
from buddy.core.text import mask
from buddy.models.apis.base import Adapter, Json, RequestBuilder
from buddy.models.cache import Cache, digest
from buddy.models.discovery import model_names, stated_window
from buddy.models.encoding import wire_name
from buddy.models.faults import EndpointError, with_retries
from buddy.models.model import ModelClient, ModelRequest
from buddy.models.negotiation import Negotiation
from buddy.models.prices import Catalogue
from buddy.models.stream import Assembler

if TYPE_CHECKING:
    from buddy.models.transport import Transport


CHARS_PER_TOKEN = 4
TIGHT_WINDOW = 32_000
LEAST_OUTPUT_LIMIT = 1024
COUNTS_OUTPUT = re.compile(r"requested|max_\w*tokens|completion")

log = logging.getLogger(__name__)


def connect(endpoint: Endpoint, home: Path | None, *, persist: bool = True) -> ModelClient:
    """Return an endpoint's model, with nothing loaded or contacted yet.

    Without `persist`, the cache in `home` is only read.
    """
    if endpoint.api == "anthropic" and find_spec("anthropic") is None:
        raise UsageError(
            "The Anthropic API needs Buddy's `anthropic` extra. Install Buddy again with it "
            "(from a checkout: pip install '.[anthropic]'), or pass --api chat."
        )
    sent = {"The API key": endpoint.api_key or ""}
    sent |= {f"The header {name!r}": name + value for name, value in endpoint.headers.items()}
    for what, text in sent.items():
        if not (text.isascii() and text.strip().isprintable()):
            raise UsageError(f"{what} holds a character that HTTP cannot carry. Copy it again.")
    return RemoteModel(endpoint, Cache(home, is_read_only=not persist))


class _Connection(NamedTuple):
    transport: "Transport"
    builder: RequestBuilder


class RemoteModel:
    def __init__(self, endpoint: Endpoint, cache: Cache) -> None:
        self._endpoint = endpoint
        self._cache = cache
        self._origin = digest(
            endpoint.api, endpoint.local_model or endpoint.base_url, endpoint.model
        )
        self._catalogue = Catalogue(endpoint, cache)
        self._refusals_name = f"refused-{self._origin}"
        self._refusals: dict[str, int] = {}
        self._stated_window: int | None = None
        self._warned: set[str] = set()
        self._starting = asyncio.Lock()
        self._is_started = False
        self._connection: _Connection | None = None
        self._resources = AsyncExitStack()

    @property
    def name(self) -> str:
        return self._endpoint.model or self._endpoint.local_model or "default"

    @property
    def context_window(self) -> int | None:
        sizes = filter(None, (self._endpoint.context_window, self._stated_window))
        return min(sizes, default=None) or self._catalogue.window

    @property
    def _secrets(self) -> list[str]:
        return [self._endpoint.api_key or "", *self._endpoint.headers.values()]

    async def start(self, emit: Emit) -> None:
        async with self._starting:
            if self._is_started:
                return
            if self._endpoint.local_model:
                from buddy.models.local.server import serve

                serving = serve(self._endpoint, self._cache.home, emit)
                self._endpoint = await self._resources.enter_async_context(serving)
            self._refusals = self._cache.read(self._refusals_name) or {}
            self._is_started = True
            self._warn(self._endpoint.quirks.warning_by_api.get(self._endpoint.api), emit)
            await self._ask_for_window(emit)

    async def warm_up(self) -> None:
        await asyncio.to_thread(self._adapter)

    async def complete(self, request: ModelRequest, emit: Emit) -> ModelReplied:
        await self.start(emit)
        negotiation = Negotiation(self._refusals, self._remember)
        names = {wire_name(t["function"]["name"]): t["function"]["name"] for t in request.tools}

        async def attempt() -> ModelReplied:
            started, reply = time.monotonic(), Assembler(emit)
            try:
                await self._send(request, reply, negotiation, emit)
                message = reply.message(names, self._origin)
            except EndpointError as error:
                if reply.usage or reply.finish or reply.text or reply.reasoning or reply.calls:
                    error.usage = await self._billed(request, reply)
                raise
            usage = await self._billed(request, reply)
            log.debug("%s: replied in %.2f s, %s", self.name, time.monotonic() - started, usage)
            return ModelReplied(message, usage)

        replied = await with_retries(attempt, emit, self._secrets)
        await self._ask_for_window(emit)  # Ollama tells only once the model is loaded
        return replied

    async def _billed(self, request: ModelRequest, reply: Assembler) -> Usage:
        stated = reply.usage or Usage()
        usage = stated if stated.input_tokens else _estimate_usage(request, reply)
        return await self._catalogue.priced(usage)

    async def _send(
        self, request: ModelRequest, reply: Assembler, negotiation: Negotiation, emit: Emit
    ) -> None:
        """Send a request, and again at once while an error points at a part that can go."""
        transport, builder = await self._open()
        self._catalogue.begin_lookup()
        limit = wanted_limit = self._endpoint.max_output_tokens
        while True:
            build = partial(builder.build, request, limit, negotiation)
            body, started = build(), time.monotonic()
            try:
                await transport.send(body, reply)
            except EndpointError as error:
                said = mask(f"{error.summary} {error.body}", self._secrets)
                log.debug("%s: failed in %.2f s: %s", self.name, time.monotonic() - started, said)
                self._stated_window = error.window or self._stated_window
                if reply.text or reply.reasoning or reply.calls:
                    raise
                # llama.cpp answers 500 to what its chat template or its model cannot take.
                is_objection = error.fault == "other" or error.status == 500
                if limit == wanted_limit and (less := _lower_output_limit(error, body)):
                    limit = less
                elif not (is_objection and negotiation.downgrade(error.detail, build)):
                    raise
            else:
                for warning in negotiation.commit():
                    self._warn(warning, emit)
                return

    def _remember(self, refusals: dict[str, int]) -> None:
        known = self._cache.read(self._refusals_name) or {}  # another run may have added to it
        self._cache.write(self._refusals_name, known | refusals)

    async def _open(self) -> _Connection:
        if self._connection is None:
            connection = await asyncio.to_thread(
                self._new_connection
            )  # slow enough to freeze the screen
            self._resources.push_async_callback(connection.transport.aclose)
            self._connection = self._connection or connection
        return self._connection

    def _adapter(self) -> Adapter:
        return cast(Adapter, importlib.import_module(f"buddy.models.apis.{self._endpoint.api}"))

    def _new_connection(self) -> _Connection:
        from buddy.models.transport import Transport

        adapter = self._adapter()
        builder = RequestBuilder(self._endpoint, adapter, self._origin)
        return _Connection(Transport(self._endpoint, adapter), builder)

    async def _ask_for_window(self, emit: Emit) -> None:
        quirks = self._endpoint.quirks
        if not quirks.window_page or self._stated_window:
            return
        with suppress(EndpointError):
            page = await (await self._open()).transport.get(quirks.window_page, seconds=2)
            self._stated_window = window = stated_window(self._endpoint.model, page)
            if window and window < TIGHT_WINDOW and quirks.small_window_advice:
                self._warn(f"The window is {window:,} tokens. {quirks.small_window_advice}", emit)

    def _warn(self, text: str | None, emit: Emit) -> None:
        if text and text not in self._warned:
            self._warned.add(text)
            emit(Notice(text, "warning"))

    async def has_price(self) -> bool:
        return bool(self._endpoint.price or await self._catalogue.price())

    async def list_models(self) -> list[str]:
        if self._endpoint.local_model:
            return [self.name]
        path = "/v1/models" if self._endpoint.api == "anthropic" else "models"

        async def attempt() -> list[str]:
            return model_names(await (await self._open()).transport.get(path, seconds=15))

        return await with_retries(attempt, ignore, self._secrets, most=1)

    async def aclose(self) -> None:
        self._connection, self._is_started = None, False
        async with self._resources:
            await self._catalogue.aclose()


def _lower_output_limit(error: EndpointError, body: Json) -> int | None:
    """A lower output limit, if the provider counts it against the window."""
    if error.fault != "overflow" or not COUNTS_OUTPUT.search(error.detail):
        return None
    limit = next((value for name, value in body.items() if re.fullmatch(r"max_\w*tokens", name)), 0)
    return limit // 4 if limit // 4 >= LEAST_OUTPUT_LIMIT else None


def _estimate_usage(request: ModelRequest, reply: Assembler) -> Usage:
    sent = len(request.system) + len(json.dumps(list(request.tools)))
    for message in request.messages:
        if isinstance(message, AssistantMessage):
            sent += len(message.text) + sum(len(call.arguments) for call in message.calls)
        else:
            sent += len(text_of(message.content))
    received = sum(map(len, reply.text + reply.reasoning)) + sum(c.size for c in reply.calls)
    return Usage(sent // CHARS_PER_TOKEN + 1, received // CHARS_PER_TOKEN + 1)
