"""What the three APIs share: the interface that each module implements, and building a body."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from buddy.config.settings import ANY_SIGNATURE, Endpoint
from buddy.core.text import sendable
from buddy.models.encoding import EncodingStyle, MessageEncoder, Turn, simplify_tool
from buddy.models.model import ModelRequest
from buddy.models.negotiation import Negotiation
from buddy.models.stream import Assembler

if TYPE_CHECKING:
    import httpx2


Json = dict[str, Any]

# How endpoints word their objections to the shape of a request.
NEEDS_REASONING = (
    r"reasoning_content.{0,80}(is missing|passed back)|missing.{0,20}reasoning_content"
)
NEEDS_SIGNATURE = r"missing a.{0,2}thought.?signature"
REFUSES_REPLAY = (
    r"reasoning_(content|details)|extra_content|messages\W.{0,60}\breasoning\b"
    r"|signature|encrypted.content.{0,80}(verif|decrypt)|item.{0,80}(rs_|reasoning)"
)
REFUSES_IMAGES = r"image|vision\b|multi.?modal"
NEEDS_ALTERNATION = r"must alternate|successive user|role .user. after role"
REFUSES_SCHEMA = r"schema|additionalProperties|function(\.|_declarations.{0,9})parameters"


class ClientOptions(NamedTuple):
    url: str
    query: dict[str, str]
    headers: dict[str, str]  # with names in lower case
    http: "httpx2.AsyncClient"


class Sdk(Protocol):
    """A provider's own client, which takes the body and the headers just as they are given."""

    error: type[Exception]
    headers: Mapping[str, str]  # what the API requires

    def post(self, body: Json) -> AbstractAsyncContextManager[Any]: ...


class Adapter(Protocol):
    """What sets one API apart. The modules `chat`, `responses` and `anthropic` each fit this."""

    def open_sdk(self, options: ClientOptions) -> Sdk: ...

    def parameters(self, endpoint: Endpoint, limit: int | None, negotiation: Negotiation) -> Json:
        """The optional fields of a request."""

    def encode(self, turn: Turn, style: EncodingStyle) -> list[Json]: ...

    def prompt(self, system: str, tools: Sequence[Json], history: list[Json], body: Json) -> Json:
        """The fields that follow `body`, with the history last."""

    def read(self, event: Json, reply: Assembler) -> None:
        """Take in one event of a stream, or a whole response."""


class RequestBuilder:
    """Builds request bodies. Each one's history extends the last one's, so that caches hit."""

    def __init__(self, endpoint: Endpoint, adapter: Adapter, origin: str) -> None:
        self._endpoint = endpoint
        self._adapter = adapter
        self._origin = origin
        self._encoder = MessageEncoder(adapter.encode)
        self._tools_given: tuple[Sequence[Mapping[str, Any]], bool] = ([], False)
        self._tools: list[Json] = []

    def build(self, request: ModelRequest, limit: int | None, negotiation: Negotiation) -> Json:
        endpoint = self._endpoint
        history = self._encoder.encoded(request.messages, self._style(negotiation))
        tools = self._simplified_tools(request.tools, negotiation)
        body: Json = {"model": endpoint.model} if endpoint.model else {}
        body["stream"] = endpoint.stream
        body |= self._adapter.parameters(endpoint, limit, negotiation)
        for pattern, fields in endpoint.quirks.body_by_model.items():
            if fnmatchcase(endpoint.model.lower(), pattern.lower()):
                for name, value in fields.items():
                    body |= negotiation.fields({name: value}, {})
        for name, value in endpoint.body.items():
            body |= negotiation.fields({name: value}, {}, warn=True)
        return body | self._adapter.prompt(sendable(request.system), tools, history, body)

    def _style(self, negotiation: Negotiation) -> EncodingStyle:
        """Choose how to encode. An error that fits several complaints is taken for the first."""
        either, quirks = negotiation.either, self._endpoint.quirks
        no_images = "The model refused an image, so it gets a note in place of each one."
        return EncodingStyle(
            blank_reasoning=either(quirks.blank_reasoning, " ", complaint=NEEDS_REASONING),
            foreign_signature=either(
                quirks.foreign_signature, ANY_SIGNATURE, complaint=NEEDS_SIGNATURE
            ),
            origin=either(self._origin, None, complaint=REFUSES_REPLAY),
            alternates=either(False, True, complaint=NEEDS_ALTERNATION),
            takes_images=either(True, False, complaint=REFUSES_IMAGES, warning=no_images),
        )

    def _simplified_tools(
        self, tools: Sequence[Mapping[str, Any]], negotiation: Negotiation
    ) -> list[Json]:
        strict = negotiation.either(False, True, complaint=REFUSES_SCHEMA)
        if (given := (list(tools), strict)) != self._tools_given:
            self._tools_given = given
            self._tools = [simplify_tool(tool, strict=strict) for tool in tools]
        return self._tools
