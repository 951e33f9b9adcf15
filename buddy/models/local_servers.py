"""Asking model servers on the user's machine about themselves, for `setup` and `doctor` only."""

import asyncio
from collections.abc import Iterable
from typing import Any

import httpx2

from buddy.config.endpoint import Endpoint
from buddy.config.presets import Provider, address

PATIENCE_SECONDS = 2


async def running_servers(providers: Iterable[Provider]) -> set[str]:
    """The names of the providers on this machine that answer as a model server does."""
    nearby = [p for p in providers if not p.is_hosted and "//localhost:" in address(p.base_url)]
    answers = await asyncio.gather(*(_get(f"{p.base_url}/models") for p in nearby))
    return {p.name for p, answer in zip(nearby, answers, strict=True) if "data" in answer}


async def ollama_window(endpoint: Endpoint) -> int | None:
    """The window that Ollama gave the model when it loaded it; None from any other server."""
    answer = await _get(endpoint.base_url.removesuffix("/v1") + "/api/ps")
    match answer:
        case {"models": [*loaded]}:
            for model in loaded:
                match model:
                    case {"name": str(name), "context_length": int(window)}:
                        if endpoint.model in ("", name, name.removesuffix(":latest")):
                            return window
    return None


async def _get(url: str) -> dict[str, Any]:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS), httpx2.AsyncClient(trust_env=False) as client:
            answer = (await client.get(url)).json()
    except (httpx2.HTTPError, TimeoutError, ValueError):
        return {}
    return answer if isinstance(answer, dict) else {}
