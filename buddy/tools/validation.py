"""Checking a call's arguments, with errors that a model can act on."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from buddy.core.errors import ToolError
from buddy.core.messages import ToolCall
from buddy.core.text import cut_end

Validator = Callable[[Mapping[str, Any]], dict[str, Any]]
Problem = tuple[Sequence[str | int], str]  # where in the value, and what is wrong there
MAX_PROBLEMS = 10


def parse_json(text: str | bytes) -> Any:
    """Python alone reads NaN and 1e999, and would write them back into JSON that nobody can."""

    def finite(literal: str) -> float:
        if not math.isfinite(number := float(literal)):
            raise ValueError(f"{literal} is no JSON number")
        return number

    return json.loads(text, parse_float=finite, parse_constant=finite)


def parse_arguments(call: ToolCall) -> dict[str, Any]:
    if call.is_cut_off:
        raise ToolError(
            "The output limit cut this call off, so it was not run. Make a smaller call, "
            "such as writing a long file in several steps."
        )
    try:
        arguments = parse_json(call.arguments.strip() or "{}")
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
            problems = [(problem["loc"], problem["msg"]) for problem in error.errors()]
        return validate(_without_refused_nulls(arguments, problems, schema))

    return validate


def json_schema_validator(schema: Mapping[str, Any]) -> Validator:
    def validate(arguments: Mapping[str, Any]) -> dict[str, Any]:
        if problems := misfits(arguments, schema):
            return validate(_without_refused_nulls(arguments, problems, schema))
        return dict(arguments)

    return validate


def _without_refused_nulls(
    arguments: Mapping[str, Any], problems: Sequence[Problem], schema: Mapping[str, Any]
) -> dict[str, Any]:
    """Some models send null for each parameter that they do not use. Other problems raise."""
    faulty = {path[0] for path, _ in problems if path}
    kept = {k: value for k, value in arguments.items() if value is not None or k not in faulty}
    if len(kept) < len(arguments):
        return kept
    listed = "".join(f"- {line}\n" for line in described(problems))
    names = ", ".join(schema.get("properties", ())) or "none"
    raise ToolError(f"Bad arguments:\n{listed}Fix them and call again. Parameters: {names}.")


def misfits(value: Any, schema: Mapping[str, Any]) -> list[Problem]:
    from jsonschema.validators import Draft202012Validator, validator_for
    from referencing import Registry

    # The empty registry keeps a remote `$ref` from being fetched.
    validator = validator_for(schema, Draft202012Validator)(dict(schema), registry=Registry())
    return [(error.absolute_path, error.message) for error in validator.iter_errors(value)]


def described(problems: Sequence[Problem]) -> list[str]:
    return [
        cut_end(f"{'.'.join(map(str, path))}: {complaint}" if path else complaint, 300)
        for path, complaint in problems[:MAX_PROBLEMS]
    ]
