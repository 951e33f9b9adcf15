"""Turning the bytes of a response into JSON events."""

import json
from collections.abc import Iterator
from typing import Any

from buddy.core.text import cut_end
from buddy.models.faults import EndpointError, classify

DONE: dict[str, Any] = {}  # stands for `[DONE]`, and is compared by identity
MAX_REPLY_BYTES = 256 * 2**20


class EventParser:
    """Reads a stream of server-sent events, or one JSON document.

    The SDKs' own parsers drop `error:` lines, and hide whether `[DONE]` ever came.
    """

    def __init__(self) -> None:
        self._size = 0
        self._partial = bytearray()
        self._data: list[str] = []  # the lines of one event
        self._document: list[str] = []  # lines that belong to no event
        self._is_stream = False
        self._is_error = False  # the event has that name, whatever its data says

    def feed(self, chunk: bytes) -> Iterator[dict[str, Any]]:
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            advice = "Set --max-output-tokens."
            raise EndpointError(f"The reply grew past {MAX_REPLY_BYTES >> 20} MB.", advice=advice)
        *lines, rest = chunk.split(b"\n")
        for line in lines:
            whole, self._partial = self._partial + line, bytearray()
            yield from self._line(whole.decode("utf-8-sig", "replace").strip())
        self._partial += rest

    def end(self) -> Iterator[dict[str, Any]]:
        yield from self.feed(b"\n\n")
        document = "\n".join(self._document)
        if event := _parse_event(document):
            yield event
        elif document and not self._is_stream:
            raise EndpointError(
                f"The endpoint's answer is not JSON: {cut_end(document, 120)!r}.",
                "retry" if document.startswith("{") else "other",
                advice="Check --base-url (it usually ends in /v1) and any proxy.",
            )

    def _line(self, line: str) -> Iterator[dict[str, Any]]:
        name, _, value = line.partition(":")
        if not line and self._data:
            if self._data[0].lstrip().startswith("{"):  # skipping it would lose text unnoticed
                raise EndpointError("A part of the reply was not valid JSON.", "retry")
            self._data = []
        elif name == "event":
            self._is_error = value.strip() == "error"
        elif name == "error" or (name == "data" and self._is_error):
            raise classify(200, value, {})
        elif name == "data":
            self._is_stream = True
            self._data.append(value)
            # Not waiting for the blank line that should end an event: some servers send none.
            event = DONE if value.strip() == "[DONE]" else _parse_event("\n".join(self._data))
            if event is not None:
                self._data = []
                yield event
        elif name not in ("", "id", "retry"):
            self._document.append(line)


def _parse_event(text: str) -> dict[str, Any] | None:
    try:
        found = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    if isinstance(found, list) and found:
        found = found[0]
    return found if isinstance(found, dict) else None
