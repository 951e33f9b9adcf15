"""Files in other agents' formats: `.mcp.json` and the rules of `.claude/settings.json`.

Keys that Buddy does not know are ignored here, as the formats are not its own.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from buddy.config import checks
from buddy.config.checks import Warn
from buddy.config.config_file import MCP_SERVER, mcp_server
from buddy.config.settings import McpServer
from buddy.config.storage import folders_down_to, is_file, parse_json, read_text
from buddy.core.errors import UsageError
from buddy.core.permission import Origin, PermissionBehavior, Rule


def mcp_json_servers(text: str, source: str, on_broken: Warn) -> list[McpServer]:
    """The servers of a `.mcp.json`. A broken file raises; a broken entry goes to `on_broken`."""
    document = checks.any_table(parse_json(text, source), source)
    if document and "mcpServers" not in document:
        raise UsageError(f'{source} has no "mcpServers" object.')
    servers = []
    for name, entry in checks.any_table(document.get("mcpServers", {}), source).items():
        try:
            if not checks.any_table(entry, name).get("disabled"):
                servers.append(McpServer(name, source, **server_fields(entry, name)))
        except UsageError as error:
            on_broken(f"{source}: {error}")
    return servers


def server_fields(entry: dict[str, Any], name: str) -> Any:
    if entry.get("type") in ("sse", "ws"):
        raise UsageError(
            f"{name} uses {entry['type']}, and Buddy speaks stdio and streamable HTTP."
        )
    known = {key: entry[key] for key in MCP_SERVER if entry.get(key) not in (None, "")}
    return mcp_server(known, name)


def claude_rules(cwd: Path, root: Path, warn: Warn) -> list[Rule]:
    """Claude Code's deny and ask rules, which cannot loosen anything and so need no trust."""
    paths = [Path.home() / ".claude/settings.json"]
    for folder in folders_down_to(cwd, root):
        paths += [folder / ".claude/settings.json", folder / ".claude/settings.local.json"]
    rules: list[Rule] = []
    for path in filter(is_file, dict.fromkeys(paths)):
        try:
            rules += _deny_and_ask_rules(path, warn)
        except UsageError as error:
            warn(f"{error} Its deny and ask rules do not apply.")
    return rules


def _deny_and_ask_rules(path: Path, warn: Warn) -> Iterator[Rule]:
    """The rules of one file. A bad entry does not take the others with it."""
    document = checks.any_table(parse_json(read_text(path), path), str(path))
    lists = checks.any_table(document.get("permissions") or {}, f"{path}: permissions")
    for behavior in (PermissionBehavior.DENY, PermissionBehavior.ASK):
        listed = lists.get(behavior) or []
        for text in listed if isinstance(listed, list) else [listed]:
            if not isinstance(text, str):
                warn(f"{path}: an entry of permissions.{behavior} is not text. It is skipped.")
            elif text.strip():
                yield Rule(behavior, text, str(path), Origin.FOREIGN)
