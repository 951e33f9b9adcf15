"""Sending a request through a provider's own client."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any, NamedTuple

import httpx2
from pydantic_core import to_json


class ClientOptions(NamedTuple):
    """The arguments that both SDKs' clients take."""

    base_url: str
    default_query: dict[str, str]
    http_client: httpx2.AsyncClient
    timeout: httpx2.Timeout
    api_key: str = "unused"  # or a client would look for the user's credentials itself
    max_retries: int = 0


class Sdk:
    """A client that sends the body and the headers just as they are given."""

    def __init__(self, client: Any, path: str, error: type[Exception], omit: object) -> None:
        """`error` is the base of the SDK's exceptions, and `omit` its mark for "no such header"."""
        self._client, self._path, self.error = client, path, error
        # An SDK adds headers from its own variables, which are not meant for every endpoint.
        unwanted = [*map(str.lower, client.default_headers), "authorization"]
        self._unwanted = dict.fromkeys(unwanted, omit)

    def headers_for(self, body: dict[str, Any], given: Mapping[str, str]) -> Mapping[str, str]:
        """Add what the API requires to the given headers, whose names are in lower case."""
        return given

    @asynccontextmanager
    async def post(
        self, body: dict[str, Any], headers: Mapping[str, str]
    ) -> AsyncIterator[httpx2.Response]:
        # A typed method would load all of its API's types, and `body=` walk over every message.
        response = await self._client.post(
            self._path,
            content=to_json(body),
            options={"headers": {**self._unwanted, **headers}},
            cast_to=httpx2.Response,
            stream=True,
        )
        async with aclosing(response):
            yield response
