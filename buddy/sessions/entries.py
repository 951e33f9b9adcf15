"""A conversation's entries as JSON, and back.

Every later release must read what this writes: never change a name below, or rename a field of
these classes, without reading the old one too. A new field needs a default.
"""

import json
from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from buddy.core import conversation, messages
from buddy.core.conversation import Entry
from buddy.sessions.records import Record

CLASSES: dict[str, type] = {
    "request": conversation.RequestStarted,
    "user": messages.UserMessage,
    "assistant": messages.AssistantMessage,
    "result": messages.ToolResult,
    "file_read": conversation.FileRead,
    "files_changed": conversation.FilesChanged,
    "task": conversation.Task,
    "groups": conversation.GroupsSet,
    "spent": conversation.Spent,
    "compacted": conversation.Compacted,
    "rewound": conversation.Rewound,
    # These appear only inside others.
    "text": messages.TextBlock,
    "image": messages.ImageBlock,
    "call": messages.ToolCall,
    "usage": messages.Usage,
}
_NAMES = {cls: name for name, cls in CLASSES.items()}


def _as_record(value: Any) -> Record:
    if isinstance(value, Mapping):
        return dict(value)
    return {"type": _NAMES[type(value)], **vars(value)}


encode = json.JSONEncoder(default=_as_record, ensure_ascii=False, separators=(",", ":")).encode


def decode(record: Record) -> Entry:
    """Raises ValueError if the record is no entry, or a field is missing or of the wrong type."""
    try:
        entry: Entry = _build(record, Entry)
    except (KeyError, TypeError) as error:
        raise ValueError(error) from error
    return entry


@cache
def _field_types(cls: type) -> dict[str, Any]:
    return get_type_hints(cls)


def _build(value: Any, expected: Any) -> Any:
    origin = get_origin(expected)
    if origin is tuple and isinstance(value, list):
        return tuple(_build(item, get_args(expected)[0]) for item in value)
    if origin is Literal and value in get_args(expected):
        return value
    if origin is Mapping and isinstance(value, dict):
        return value
    if isinstance(value, dict):
        cls = CLASSES[value["type"]]
        types = _field_types(cls)
        value = cls(**{name: _build(value[name], types[name]) for name in types.keys() & value})
    choices = get_args(expected) if origin is UnionType else (expected,)
    if type(value) in choices or (type(value) is int and float in choices):
        return value
    raise TypeError(f"expected {expected}")
