"""Finding the model servers that run on this machine. Only `buddy setup` looks."""

import asyncio
from collections.abc import Iterable

import httpx2

from buddy.config.presets import Provider
from buddy.models.address import is_loopback

PATIENCE_SECONDS = 3


async def running_servers(providers: Iterable[Provider]) -> set[str]:
    nearby = [each for each in providers if not each.is_hosted and is_loopback(each.base_url)]
    async with httpx2.AsyncClient(trust_env=False, timeout=None) as client:
        answers = await asyncio.gather(*(_lists_models(client, each.base_url) for each in nearby))
    return {each.name for each, is_up in zip(nearby, answers, strict=True) if is_up}


async def _lists_models(client: httpx2.AsyncClient, url: str) -> bool:
    """Port 8000 or 8080 is as likely to be somebody's web application."""
    try:
        page = (await asyncio.wait_for(client.get(f"{url}/models"), PATIENCE_SECONDS)).json()
    except (httpx2.HTTPError, TimeoutError, ValueError):
        return False
    return isinstance(page, dict) and "data" in page
