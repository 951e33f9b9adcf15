"""What a model costs and how large its window is, from the settings or an offline catalogue."""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from buddy.config.settings import Endpoint, Price
from buddy.core.messages import Usage
from buddy.models.cache import Cache, digest
from buddy.models.child import start_child
from buddy.models.network import is_loopback

LOOKUP = Path(__file__).with_name("price_lookup.py")
LOOKUP_SECONDS = 30

# Spares a program that stores nothing a lookup for each agent.
_looked_up: dict[tuple[Cache, str], dict[str, Any]] = {}


class Catalogue:
    """One model's entry. It is looked up beside the first request, and then read from the cache."""

    def __init__(self, endpoint: Endpoint, cache: Cache) -> None:
        self._endpoint = endpoint
        self._cache = cache
        self._name = f"price-{digest(endpoint.base_url, endpoint.model)}"
        self._facts: dict[str, Any] | None = None if _is_worth_looking_up(endpoint) else {}
        self._lookup: asyncio.Task[None] | None = None

    @property
    def window(self) -> int | None:
        return (self._known() or {}).get("window")

    def _known(self) -> dict[str, Any] | None:
        if self._facts is None and self._lookup is None:
            self._facts = _looked_up.get((self._cache, self._name), self._cache.read(self._name))
        return self._facts

    def begin_lookup(self) -> None:
        if self._known() is None and self._lookup is None:
            self._lookup = asyncio.create_task(self._look_up())

    async def price(self, input_tokens: int = 0) -> Price | None:
        """The rates for a request of this size at this time of day."""
        self.begin_lookup()
        if self._lookup:
            await asyncio.shield(self._lookup)
        if self._endpoint.price:
            return self._endpoint.price
        by_hour = (self._facts or {}).get("by_hour")
        tiers = by_hour[datetime.now(UTC).hour] if by_hour else []
        reached = [rates for start, *rates in tiers if not start or input_tokens > start]
        return Price(*reached[-1]) if reached else None

    async def priced(self, usage: Usage) -> Usage:
        price = await self.price(usage.input_tokens)
        return replace(usage, cost_usd=_cost(usage, price) if price else None)

    async def _look_up(self) -> None:
        """Run the lookup. If it fails the price is unknown, and the next run tries again."""
        scheme, _, rest = self._endpoint.base_url.partition("?")[0].partition("://")
        url = f"{scheme}://{rest.rpartition('@')[2]}"  # arguments are public, so no password
        with suppress(OSError, ValueError):
            child = await start_child(
                *(LOOKUP, self._endpoint.model, url),
                key=self._endpoint.api_key,
                stdin=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.DEVNULL,
            )
            try:
                output, _ = await asyncio.wait_for(child.communicate(), LOOKUP_SECONDS)
            finally:
                if child.returncode is None:
                    child.kill()
                    await child.communicate()
            self._facts = _looked_up[self._cache, self._name] = facts = json.loads(output)
            self._cache.write(self._name, facts)

    async def aclose(self) -> None:
        if self._lookup and self._lookup.cancel():
            await asyncio.wait([self._lookup])
            self._lookup = None


def _is_worth_looking_up(endpoint: Endpoint) -> bool:
    if not endpoint.model or (endpoint.price and endpoint.context_window):
        return False
    # Weights that the user serves have neither the price nor the window of a hosted copy,
    # and a plain word such as "default" on this machine is a server's own alias.
    is_alias = endpoint.model.isalpha() and is_loopback(endpoint.base_url)
    return not (endpoint.local_model or endpoint.quirks.window_page or is_alias)


def _cost(usage: Usage, price: Price) -> float:
    fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
    parts = (
        (fresh, price.input),
        (usage.cached_tokens, price.cached),
        (usage.cache_write_tokens, price.cache_write),
        (usage.output_tokens, price.output),
    )
    return sum(tokens * (price.input if rate is None else rate) for tokens, rate in parts) / 1e6
