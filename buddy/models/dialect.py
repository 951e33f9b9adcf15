"""What sets one API apart from the others. `chat`, `responses` and `anthropic` each fit this."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from buddy.config.settings import Endpoint
from buddy.models.assembler import Assembler
from buddy.models.fallbacks import Fallbacks
from buddy.models.history import Style, Turn

if TYPE_CHECKING:
    import httpx2

Json = dict[str, Any]


class Route(NamedTuple):
    url: str
    query: dict[str, str]
    headers: dict[str, str]  # with names in lower case
    http: "httpx2.AsyncClient"


class Sdk(Protocol):
    """A provider's own client, which takes the body and the headers just as they are given."""

    error: type[Exception]
    headers: Mapping[str, str]  # what the API requires

    def post(self, body: Json) -> AbstractAsyncContextManager[Any]: ...


class Dialect(Protocol):
    def open_sdk(self, route: Route) -> Sdk: ...

    def parameters(self, endpoint: Endpoint, limit: int | None, fallbacks: Fallbacks) -> Json:
        """The optional fields of a request."""

    def encode(self, turn: Turn, style: Style) -> list[Json]: ...

    def prompt(self, system: str, tools: Sequence[Json], history: list[Json], body: Json) -> Json:
        """The fields that follow `body`, with the history last."""

    def read(self, event: Json, reply: Assembler) -> None:
        """Take in one event of a stream, or a whole response."""
