"""What was asked for on the command line, as it was typed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Flags:
    """A field at its default leaves the choice to the variables and files."""

    model: str | None = None
    base_url: str | None = None
    provider: str | None = None
    api: str | None = None
    effort: str | None = None
    no_stream: bool = False
    context_window: int | None = None
    max_output_tokens: int | None = None
    local: bool = False
    local_model: str | None = None
    permission_mode: str | None = None
    add_dirs: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    tools: tuple[str, ...] | None = None
    tool_files: tuple[str, ...] = ()
    mcp_configs: tuple[str, ...] = ()
    system_prompt: str | None = None
    append_system_prompt: str | None = None
    max_turns: int | None = None
    max_budget_usd: float | None = None
    verify: str | None = None
    json_schema: Mapping[str, Any] | None = None
    persist: bool = True
    resume: str | None = None
    pass_env: tuple[str, ...] = ()
    trust: bool = False
    interactive: bool = False
