"""Everything that one agent is built from, after flags, files and variables have been merged."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from buddy.core.errors import UsageError
from buddy.core.permission import Mode, Rule

if TYPE_CHECKING:
    from pydantic import BaseModel

Api = Literal["chat", "responses", "anthropic"]
HookEvent = Literal[
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "Notification",
    "PostToolUse",
    "PostToolUseFailure",
    "SubagentStop",
    "PreCompact",
    "Stop",
    "SessionEnd",
]

DEFAULT_MAX_TURNS = 200
ANY_SIGNATURE = "skip_thought_signature_validator"  # what Gemini takes in place of its own


@dataclass(frozen=True)
class Quirks:
    """Differences on the wire that no general rule covers."""

    # Sent as `reasoning_content` on assistant messages that have none.
    blank_reasoning: str | None = None
    # Sent as the thought signature of calls that another provider made.
    foreign_signature: str | None = None
    output_limit_field: str = "max_tokens"
    # Extra body fields by a glob on the model's name.
    body_by_model: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # What turns thinking on, and what turns it off, where the effort alone does not.
    thinking_switch: tuple[Mapping[str, Any], Mapping[str, Any]] | None = None
    states_cost: bool = False  # every reply does, so a budget needs no price
    # By model, for when the catalogue has no entry.
    windows: Mapping[str, int] = field(default_factory=dict)
    prices: Mapping[str, "Price"] = field(default_factory=dict)
    # The page on which the server states the window in use, and what to do if that is small.
    window_page: str | None = None
    small_window_advice: str | None = None
    # Said once to a user who picks one of these APIs.
    warning_by_api: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Price:
    """US dollars per million tokens."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None


@dataclass(frozen=True)
class KeyCommand:
    """A shell command that prints the API key."""

    text: str
    folder: Path  # where it runs
    source: str


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    model: str  # "" leaves the choice to a server that has only one
    api_key: str | None = field(default=None, repr=False)
    provider: str | None = None  # the preset's name
    key_command: KeyCommand | None = None  # in place of `api_key`
    api: Api = "chat"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: Mapping[str, Any] = field(default_factory=dict)
    quirks: Quirks = field(default_factory=Quirks)
    effort: str | None = None
    stream: bool = True
    timeout: float | None = None  # seconds of silence
    max_output_tokens: int | None = None
    context_window: int | None = None
    price: Price | None = None
    local_model: str | None = None  # set for the embedded model, whose URL comes when it starts
    sources: Mapping[str, str] = field(default_factory=dict)  # where each field came from
    # The `context_window` and `price` that the user stated, by model.
    stated: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    fallback: "Endpoint | None" = None

    def with_model(self, name: str) -> "Endpoint":
        """This endpoint with another model. The window and the price do not carry over."""
        if self.local_model:
            raise UsageError("The embedded model runs one file. Name another with --local-model.")
        facts: dict[str, Any] = {"context_window": None, "price": None, **self.stated.get(name, {})}
        return replace(self, model=name, **facts)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What `Flags` hands on to `Settings`."""

    system_prompt: str | None = None
    append_system_prompt: str = ""
    keep_jobs: bool = False
    max_budget_usd: float | None = None
    max_seconds: float | None = None
    verify: str | None = None
    atomic: bool = False
    attempts: int = 1
    protect: tuple[str, ...] = ()  # globs
    json_schema: Mapping[str, Any] | None = None
    persist: bool = True
    resume: str | None = None  # a conversation's id
    shows_cost: bool = True  # so a request ends only once its price has been looked up
    accepted: frozenset[tuple[str, str]] = frozenset()  # each file and digest that --trust covered


@dataclass(frozen=True)
class Flags(RunOptions):
    """What the command line chose. A field at its default leaves it to variables and files."""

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
    fallback_model: str | None = None
    fallback_provider: str | None = None
    permission_mode: str | None = None
    add_dirs: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    tools: tuple[str, ...] | None = None
    tool_files: tuple[str, ...] = ()
    mcp_configs: tuple[str, ...] = ()
    max_turns: int | None = None
    fork_session: bool = False
    worktree: str | None = None
    pass_env: tuple[str, ...] = ()
    trust: bool = False
    interactive: bool = False


@dataclass(frozen=True)
class Hook:
    event: HookEvent
    command: str
    matcher: str = ""
    timeout: float = 60
    source: str = ""
    # The rest comes only from other agents' settings.
    condition: str = ""  # a rule that the call must match, such as `Bash(git *)`
    in_background: bool = False
    blocks_on_failure: bool = False
    sees_failed_calls: bool = True  # as a PostToolUse hook
    folder: Path | None = None  # the project's folder that it was written for, and runs in


@dataclass(frozen=True)
class McpServer:
    """How to reach an MCP server: a command or a URL, with `${VAR}` still unexpanded."""

    name: str
    source: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str = ""  # relative to the project's root; "" for the working folder
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    description: str = ""
    open: bool = False
    project_env: Mapping[str, str] = field(default_factory=dict, repr=False)  # `Settings.env`
    type: str = ""  # "sse" for the older transport; otherwise it is found out
    oauth: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Finding:
    """A file that may have been written for another agent, and what Buddy made of it."""

    path: Path
    taken: str = ""
    notice: str = ""  # a sentence on what does not take effect


@dataclass(frozen=True)
class LanguageServer:
    name: str
    command: str
    extensions: tuple[str, ...]  # in lower case, each with its dot
    args: tuple[str, ...] = ()
    source: str = ""


@dataclass(frozen=True)
class SandboxSettings:
    writable: tuple[Path, ...] = ()
    network: bool = False
    pass_env: tuple[str, ...] = ()  # variables that it gets although they look secret


@dataclass(frozen=True)
class Settings(RunOptions):
    cwd: Path
    root: Path  # the repository's root, else `cwd`
    endpoint: Endpoint
    home: Path | None = None  # None stores nothing
    loads_files: bool = True  # instructions, skills and saved rules; the library loads none
    mode: Mode = Mode.DEFAULT
    add_dirs: tuple[Path, ...] = ()
    rules: tuple[Rule, ...] = ()
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    hooks: tuple[Hook, ...] = ()
    mcp_servers: tuple[McpServer, ...] = ()
    language_servers: tuple[LanguageServer, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # for child processes
    # The rules that a command or skill allows for its request, by its file.
    allowed_tools: Mapping[Path, tuple[str, ...]] = field(default_factory=dict)
    tool_files: tuple[Path, ...] = ()
    builtin_tools: tuple[str, ...] | None = None  # None for all of them
    max_turns: int = DEFAULT_MAX_TURNS
    output_type: "type[BaseModel] | None" = None  # the class that `json_schema` describes
    start_source: Literal["startup", "clear"] = "startup"  # as SessionStart hooks hear it
    new_id: str | None = None  # for the conversation, if it is a new one
    hidden_env: tuple[str, ...] = ()  # variables kept from child processes
    secrets: tuple[str, ...] = field(default=(), repr=False)  # masked in all output
    notices: tuple[str, ...] = ()  # what loading found that the user should hear
    findings: tuple[Finding, ...] = ()
    sources: Mapping[str, str] = field(default_factory=dict)  # by key of config.toml

    @property
    def may_roll_back(self) -> bool:
        return self.atomic or self.attempts > 1
