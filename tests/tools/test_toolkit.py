import asyncio
import json
import sqlite3
import sys
import threading
from contextlib import closing
from dataclasses import replace

import pytest
from pydantic import BaseModel

from buddy import (
    FunctionTool,
    ImageBlock,
    Read,
    TextBlock,
    ToolBase,
    ToolChunk,
    ToolGroup,
    Toolkit,
    ToolProgress,
    UsageError,
    create_agent,
)
from buddy.tools.toolkit import load_tool_files
from support.agents import ask
from support.scripted import call, calls


def double(n: int) -> int:
    """Double a number.

    Args:
        n: The number to double.
    """
    return 2 * n


class Point(BaseModel):
    x: int


async def use(model, *tools, steps, **options):
    model.script(*steps, "done")
    await ask(toolkit=Toolkit(tools, **options), permission_mode="bypass")
    return model.results


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        ("as it is", "as it is"),
        ({"名": [1, None]}, '{"名": [1, null]}'),
        (Point(x=1), '{"x": 1}'),
        (ToolChunk([TextBlock("a"), TextBlock("b")]), "a\nb"),
        ("caf\udce9", r"caf\xe9"),
        ("", "(no output)"),
    ],
)
async def test_what_a_function_returns_reaches_the_model(model, value, sent):
    def give():
        """Give."""
        return value

    assert await use(model, give, steps=[call("give")]) == [sent]


async def test_an_image_reaches_the_model(model):
    def draw():
        """Draw."""
        return ImageBlock("AAAA", "image/gif")

    await use(model, draw, steps=[call("draw")])
    assert "data:image/gif;base64,AAAA" in model.last_text


def sync_steps():
    """Step."""
    yield ToolChunk("halfway", state="running")
    yield "one"
    return "two"


async def async_steps():
    """Step."""
    yield ToolChunk("halfway", state="running")
    yield ToolChunk("one")
    yield ToolChunk("two")


@pytest.mark.parametrize("steps", [sync_steps, async_steps])
async def test_progress_shows_and_stays_out_of_the_context(model, steps):
    model.script(call(steps.__name__), "done")
    await ask(toolkit=Toolkit([steps]), permission_mode="bypass", events=(events := []))
    assert [event.text for event in events if isinstance(event, ToolProgress)] == ["halfway"]
    assert model.results == ["one\ntwo"]


