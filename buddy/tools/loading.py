"""Loading the Python files in which users keep their tools."""

import os
import sys
import traceback
import uuid
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from buddy.core.errors import UsageError
from buddy.tools.base import ToolBase
from buddy.tools.toolkit import ToolGroup, as_tool


def load_tool_files(paths: Iterable[Path]) -> tuple[list[ToolBase], list[ToolGroup]]:
    found = [item for path in dict.fromkeys(p.resolve() for p in paths) for item in _load(path)]
    tools = [item for item in found if isinstance(item, ToolBase)]
    return tools, [item for item in found if isinstance(item, ToolGroup)]


def _load(path: Path) -> list[ToolBase | ToolGroup]:
    # Not imported: its name must shadow no module, and no __pycache__ may appear beside it.
    module = ModuleType(f"buddy_tools_{uuid.uuid4().hex}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and Pydantic look types up there
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read the tools file {path}: {error.strerror}.") from error
    item, folder = None, f"{path.parent}{os.sep}"  # spelt unlike an entry that the file adds
    # Last and for now only, so that its neighbours stand in for nothing that Buddy imports.
    sys.path.append(folder)
    try:
        exec(compile(source, path, "exec"), vars(module))
        listed = getattr(module, "TOOLS", None)
        if not isinstance(listed, list | tuple):
            raise UsageError("It needs a list of its tools, such as `TOOLS = [my_function]`.")
        loaded: list[ToolBase | ToolGroup] = []
        for item in listed:
            loaded.append(item if isinstance(item, ToolGroup) else as_tool(item))
    except (Exception, SystemExit) as error:
        line = _line_of(error, path) or getattr(
            getattr(item, "__code__", None), "co_firstlineno", 0
        )
        place = f"{path}, line {line}" if line else str(path)
        kind = "" if isinstance(error, UsageError) else f"{type(error).__name__}: "
        raise UsageError(f"Cannot load the tools of {place}: {kind}{error}") from error
    finally:
        sys.path.remove(folder)
    return loaded


def _line_of(error: BaseException, path: Path) -> int | None:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    return frames[-1].lineno if frames else getattr(error, "lineno", None)
