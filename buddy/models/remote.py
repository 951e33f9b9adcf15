"""A model behind an HTTP endpoint, in any of the three APIs."""

import asyncio
import importlib
import json
import re
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

from buddy.config.settings import Endpoint
from buddy.core.events import Emit, ModelReplied, Notice, ignore
from buddy.core.messages import AssistantMessage, Usage, text_of
from buddy.models import served
from buddy.models.assembler import Assembler
from buddy.models.body import BodyBuilder
from buddy.models.cache import Cache, digest
from buddy.models.dialect import Dialect, Json
from buddy.models.fallbacks import Fallbacks
from buddy.models.faults import WireError
from buddy.models.model import ModelRequest
from buddy.models.prices import Catalogue
from buddy.models.retry import with_retries
from buddy.models.schemas import wire_name

if TYPE_CHECKING:
    from buddy.models.transport import Transport

CHARS_PER_TOKEN = 4
TIGHT_WINDOW = 32_000
LEAST_OUTPUT_LIMIT = 1024
COUNTS_OUTPUT = re.compile(r"requested|max_\w*tokens|completion")


class _Link(NamedTuple):
    transport: "Transport"
    bodies: BodyBuilder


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
        self._link: _Link | None = None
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
                from buddy.models.local import serve

                serving = serve(self._endpoint, self._cache.home, emit)
                self._endpoint = await self._resources.enter_async_context(serving)
            self._refusals = self._cache.read(self._refusals_name) or {}
            self._is_started = True
            self._warn(self._endpoint.quirks.warning_by_api.get(self._endpoint.api), emit)
            await self._ask_for_window(emit)

    async def warm_up(self) -> None:
        await asyncio.to_thread(self._dialect)

    async def complete(self, request: ModelRequest, emit: Emit) -> ModelReplied:
        await self.start(emit)
        fallbacks = Fallbacks(self._refusals, self._remember)
        names = {wire_name(t["function"]["name"]): t["function"]["name"] for t in request.tools}
        billed: list[Usage] = []  # an attempt that comes to nothing is paid for too

        async def attempt() -> AssistantMessage:
            reply = await self._send(request, fallbacks, emit)
            stated = reply.usage or Usage()
            billed.append(stated if stated.input_tokens else _estimated(request, reply))
            return reply.message(names, self._origin)

        message = await with_retries(attempt, emit, self._secrets)
        await self._ask_for_window(emit)  # Ollama tells only once the model is loaded
        total = sum([await self._catalogue.priced(usage) for usage in billed], Usage())
        return ModelReplied(message, replace(billed[-1], cost_usd=total.cost_usd))

    async def _send(self, request: ModelRequest, fallbacks: Fallbacks, emit: Emit) -> Assembler:
        """Sends again at once, for as long as an error points at something that can give way."""
        transport, bodies = await self._open()
        self._catalogue.begin_lookup()
        limit = wanted_limit = self._endpoint.max_output_tokens
        while True:
            build = partial(bodies.build, request, limit, fallbacks)
            body, reply = build(), Assembler(emit)
            try:
                await transport.send(body, reply)
            except WireError as error:
                self._stated_window = error.window or self._stated_window
                if reply.text or reply.reasoning or reply.calls:
                    raise
                # llama.cpp answers 500 to what its chat template or its model cannot take.
                is_objection = error.fault == "other" or error.status == 500
                if limit == wanted_limit and (less := _less_output(error, body)):
                    limit = less
                elif not (is_objection and fallbacks.give_way(error.said, build)):
                    raise
            else:
                for warning in fallbacks.keep():
                    self._warn(warning, emit)
                return reply

    def _remember(self, refusals: dict[str, int]) -> None:
        known = self._cache.read(self._refusals_name) or {}  # another run may have added to it
        self._cache.write(self._refusals_name, known | refusals)

    async def _open(self) -> _Link:
        if self._link is None:
            link = await asyncio.to_thread(self._new_link)  # slow enough to freeze the screen
            self._resources.push_async_callback(link.transport.aclose)
            self._link = self._link or link
        return self._link

    def _dialect(self) -> Dialect:
        return cast(Dialect, importlib.import_module(f"buddy.models.{self._endpoint.api}"))

    def _new_link(self) -> _Link:
        from buddy.models.transport import Transport

        dialect = self._dialect()
        bodies = BodyBuilder(self._endpoint, dialect, self._origin)
        return _Link(Transport(self._endpoint, dialect), bodies)

    async def _ask_for_window(self, emit: Emit) -> None:
        quirks = self._endpoint.quirks
        if not quirks.window_page or self._stated_window:
            return
        with suppress(WireError):
            page = await (await self._open()).transport.get(quirks.window_page, seconds=2)
            self._stated_window = window = served.window_of(self._endpoint.model, page)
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
            return served.model_names(await (await self._open()).transport.get(path, seconds=15))

        return await with_retries(attempt, ignore, self._secrets, most=1)

    async def aclose(self) -> None:
        self._link, self._is_started = None, False
        async with self._resources:
            await self._catalogue.aclose()


def _less_output(error: WireError, body: Json) -> int | None:
    """Some providers count the output limit against the window, so a lower one may fit."""
    if error.fault != "overflow" or not COUNTS_OUTPUT.search(error.said):
        return None
    limit = next((value for name, value in body.items() if re.fullmatch(r"max_\w*tokens", name)), 0)
    return limit // 4 if limit // 4 >= LEAST_OUTPUT_LIMIT else None


def _estimated(request: ModelRequest, reply: Assembler) -> Usage:
    sent = len(request.system) + len(json.dumps(list(request.tools)))
    for message in request.messages:
        if isinstance(message, AssistantMessage):
            sent += len(message.text) + sum(len(call.arguments) for call in message.calls)
        else:
            sent += len(text_of(message.content))
    received = sum(map(len, reply.text + reply.reasoning)) + sum(c.size for c in reply.calls)
    return Usage(sent // CHARS_PER_TOKEN + 1, received // CHARS_PER_TOKEN + 1)