async def test_a_generator_stays_in_one_thread_and_is_closed_by_an_interrupt(model):
    closed = threading.Event()

    def query():
        """Query."""
        with closing(sqlite3.connect(":memory:")) as database:
            try:
                while True:
                    yield ToolChunk(str(database.execute("select 1").fetchone()), "running")
            finally:
                closed.set()

    model.script(call("query"))
    async with create_agent(toolkit=Toolkit([query]), allow="query") as agent:
        steps = 0
        async for event in agent.stream("go"):
            if (steps := steps + isinstance(event, ToolProgress)) == 20:
                break
    assert steps == 20
    assert await asyncio.to_thread(closed.wait, 30)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: ToolChunk({"price": 1}), "content is a str or a list"),
        (lambda: ToolChunk(["a"]), "content is a str or a list"),
        (lambda: ToolChunk("no", state="failed"), "running, success or error"),
        (lambda: ImageBlock(b"PNG"), "base64 text"),
    ],
)
def test_a_malformed_result_is_named_and_is_no_empty_success(make, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        make()


class Greeter(ToolBase):
    """Forgets `super().__init__()` and `async`, and keeps its parts on the instance."""

    def __init__(self, schema):
        self.name, self.description, self.input_schema = "greet", "Greet.", schema

    def call(self, x):
        return f"hello {x!r}"


@pytest.mark.parametrize(
    "schema", [Point, {"type": "object", "properties": {"x": {"type": "integer"}}}]
)
async def test_a_class_is_validated_by_either_kind_of_schema(model, schema):
    good, bad = await use(model, Greeter(schema), steps=[call("greet", x=1), call("greet", x="a")])
    assert good == "hello 1" == Greeter(schema).call(x=1)
    assert "x: " in bad
    assert "integer" in bad


async def test_middleware_wraps_from_the_toolkit_inwards_and_only_permitted_calls(model):
    def adding(label):
        async def middleware(call, call_next):
            return f"{label}({call.name} {(await call_next(call)).text})"

        return middleware

    toolkit = Toolkit(
        [FunctionTool(double, middleware=[adding("tool")])], middleware=[adding("kit")]
    )
    model.script(call("double", n=2), "done", call("double", n=2), "done")
    await ask(toolkit=toolkit, allow=["double"])
    assert model.results == ["kit(double tool(double 4))"]
    await ask(toolkit=toolkit)
    assert model.results[0].startswith("Permission denied")


@pytest.mark.parametrize(
    ("middleware", "result"),
    [
        (lambda call, call_next: call_next(), "4"),
        (lambda call, call_next: call_next(replace(call, arguments={"n": 9})), "Not run"),
        (lambda call, call_next: call.arguments.update(n=9) or call_next(call), "Not run"),
    ],
)
async def test_middleware_can_run_only_the_call_that_was_permitted(model, middleware, result):
    [sent] = await use(model, double, steps=[call("double", n=2)], middleware=[middleware])
    assert sent.startswith(result)


async def test_a_group_is_closed_until_the_model_opens_it(model):
    maths = ToolGroup("maths", "Arithmetic", "Show your working.", [FunctionTool(double, True)])
    model.script(
        call("double", n=1),
        calls(("reset_tools", {"maths": True}), ("double", {"n": 2})),
        call("reset_tools", maths=False),
        call("reset_tools", moths=True, maths=None),
        "done",
    )
    await ask(toolkit=Toolkit(tool_groups=[maths]), permission_mode="ask", allow=["double"])
    closed, opened, four, _, unknown = model.results
    assert 'reset_tools with {"maths": true}' in closed
    assert "Show your working." in opened
    assert (four, unknown) == ("4", "moths is no group. The groups: maths.")
    assert [len(request["tools"]) for request in model.requests] == [1, 1, 2, 1, 1]
    switches = model.requests[0]["tools"][0]["function"]["parameters"]["properties"]
    assert switches == {"maths": {"type": "boolean", "description": "Arithmetic"}}


async def test_the_schemas_are_what_the_model_is_sent(model):
    toolkit = Toolkit([double, Read()])
    model.script("hi")
    await ask(toolkit=toolkit)
    assert model.requests[0]["tools"] == await toolkit.get_tool_schemas()


async def test_thirty_closed_tools_cost_under_a_tenth_of_thirty_open_ones():
    many = [FunctionTool(double, name=f"double_{n}") for n in range(30)]
    toolkit = Toolkit(tool_groups=[ToolGroup("maths", "Arithmetic", tools=many)])
    closed, opened = await toolkit.get_tool_schemas(), await toolkit.get_tool_schemas(["maths"])
    assert len(json.dumps(closed)) < len(json.dumps(opened)) / 10


@pytest.mark.parametrize(
    ("tools", "groups", "complaint"),
    [
        ([double, double], [], "double is registered twice"),
        ([double], [ToolGroup("g", "", tools=[double])], "both outside any group and inside"),
        ([], [ToolGroup("g", ""), ToolGroup("g", "")], "Two groups are named g"),
        ([Read], [], r"List an instance: Read\(\)"),
        ([ToolBase()], [], "has no `call` method"),
    ],
)
def test_a_mistake_in_a_toolkit_is_named(tools, groups, complaint):
    with pytest.raises(UsageError, match=complaint):
        Toolkit(tools, groups)


def test_a_tools_file_loads_as_windows_saves_it_and_leaves_nothing_behind(project):
    source = (
        "from __future__ import annotations\nimport dataclasses\n"
        "@dataclasses.dataclass\nclass Size:\n    n: int\n"
        'def json(size: Size):\n    """é"""\nTOOLS = [json]\n'
    )
    (project / "json.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    [tool], groups = load_tool_files([project / "json.py", project / "json.py"])
    assert (tool.description, groups) == ("é", [])
    assert [path.name for path in project.iterdir()] == ["json.py"]


def test_a_tools_file_can_import_its_neighbours_but_only_while_it_loads(project):
    (project / "shop_rules.py").write_text('def price():\n    """Price."""')
    (project / "mine.py").write_text("from shop_rules import price\nTOOLS = [price]")
    search_path = sys.path.copy()
    [tool], _ = load_tool_files([project / "mine.py"])
    assert (tool.name, sys.path) == ("price", search_path)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("x = 1\ndef (", "line 2: SyntaxError"),
        ("\n\nimport missing_module", "line 3: ModuleNotFoundError"),
        ("\ndef f(x: int): ...\nTOOLS = [f]", "line 2: f has no docstring"),
        ("raise SystemExit(0)", "line 1: SystemExit"),
        ("x = 1", "TOOLS = "),
    ],
)
def test_a_broken_tools_file_is_reported_with_its_line(project, source, complaint):
    (project / "mine.py").write_text(source)
    with pytest.raises(UsageError, match=f"mine.py.*{complaint}"):
        load_tool_files([project / "mine.py"])
