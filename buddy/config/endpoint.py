"""Where a model is reached, and how that provider differs from the others."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from buddy.core.errors import UsageError

Api = Literal["chat", "responses", "anthropic"]
ANY_SIGNATURE = "skip_thought_signature_validator"  # what Gemini takes in place of its own


@dataclass(frozen=True)
class Quirks:
    """Differences on the wire that no general rule covers."""

    # Sent as `reasoning_content` on assistant messages that have none.
    blank_reasoning: str | None = None
    # Sent as the thought signature of calls that another provider made.
    foreign_signature: str | None = None
    output_limit_field: str = "max_tokens"
    # Extra body fields by a glob on the model's name.
    body_by_model: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # The page on which the server states the window in use, and what to do if that is small.
    window_page: str | None = None
    small_window_advice: str | None = None
    # Said once to a user who picks one of these APIs.
    warning_by_api: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Price:
    """US dollars per million tokens."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    model: str  # "" leaves the choice to a server that has only one
    api_key: str | None = field(default=None, repr=False)
    provider: str | None = None  # the preset's name
    api: Api = "chat"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: Mapping[str, Any] = field(default_factory=dict)
    quirks: Quirks = field(default_factory=Quirks)
    effort: str | None = None
    stream: bool = True
    timeout: float | None = None  # seconds of silence
    max_output_tokens: int | None = None
    context_window: int | None = None
    price: Price | None = None
    local_model: str | None = None  # set for the embedded model, whose URL comes when it starts
    sources: Mapping[str, str] = field(default_factory=dict)  # where each field came from
    # The `context_window` and `price` that the user stated, by model.
    stated: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def with_model(self, name: str) -> "Endpoint":
        """The last model's window and price do not carry over."""
        if self.local_model:
            raise UsageError("The embedded model runs one file. Name another with --local-model.")
        facts: dict[str, Any] = {"context_window": None, "price": None, **self.stated.get(name, {})}
        return replace(self, model=name, **facts)
