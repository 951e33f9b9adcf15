"""Prints what `genai-prices` knows of a model, as JSON. Usage: price_lookup.py MODEL URL

It runs as a program of its own because the catalogue would add much to Buddy's memory.
"""

import json
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")


def find(model: str, url: str) -> ModelInfo | None:
    """Find the model at that URL's provider; else at its maker, whose prices gateways pass on."""
    for name, place in ((model, url), (model, None), (model.rpartition("/")[2], None)):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(name, None, None, place)[1]
    return None


def tiers(price: ModelPrice) -> list[list[Any]]:
    """Rows of: the input size above which the row applies, then the four rates."""
    rates = [getattr(price, name, None) for name in RATES]
    if None in rates[:2]:
        return []
    starts = {tier.start for r in rates if isinstance(r, TieredPrices) for tier in r.tiers}
    return [[start, *(rate_from(start, rate) for rate in rates)] for start in sorted({0, *starts})]


def rate_from(start: int, rate: Any) -> float | None:
    if isinstance(rate, TieredPrices):
        rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1]
    return None if rate is None else float(rate)


def facts(model: str, url: str) -> dict[str, Any]:
    if (info := find(model, url)) is None:
        return {}
    hours = (datetime.now(UTC).replace(hour=hour, minute=30) for hour in range(24))
    return {"window": info.context_window, "by_hour": [tiers(info.get_prices(h)) for h in hours]}


if __name__ == "__main__":
    print(json.dumps(facts(*sys.argv[1:])))
