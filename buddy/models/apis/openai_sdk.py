"""What Chat Completions and Responses share: the `openai` client, and the shape of usage."""

import openai

from buddy.core.messages import Usage
from buddy.models.apis.base import Json, stated_cost
from buddy.models.apis.sdk import ClientOptions, Sdk


def openai_sdk(path: str, options: ClientOptions) -> Sdk:
    return Sdk(openai.AsyncOpenAI(**options._asdict()), path, openai.OpenAIError, openai.omit)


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
