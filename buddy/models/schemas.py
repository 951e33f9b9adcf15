"""Making a tool's name and schema acceptable to any provider."""

import re
from collections.abc import Mapping
from typing import Any

from buddy.models.cache import digest

Schema = dict[str, Any]

MAX_INLINED = 200  # references that refer to references can multiply without end
COMBINERS = ("anyOf", "oneOf", "allOf")
TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number"}
IMPLIED_TYPES = {"properties": "object", "items": "array", "prefixItems": "array"}


def wire_name(name: str) -> str:
    """A tool's name in the form that every provider accepts."""
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        return name
    return f"t_{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:53]}_{digest(name)[:8]}"


def simplify_tool(tool: Mapping[str, Any], *, strict: bool) -> Schema:
    """A tool with a plain name and schema. `strict` gives up some meaning to be accepted."""
    function = tool["function"]
    root = function.get("parameters") or {}
    parameters = _as_one_object(_SchemaSimplifier(root, strict).simplify(root, ("#",)))
    return {**function, "name": wire_name(function["name"]), "parameters": parameters}


class _SchemaSimplifier:
    """Inlines references and spells out types, which strict providers insist on."""

    def __init__(self, root: Schema, strict: bool) -> None:
        self._root = root
        self._strict = strict
        self._inlined = 0

    def simplify(self, schema: object, within: tuple[str, ...]) -> Schema:
        """Return a plain copy of `schema`. `within` holds the references being inlined."""
        node = dict(schema) if isinstance(schema, Mapping) else {}
        reference = node.pop("$ref", None)
        if isinstance(reference, str):
            return self.simplify(self._target(reference, within) | node, (*within, reference))
        for key in ("$defs", "definitions", "$schema"):
            node.pop(key, None)
        if self._strict:
            node.pop("additionalProperties", None)
        self._normalize_type(node)
        for key, value in node.items():
            if key in ("properties", "patternProperties") and isinstance(value, Mapping):
                node[key] = {name: self.simplify(part, within) for name, part in value.items()}
            elif key in (*COMBINERS, "prefixItems", "items") and isinstance(value, list):
                node[key] = [self.simplify(part, within) for part in value]
            elif key in ("items", "additionalProperties", "not") and isinstance(value, Mapping):
                node[key] = self.simplify(value, within)
        return node

    def _target(self, reference: str, within: tuple[str, ...]) -> Schema:
        self._inlined += 1
        if reference in within or self._inlined > MAX_INLINED:
            return {"type": "object"}
        found: Any = self._root
        for step in reference.split("/")[1:]:
            if isinstance(found, list):
                found = {str(index): item for index, item in enumerate(found)}
            key = step.replace("~1", "/").replace("~0", "~")
            found = found.get(key) if isinstance(found, Mapping) else None
        return dict(found) if isinstance(found, Mapping) and reference.startswith("#") else {}

    def _normalize_type(self, node: Schema) -> None:
        if combiner := next((key for key in COMBINERS if isinstance(node.get(key), list)), None):
            if "type" in node:  # it may stand in the branches, but not beside them
                shared = {key: node.pop(key) for key in ("type", "items") if key in node}
                node[combiner] = [shared | b for b in node[combiner] if isinstance(b, dict)]
            return
        if "type" not in node and (implied := _implied_type(node) or (self._strict and "string")):
            node["type"] = implied
        types = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
        if "array" in types:
            node.setdefault("items", {})
        if "object" in types:
            node.setdefault("properties", {})
        else:
            node.pop("properties", None)


def _implied_type(node: Schema) -> str | None:
    values = node["enum"] if isinstance(node.get("enum"), list) else [node.get("const")]
    kinds = {TYPE_NAMES.get(type(value)) for value in values}
    by_keyword = next((name for key, name in IMPLIED_TYPES.items() if key in node), None)
    return by_keyword or (kinds.pop() if len(kinds) == 1 else None)


def _as_one_object(root: Schema) -> Schema:
    """Merge a choice at the root into one object. Calls are checked against the real schema."""
    properties, required = dict(root.get("properties") or {}), list(root.get("required") or ())
    for combiner in COMBINERS:
        for branch in map(_as_one_object, root.get(combiner) or ()):
            for name, schema in branch["properties"].items():
                known = properties.setdefault(name, schema)
                if known != schema:
                    properties[name] = {"anyOf": [known, schema]}
            if combiner == "allOf":
                required += branch.get("required", ())
    plain = {key: value for key, value in root.items() if key not in (*COMBINERS, "enum", "not")}
    plain |= {"type": "object", "properties": properties}
    return plain | {"required": list(dict.fromkeys(required))} if required else plain
