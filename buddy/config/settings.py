"""Everything that one agent is built from, after flags, files and variables have been merged."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from buddy.config.endpoint import Endpoint
from buddy.core.permission import Mode, Rule

DEFAULT_MAX_TURNS = 200

HookEvent = Literal[
    "SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SessionEnd"
]


@dataclass(frozen=True)
class Hook:
    event: HookEvent
    command: str
    matcher: str = ""
    timeout: float = 60
    source: str = ""


@dataclass(frozen=True)
class McpServer:
    """`${VAR}` is still unexpanded here. It has a command or a URL."""

    name: str
    source: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    description: str = ""
    open: bool = False


@dataclass(frozen=True)
class SandboxSettings:
    writable: tuple[Path, ...] = ()
    network: bool = False
    pass_env: tuple[str, ...] = ()  # variables that it gets although they look secret


@dataclass(frozen=True)
class Settings:
    cwd: Path
    root: Path  # the repository's root, else `cwd`
    endpoint: Endpoint
    home: Path | None = None  # None for the library, which loads and stores nothing
    mode: Mode = Mode.DEFAULT
    add_dirs: tuple[Path, ...] = ()
    rules: tuple[Rule, ...] = ()
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    hooks: tuple[Hook, ...] = ()
    mcp_servers: tuple[McpServer, ...] = ()
    tool_files: tuple[Path, ...] = ()
    builtin_tools: tuple[str, ...] | None = None  # None for all of them
    system_prompt: str | None = None
    append_system_prompt: str = ""
    max_turns: int = DEFAULT_MAX_TURNS
    max_budget_usd: float | None = None
    verify: str | None = None
    json_schema: Mapping[str, Any] | None = None
    persist: bool = False
    resume: str | None = None  # a conversation's id
    hidden_env: tuple[str, ...] = ()  # variables kept from child processes
    secrets: tuple[str, ...] = field(default=(), repr=False)  # masked in all output
    notices: tuple[str, ...] = ()  # what loading found that the user should hear
    sources: Mapping[str, str] = field(default_factory=dict)  # by key of config.toml
