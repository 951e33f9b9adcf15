"""The `openai` client, which carries both Chat Completions and Responses."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager

import httpx2
import openai
from pydantic_core import to_json

from buddy.core.messages import Usage
from buddy.models.apis.base import ClientOptions, Json, stated_cost


class OpenAiSdk:
    error: type[Exception] = openai.OpenAIError
    headers: Mapping[str, str] = {}

    def __init__(self, path: str, options: ClientOptions) -> None:
        client = openai.AsyncOpenAI(
            api_key="unused",
            base_url=options.url,
            default_query=options.query,
            max_retries=0,
            timeout=options.http.timeout,
            http_client=options.http,
        )
        # The SDK adds headers from OPENAI_* variables, which are not meant for every endpoint.
        unwanted = [*map(str.lower, client.default_headers), "authorization"]
        self._unwanted = dict.fromkeys(unwanted, openai.omit)
        self._client, self._path = client, path

    @asynccontextmanager
    async def post(self, body: Json, headers: Mapping[str, str]) -> AsyncIterator[httpx2.Response]:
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


def parse_usage(usage: Json) -> Usage:
    """Read the usage of either API. Each imitator has its own name for cached tokens."""
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    cached = (
        details.get("cached_tokens")
        or usage.get("prompt_cache_hit_tokens")
        or usage.get("cached_tokens")
    )
    sent = int(usage.get("prompt_tokens") or usage.get("input_tokens") or 0)
    written = int(usage.get("completion_tokens") or usage.get("output_tokens") or 0)
    return Usage(
        sent,
        max(written, int(usage.get("total_tokens") or 0) - sent),  # Gemini's thinking is only there
        int(cached or 0),
        int(details.get("cache_write_tokens") or 0),
        stated_cost(usage),
    )
