import json
import re

import pytest

from support.scripted import call
from support.wire import answered, tool

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def obj(**properties):
    return {"type": "object", "properties": properties}


SCHEMAS = {
    "a plain schema is untouched": (obj(a=TEXT | {"default": "x"}) | {"required": ["a"]},) * 2,
    "properties named like keywords": (obj(items=TEXT, type=TEXT, definitions=TEXT),) * 2,
    "an array lacks items": (obj(a={"type": "array"}), obj(a={"type": "array", "items": {}})),
    "an object lacks properties": ({"type": "object"}, obj()),
    "the root is a choice": (
        {
            "oneOf": [obj(a=TEXT) | {"required": ["a"]}, obj(a=NUMBER, b=TEXT)],
            "not": {},
            "enum": [],
        },
        obj(a={"anyOf": [TEXT, NUMBER]}, b=TEXT),
    ),
    "the root is a union of all": (
        {"type": "object", "allOf": [obj(a=TEXT) | {"required": ["a"]}]},
        obj(a=TEXT) | {"required": ["a"]},
    ),
    "a property lacks a type": (obj(a={"enum": ["x"]}), obj(a=TEXT | {"enum": ["x"]})),
    "a type stands beside anyOf": (
        obj(a=TEXT | {"anyOf": [{"format": "date"}]}),
        obj(a={"anyOf": [TEXT | {"format": "date"}]}),
    ),
    "a keyword clashes with a reference": (
        obj(a={"$ref": "#/$defs/A", "title": "Ours"}) | {"$defs": {"A": TEXT | {"title": "A"}}},
        obj(a=TEXT | {"title": "Ours"}),
    ),
    "a reference is circular": (obj(child={"$ref": "#"}), obj(child=obj())),
    "a reference leads nowhere": (obj(a={"$ref": "#/$defs/gone"}), obj(a={})),
    "a string has properties": (obj(a=TEXT | {"properties": {}}), obj(a=TEXT)),
}


@pytest.mark.parametrize(("given", "expected"), SCHEMAS.values(), ids=SCHEMAS)
async def test_schemas_are_sent_plain(model, dial, given, expected):
    model.script("Hi")
    before = json.dumps(given)
    await dial().ask(tools=[tool(**given)])
    assert model.requests[0]["tools"][0]["function"]["parameters"] == expected
    assert json.dumps(given) == before


async def test_references_that_multiply_stay_small(model, dial):
    model.script("Hi")
    defs = {str(n): obj(**{name: {"$ref": f"#/$defs/{n + 1}"} for name in "ab"}) for n in range(40)}
    await dial().ask(tools=[tool(**{"$ref": "#/$defs/0", "$defs": defs})])
    assert len(model.received[0].body) < 50_000


@pytest.mark.parametrize("name", ["3d_view", "files.read", "查询", "x" * 70])
async def test_a_name_that_providers_refuse_travels_under_an_alias(model, dial, name):
    model.script(lambda request: call(request["tools"][0]["function"]["name"]), "Hi")
    line = dial()
    message = await line.ask(tools=[tool(name)])
    await line.ask(*answered(message), tools=[tool(name)])
    [alias] = model.tool_names
    assert re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", alias)
    assert message.calls[0].name == name
    assert model.requests[1]["messages"][2]["tool_calls"][0]["function"]["name"] == alias
