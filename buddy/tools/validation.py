"""Checking a call's arguments, with errors that a model can act on."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from buddy.core.errors import ToolError
from buddy.core.messages import ToolCall
from buddy.core.text import cut_end

Validator = Callable[[Mapping[str, Any]], dict[str, Any]]
MAX_PROBLEMS = 10


def parse_arguments(call: ToolCall) -> dict[str, Any]:
    if call.is_cut_off:
        raise ToolError(
            "The output limit cut this call off, so it was not run. Make a smaller call, "
            "such as writing a long file in several steps."
        )
    try:
        arguments = json.loads(call.arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ToolError(
            f"The arguments are not valid JSON ({error}), so the call was not run. Send it again "
            "with one whole JSON object; if it was cut off, make it smaller."
        ) from error
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be one JSON object. Send the call again.")
    return arguments


def pydantic_validator(adapter: TypeAdapter[Any], schema: Mapping[str, Any]) -> Validator:
    def validate(arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(adapter.validate_python(arguments))
        except ValidationError as error:
            problems = error.errors()
        # Some models send null for each optional parameter that they do not mean to use.
        nulls = {p["loc"][0] for p in problems if p["input"] is None and p["loc"]}
        nulls = {name for name in nulls if arguments.get(str(name), ...) is None}
        if nulls:
            return validate({k: v for k, v in arguments.items() if k not in nulls})
        raise _bad_arguments([_at(p["loc"], p["msg"]) for p in problems], schema)

    return validate


def json_schema_validator(schema: Mapping[str, Any]) -> Validator:
    def validate(arguments: Mapping[str, Any]) -> dict[str, Any]:
        if problems := misfits(arguments, schema):
            raise _bad_arguments(problems, schema)
        return dict(arguments)

    return validate


def misfits(value: Any, schema: Mapping[str, Any]) -> list[str]:
    from jsonschema.validators import Draft202012Validator, validator_for
    from referencing import Registry

    # The empty registry keeps a remote `$ref` from being fetched.
    validator = validator_for(schema, Draft202012Validator)(dict(schema), registry=Registry())
    return [_at(error.absolute_path, error.message) for error in validator.iter_errors(value)]


def _at(path: Iterable[str | int], problem: str) -> str:
    place = ".".join(map(str, path))
    return cut_end(f"{place}: {problem}" if place else problem, 300)


def _bad_arguments(problems: list[str], schema: Mapping[str, Any]) -> ToolError:
    listed = "".join(f"- {problem}\n" for problem in problems[:MAX_PROBLEMS])
    names = ", ".join(schema.get("properties", ())) or "none"
    return ToolError(f"Bad arguments:\n{listed}Fix them and call again. Parameters: {names}.")
