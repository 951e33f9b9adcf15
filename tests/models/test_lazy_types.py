"""The SDK's types load late. These tests fail if a new SDK makes that useless or unsound."""

import ast
import subprocess
import sys
from pathlib import Path

import anthropic.types
import openai.types
import pytest

from support.running import run_buddy
from support.wire import full_reply

USE_TYPES = """
from buddy.models.lazy_types import defer_sdk_types
defer_sdk_types()
import anthropic, openai
assert not hasattr(openai.types.shared, "Missing")
print(openai.types.responses.ResponseOutputText(annotations=[], text="a", type="output_text").text)
print(anthropic.types.TextBlock(text="b", type="text").text)
from openai.types import *
print(Model.__module__)
"""


@pytest.mark.parametrize(
    ("api", "unused", "most"),
    [("responses", " openai.types.", 150), ("anthropic", " anthropic.", 1500)],
)
def test_a_run_loads_few_of_the_sdks_types(model, api, unused, most):
    model.script(full_reply(api))
    done = run_buddy(
        "-p", "go", "--api", api, "--max-turns", 1, env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert len(model.received) == 1
    assert 0 < done.stderr.count(unused) < most


def test_every_type_is_there_when_asked_for():
    printed = subprocess.check_output([sys.executable, "-c", USE_TYPES], text=True)
    assert printed.split() == ["a", "b", "openai.types.model"]


@pytest.mark.parametrize("types", [openai.types, anthropic.types])
def test_the_packages_do_nothing_but_import(types):
    packages = Path(types.__file__).parent.rglob("__init__.py")
    statements = {type(s) for package in packages for s in ast.parse(package.read_bytes()).body}
    assert statements == {ast.ImportFrom}
