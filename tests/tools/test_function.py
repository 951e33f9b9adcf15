import enum
import functools
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from buddy import FunctionTool, ToolContext, ToolError, UsageError


class Colour(enum.Enum):
    RED = "red"


class Address(BaseModel):
    title: str


def order(
    items: list[int],
    to: Address,
    colour: Colour = Colour.RED,
    speed: Literal["slow", "fast"] = "slow",
    by: date | None = None,
    count: int = Field(1, ge=1),
):
    """Place an order.

    It cannot be cancelled.
    """


def test_the_schema_comes_from_the_signature():
    tool = FunctionTool(order)
    fields = tool.input_schema["properties"]
    assert (tool.name, tool.description) == ("order", "Place an order.\n\nIt cannot be cancelled.")
    assert tool.input_schema["required"] == ["items", "to"]
    assert fields["items"] == {"type": "array", "items": {"type": "integer"}}
    assert fields["speed"] == {"type": "string", "enum": ["slow", "fast"], "default": "slow"}
    assert fields["by"] == {"type": "string", "format": "date"}
    assert fields["count"] == {"type": "integer", "minimum": 1, "default": 1}


def test_arguments_arrive_as_the_annotated_types():
    given = {
        "items": ["1"],
        "to": {"title": "x"},
        "colour": "red",
        "by": "2030-01-02",
        "count": None,
    }
    assert FunctionTool(order).declaration.validate(given) == {
        "items": [1],
        "to": Address(title="x"),
        "colour": Colour.RED,
        "speed": "slow",
        "by": date(2030, 1, 2),
        "count": 1,
    }


def test_bad_arguments_name_each_field_and_what_was_expected():
    with pytest.raises(ToolError) as caught:
        FunctionTool(order).declaration.validate({"items": ["x"], "speed": "warp", "sped": 1})
    for part in ("items.0: Input should be a valid integer", "to: Field required", "sped: Extra"):
        assert part in str(caught.value)
    assert "speed: Input should be 'slow' or 'fast'" in str(caught.value)


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city: 城市名",
        "Args:\n    city (str): 城市名",
        "Args：\n    city：城市名",
        "Args:\n    city（str）：城市名",
        "Parameters\n----------\ncity : str\n    城市名",
        ":param city: 城市名",
    ],
)
def test_parameters_are_described_in_any_docstring_style(section):
    def weather(city: str): ...

    weather.__doc__ = f"查询天气。\n\n{section}\n"
    tool = FunctionTool(weather)
    assert tool.description == "查询天气。"
    assert tool.input_schema["properties"]["city"]["description"] == "城市名"


def test_remarks_after_the_parameters_stay_in_the_description():
    def refund(order: int):
        """Refund an order.

        Args:
            order: Its number.

        Returns:
            A receipt.

        Never call it twice.
        """

    assert FunctionTool(refund).description == "Refund an order.\n\nNever call it twice."


def test_annotations_may_be_strings_and_the_return_type_unknown():
    def ship(to: "list[Address]", count: "int" = 1) -> "KnownToTypeCheckersOnly":  # noqa: F821
        """Ship."""

    arguments = FunctionTool(ship).declaration.validate({"to": [{"title": "x"}]})
    assert arguments == {"to": [Address(title="x")], "count": 1}


def test_any_parameter_name_works_and_the_context_is_not_one():
    def odd(ctx: ToolContext, schema: str, copy: int, model_name: str, context: str, title: str):
        """Odd."""

    names = ["schema", "copy", "model_name", "context", "title"]
    assert list(FunctionTool(odd).input_schema["properties"]) == names


def test_a_partial_keeps_its_functions_docstring():
    tool = FunctionTool(functools.partial(order, [1]), name="reorder")
    assert tool.description.startswith("Place an order.")
    assert tool.input_schema["required"] == ["to"]


def undocumented(x: int): ...


def untyped(x):
    """Untyped."""


def starred(*words: str):
    """Starred."""


def opaque(lock: functools.partial):
    """Opaque."""


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (undocumented, "undocumented has no docstring. Add one"),
        (untyped, "`x` of untyped has no type annotation. Add one"),
        (starred, r"starred cannot take `\*words"),
        (opaque, "parameters of opaque cannot be described as JSON"),
        (lambda: None, "cannot be a tool's name"),
    ],
)
def test_a_mistake_names_the_function_and_the_fix(function, complaint):
    with pytest.raises(UsageError, match=complaint):
        FunctionTool(function)
