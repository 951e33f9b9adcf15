"""The paths that the model names, and what to tell it when one cannot be used."""

import contextlib
import difflib
import os
import re
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from buddy.core.errors import ToolError
from buddy.tools.context import ToolContext

_MAX_NEIGHBOURS = 5_000
_SPELLED_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")


def locate(ctx: ToolContext, name: str) -> Path:
    r"""The path that the model means, also by a name that it was shown with `\xNN` in it."""
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", name):
        raise ToolError(f"{name!r} holds a character that no path can.")
    path = ctx.locate(name)
    unspelled = ctx.locate(_SPELLED_BYTE.sub(lambda byte: chr(0xDC00 + int(byte[1], 16)), name))
    return path if os.path.lexists(path) or not os.path.lexists(unspelled) else unspelled


def require_regular(ctx: ToolContext, path: Path) -> os.stat_result:
    """Refuse all but a regular file: opening anything else could wait, or go on, for ever."""
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{ctx.short(path)} is a folder. Glob lists the files in it.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{ctx.short(path)} is a pipe, socket or device, not a regular file.")
    return status


@contextlib.contextmanager
def explain_os_errors(ctx: ToolContext, path: Path) -> Iterator[None]:
    """Turn the system's errors about `path` into messages for the model."""
    try:
        yield
    except FileNotFoundError:
        if path.is_symlink():
            problem = f"is a link to {path.readlink()}, which does not exist."
        else:
            problem = f"does not exist.{_near_name(ctx, path)}"
        raise ToolError(f"{ctx.short(path)} {problem} Glob finds files by name.") from None
    except OSError as error:
        raise ToolError(f"Cannot open {ctx.short(path)}: {error.strerror or error}.") from None


def _near_name(ctx: ToolContext, path: Path) -> str:
    """Mend each part of the path that is wrong, and suggest the result if it exists."""
    found = Path(path.anchor)
    try:
        for part in path.parts[1:]:
            if not (found / part).exists():
                with os.scandir(found) as entries:
                    names = {e.name.lower(): e.name for e in islice(entries, _MAX_NEIGHBOURS)}
                if not (near := difflib.get_close_matches(part.lower(), names, n=1)):
                    return ""
                part = names[near[0]]
            found /= part
    except OSError:
        return ""
    return f" Did you mean {ctx.short(found)}?"
