"""From an endpoint's settings to a model."""

from importlib.util import find_spec
from pathlib import Path

from buddy.config.settings import Endpoint
from buddy.core.errors import UsageError
from buddy.models.cache import Cache
from buddy.models.model import Model
from buddy.models.remote import RemoteModel


def connect(endpoint: Endpoint, home: Path | None, *, persist: bool = True) -> Model:
    """Nothing is loaded or contacted yet. Without `persist`, the cache in `home` is only read."""
    if endpoint.api == "anthropic" and find_spec("anthropic") is None:
        raise UsageError(
            "The Anthropic API needs Buddy's `anthropic` extra. Install Buddy again with it "
            "(from a checkout: pip install '.[anthropic]'), or pass --api chat."
        )
    sent = {"The API key": endpoint.api_key or ""}
    sent |= {f"The header {name!r}": name + value for name, value in endpoint.headers.items()}
    for what, text in sent.items():
        if not (text.isascii() and text.strip().isprintable()):
            raise UsageError(f"{what} holds a character that HTTP cannot carry. Copy it again.")
    return RemoteModel(endpoint, Cache(home, is_read_only=not persist))
