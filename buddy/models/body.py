"""Building the body of a request. Its history extends the last one's, so that caches hit."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from buddy.config.settings import ANY_SIGNATURE, Endpoint
from buddy.core.text import sendable
from buddy.models.dialect import Dialect, Json
from buddy.models.fallbacks import Fallbacks
from buddy.models.history import History, Style
from buddy.models.model import ModelRequest
from buddy.models.schemas import plain_tool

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


class BodyBuilder:
    def __init__(self, endpoint: Endpoint, dialect: Dialect, origin: str) -> None:
        self._endpoint = endpoint
        self._dialect = dialect
        self._origin = origin
        self._history = History(dialect.encode)
        self._tools_given: tuple[Sequence[Mapping[str, Any]], bool] = ([], False)
        self._tools: list[Json] = []

    def build(self, request: ModelRequest, limit: int | None, fallbacks: Fallbacks) -> Json:
        endpoint = self._endpoint
        history = self._history.encoded(request.messages, self._style(fallbacks))
        tools = self._plain_tools(request.tools, fallbacks)
        body: Json = {"model": endpoint.model} if endpoint.model else {}
        body["stream"] = endpoint.stream
        body |= self._dialect.parameters(endpoint, limit, fallbacks)
        for pattern, fields in endpoint.quirks.body_by_model.items():
            if fnmatchcase(endpoint.model.lower(), pattern.lower()):
                for name, value in fields.items():
                    body |= fallbacks.fields({name: value}, {})
        for name, value in endpoint.body.items():
            body |= fallbacks.fields({name: value}, {}, warn=True)
        return body | self._dialect.prompt(sendable(request.system), tools, history, body)

    def _style(self, fallbacks: Fallbacks) -> Style:
        """An error that fits several complaints is taken for the first one here."""
        either, quirks = fallbacks.either, self._endpoint.quirks
        no_images = "The model refused an image, so it gets a note in place of each one."
        return Style(
            blank_reasoning=either(quirks.blank_reasoning, " ", complaint=NEEDS_REASONING),
            foreign_signature=either(
                quirks.foreign_signature, ANY_SIGNATURE, complaint=NEEDS_SIGNATURE
            ),
            origin=either(self._origin, None, complaint=REFUSES_REPLAY),
            alternates=either(False, True, complaint=NEEDS_ALTERNATION),
            takes_images=either(True, False, complaint=REFUSES_IMAGES, warning=no_images),
        )

    def _plain_tools(self, tools: Sequence[Mapping[str, Any]], fallbacks: Fallbacks) -> list[Json]:
        strict = fallbacks.either(False, True, complaint=REFUSES_SCHEMA)
        if (given := (list(tools), strict)) != self._tools_given:
            self._tools_given = given
            self._tools = [plain_tool(tool, strict=strict) for tool in tools]
        return self._tools
