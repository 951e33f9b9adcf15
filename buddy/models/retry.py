"""Trying again, in sight of the user."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from buddy.core.errors import ModelError
from buddy.core.events import Emit, Retrying
from buddy.core.text import mask
from buddy.models.faults import WireError

T = TypeVar("T")

FIRST_DELAY = 0.5
LONGEST_DELAY = 120


async def with_retries(
    attempt: Callable[[], Awaitable[T]], emit: Emit, secrets: list[str], most: float = math.inf
) -> T:
    """Endpoints quote the key in their errors, so `secrets` are masked in all that comes out."""
    number = 0
    while True:
        number += 1
        try:
            return await attempt()
        except WireError as error:
            backoff = FIRST_DELAY * 2 ** (number - 1) * random.uniform(0.8, 1.2)
            delay = backoff if error.retry_after is None else error.retry_after
            if number > min(most, error.max_retries) or delay > LONGEST_DELAY:
                raise _final(error, secrets) from None
            summary = mask(error.summary, secrets)
            emit(Retrying(number, error.max_retries, delay, summary, error.status))
        await asyncio.sleep(delay)


def _final(error: WireError, secrets: list[str]) -> ModelError:
    message = mask(str(error), secrets)
    if error.fault == "retry" and (error.retry_after or 0) > LONGEST_DELAY:
        message += f" It asks for a wait of {error.retry_after:,.0f} seconds."
    return ModelError(message, error.fault, status=error.status, retry_after=error.retry_after)
