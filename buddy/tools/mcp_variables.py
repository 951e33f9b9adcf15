"""`${VAR}` and `${VAR:-default}` in an MCP server's settings."""

import os
import re
from collections.abc import Collection
from dataclasses import replace

from buddy.config.settings import McpServer
from buddy.core.errors import UsageError

_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")


def expanded(server: McpServer, hidden_env: Collection[str]) -> McpServer:
    def value_of(match: re.Match[str]) -> str:
        name, default = match.groups()
        value = os.environ.get(name)
        if value and name in hidden_env:
            raise UsageError(
                f"its settings use ${{{name}}}, which holds Buddy's own key. To share it, start "
                f"Buddy with --pass-env {name}."
            )
        if default is not None:
            return value or default
        if value is None:
            raise UsageError(
                f"its settings use ${{{name}}}, which is not set. Export it and restart Buddy."
            )
        return value

    def expand(text: str) -> str:
        return _VARIABLE.sub(value_of, text)

    return replace(
        server,
        command=expand(server.command),
        args=tuple(map(expand, server.args)),
        env={name: expand(value) for name, value in server.env.items()},
        url=expand(server.url),
        headers={name: expand(value) for name, value in server.headers.items()},
    )
