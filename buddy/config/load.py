"""Merging flags, variables and files into one `Settings`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from buddy.config.checks import Warn
from buddy.config.config_file import ConfigFile, read_config
from buddy.config.foreign import claude_rules, mcp_json_servers
from buddy.config.presets import known_providers
from buddy.config.project import Project, read_project, tool_files_in
from buddy.config.resolve import Endpoints, key_variables, resolve_endpoint
from buddy.config.settings import (
    DEFAULT_MAX_TURNS,
    Endpoint,
    Flags,
    Hook,
    LanguageServer,
    McpServer,
    SandboxSettings,
    Settings,
)
from buddy.config.storage import CONFIG_NAME, buddy_home, full_path, project_root, read_text
from buddy.config.trust import offer_for, saved_rules
from buddy.core.errors import UsageError
from buddy.core.permission import Mode, Origin, PermissionBehavior, Rule, parse_mode


def load_settings(flags: Flags, cwd: Path, *, needs_model: bool = True) -> Settings:
    """The settings for `cwd`. Without `needs_model`, an unusable endpoint is left blank."""
    notices: list[str] = []
    warn = notices.append
    home, cwd = buddy_home(), cwd.resolve()
    user = read_config(home / CONFIG_NAME)
    project = _project_in_effect(cwd, user, flags.trust, warn)
    root, configs = project.root, (user, project.config)
    values = {**user.values, **project.config.values}
    try:
        endpoint = resolve_endpoint(
            flags, configs, project.env_file, warn if needs_model else lambda notice: None
        )
    except UsageError as error:
        if needs_model:
            # What was skipped may be the very reason why the model or its key is missing.
            raise type(error)("\n".join([*notices, str(error)])) from None
        endpoint = Endpoint("", "")
    if flags.permission_mode is not None:
        values["permission_mode"] = parse_mode(flags.permission_mode)
    return Settings(
        cwd=cwd,
        root=root,
        endpoint=endpoint,
        home=home,
        mode=values.get("permission_mode", Mode.DEFAULT),
        add_dirs=tuple(_added_dir(typed, cwd) for typed in flags.add_dirs),
        rules=(
            *_configured_rules(flags, configs),
            *claude_rules(cwd, root, warn),
            *saved_rules(home, root),
        ),
        sandbox=_sandbox(configs, root, flags),
        hooks=tuple(_hooks(configs)),
        mcp_servers=_mcp_servers(user, project, _flag_servers(flags, cwd)),
        language_servers=_language_servers(configs),
        tool_files=_tool_files(flags, cwd, home, project),
        builtin_tools=flags.tools,
        system_prompt=flags.system_prompt,
        append_system_prompt=flags.append_system_prompt or "",
        keep_jobs=flags.keep_jobs,
        max_turns=flags.max_turns or values.get("max_turns", DEFAULT_MAX_TURNS),
        max_budget_usd=flags.max_budget_usd,
        verify=flags.verify or (values.get("verify") if flags.interactive else None),
        atomic=flags.atomic,
        attempts=flags.attempts,
        protect=flags.protect,
        max_seconds=flags.max_seconds,
        json_schema=flags.json_schema,
        persist=flags.persist,
        resume=flags.resume,
        shows_cost=flags.shows_cost,
        hidden_env=tuple(name for name in key_variables(endpoint) if name not in flags.pass_env),
        secrets=_secrets(endpoint, configs),
        notices=tuple(notices),
        sources=_sources(flags, configs),
    )


def load_endpoints(flags: Flags, cwd: Path) -> Endpoints:
    """The endpoints that a conversation in `cwd` can switch to, as the settings are now."""
    user = read_config(buddy_home() / CONFIG_NAME)
    project = _project_in_effect(cwd.resolve(), user, flags.trust, warn=lambda notice: None)
    configs = (user, project.config)
    first = resolve_endpoint(flags, configs, project.env_file, warn=lambda notice: None)
    return Endpoints(first, configs, project.env_file)


def _project_in_effect(cwd: Path, user: ConfigFile, trust: bool, warn: Warn) -> Project:
    project = read_project(cwd, project_root(cwd), user, warn)
    offer = None if trust else offer_for(project, user.path.parent)
    if not offer:
        return project
    warn(
        f"This project is not trusted, so Buddy ignores {', '.join(offer.digests)} (deny and ask"
        " rules still apply). Run `buddy` here to review and trust it, or pass --trust."
    )
    return project.untrusted()


def _sources(flags: Flags, configs: Sequence[ConfigFile]) -> dict[str, str]:
    flagged = [key for key in ("permission_mode", "max_turns", "verify") if getattr(flags, key)]
    in_files = {key: str(config.path) for config in configs for key in config.values}
    return in_files | {key: "--" + key.replace("_", "-") for key in flagged}


def _added_dir(typed: str, cwd: Path) -> Path:
    path = full_path(typed, cwd)
    if path.is_dir():
        return path
    raise UsageError(f"--add-dir: {typed} is not a folder.")


def _configured_rules(flags: Flags, configs: Sequence[ConfigFile]) -> Iterator[Rule]:
    yield from (Rule(PermissionBehavior.ALLOW, text, "--allow") for text in flags.allow)
    yield from (Rule(PermissionBehavior.DENY, text, "--deny") for text in flags.deny)
    for config in configs:
        for behavior, texts in config.values.get("permissions", {}).items():
            for text in texts:
                yield Rule(PermissionBehavior(behavior), text, str(config.path), Origin.SETTINGS)


def _hooks(configs: Sequence[ConfigFile]) -> Iterator[Hook]:
    for config in configs:
        yield from (
            Hook(**each, source=str(config.path)) for each in config.values.get("hooks", ())
        )


def _sandbox(configs: Sequence[ConfigFile], root: Path, flags: Flags) -> SandboxSettings:
    writable: list[Path] = []
    network = False
    for config in configs:
        table = config.values.get("sandbox", {})
        writable += [full_path(typed, root) for typed in table.get("writable", ())]
        network = table.get("network", network)
    return SandboxSettings(tuple(writable), network, flags.pass_env)


def _flag_servers(flags: Flags, cwd: Path) -> Iterator[McpServer]:
    def refuse(problem: str) -> None:
        raise UsageError(problem)

    for typed in flags.mcp_configs:
        if typed.lstrip().startswith("{"):
            yield from mcp_json_servers(typed, "--mcp-config", refuse)
        else:
            yield from mcp_json_servers(read_text(cwd / typed), typed, refuse)


def _mcp_servers(
    user: ConfigFile, project: Project, flagged: Iterator[McpServer]
) -> tuple[McpServer, ...]:
    def tables(config: ConfigFile) -> Iterator[McpServer]:
        servers: dict[str, Any] = config.values.get("mcp_servers", {})
        return (McpServer(name, str(config.path), **table) for name, table in servers.items())

    weakest_first = (*tables(user), *project.mcp_servers, *tables(project.config), *flagged)
    return tuple({server.name: server for server in weakest_first}.values())


def _language_servers(configs: Sequence[ConfigFile]) -> tuple[LanguageServer, ...]:
    servers = {
        name: LanguageServer(name, source=str(config.path), **server)
        for config in configs
        for name, server in config.values.get("language_servers", {}).items()
    }
    return tuple(servers.values())


def _tool_files(flags: Flags, cwd: Path, home: Path, project: Project) -> tuple[Path, ...]:
    found = (*tool_files_in(home), *project.tool_files, *flags.tool_files)
    return tuple(dict.fromkeys(full_path(str(path), cwd) for path in found))


def _secrets(endpoint: Endpoint, configs: Sequence[ConfigFile]) -> tuple[str, ...]:
    """The key in use, and the saved ones, which a command could print with config.toml."""
    keys = [endpoint.api_key, *(config.values.get("api_key") for config in configs)]
    keys.append(endpoint.fallback.api_key if endpoint.fallback else None)
    for provider in known_providers(configs).values():
        keys.append(provider.api_key)
        keys += [
            value.split()[-1]  # without "Bearer"
            for name, value in provider.headers.items()
            if re.search("auth|key|token|secret", name, re.IGNORECASE)
        ]
    return tuple(dict.fromkeys(filter(None, keys)))
