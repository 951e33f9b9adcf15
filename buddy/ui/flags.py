"""From parsed arguments to `Flags`."""

import json
import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from buddy.config.settings import Flags
from buddy.core.errors import UsageError
from buddy.core.text import printable


def flags_from(args: Namespace, *, interactive: bool = False) -> Flags:
    """Check the arguments, and with `--worktree` change to that folder."""
    given = {name: value for name, value in vars(args).items() if value is not None}
    for name in ("allow", "deny"):
        given[name] = [rule for rules in given.get(name, ()) for rule in rules]
    if given.get("fork_session") and "resume" not in given:
        raise UsageError("--fork-session copies a conversation. Name one with -c or -r.")
    given["resume"] = given.get("resume") or None
    if "tools" in given:
        names = given["tools"].replace(",", " ").split()
        given["tools"] = None if names == ["default"] else names
    if "json_schema" in given:
        given["json_schema"] = _schema(given["json_schema"])
    if "verify" in given and not given["verify"].strip():
        raise UsageError("--verify needs a command.")  # an unset variable must not pass as a check
    given["shows_cost"] = interactive or given.get("output_format", "text") != "text"
    for name in ("atomic", "attempts", "protect", "max_seconds"):
        if interactive and given.get(name):
            raise UsageError(f"--{name.replace('_', '-')} works only with -p.")
    known = {field.name: given[field.name] for field in fields(Flags) if field.name in given}
    frozen: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in known.items()}
    flags = Flags(**frozen, interactive=interactive)
    if flags.worktree is not None:
        from buddy.app.worktree import enter_worktree

        return enter_worktree(
            flags, lambda text: print(f"buddy: {printable(text)}", file=sys.stderr)
        )
    return flags


def _schema(text_or_path: str) -> Any:
    from buddy.tools.schema import check_schema

    try:
        is_inline = text_or_path.lstrip().startswith(("{", "["))
        schema = json.loads(text_or_path if is_inline else Path(text_or_path).read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"--json-schema needs JSON, or a file that holds it: {error}") from error
    check_schema(schema, "--json-schema")
    return schema
