"""What the user has approved for a project: its own settings, and rules saved as "always".

A fresh clone runs nothing: what a project would run or loosen waits for the user's trust.
A repository's worktrees share their records.
"""

import hashlib
import json
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from buddy.config import checks
from buddy.config.checks import silent
from buddy.config.config_file import editing_user_config, read_config
from buddy.config.foreign import ForeignFile
from buddy.config.project import Project, read_project
from buddy.config.storage import (
    CONFIG_NAME,
    buddy_home,
    is_file,
    locked,
    parse_json,
    project_root,
    read_text,
    refuse_newer,
    sha256_of,
    stored_name,
    worktrees,
    write_private,
)
from buddy.core.errors import UsageError
from buddy.core.permission import Origin, PermissionBehavior, Rule
from buddy.core.text import printable

VERSION = 2
FIRST_SERVER_KEYS = ("command", "args", "env", "url", "headers", "description", "open")
_FORMAT = checks.table(
    {
        "version": checks.count,
        "root": checks.string,
        "trusted": checks.table_of(checks.string),
        "allow": checks.list_of(checks.text),
    }
)


@dataclass
class ProjectRecord:
    trusted: dict[str, str] = field(default_factory=dict)  # a digest by file, as it was approved
    allow: list[str] = field(default_factory=list)


def record_path(home: Path, root: Path) -> Path:
    return home / "projects" / f"{stored_name(root)}.json"


def read_record(home: Path, root: Path) -> ProjectRecord:
    path = record_path(home, root)
    if not is_file(path):
        return ProjectRecord()
    data = checks.any_table(parse_json(read_text(path), path), str(path))
    refuse_newer(data, VERSION, path)
    try:
        data = _FORMAT(data, "")
    except UsageError as error:
        raise UsageError(f"{path}: {error} Mend the file or delete it.") from None
    return ProjectRecord(data.get("trusted", {}), list(data.get("allow", ())))


@contextmanager
def editing_record(home: Path, root: Path) -> Iterator[ProjectRecord]:
    path = record_path(home, root)
    with locked(path, home):
        record = read_record(home, root)
        yield record
        # Version 2 added only this kind of rule, so the first release can read any other record.
        version = VERSION if any(text.startswith("Network(") for text in record.allow) else 1
        data = {"version": version, "root": str(root), **vars(record)}
        write_private(path, json.dumps(data, indent=2) + "\n")


@dataclass(frozen=True)
class Offer:
    """What a project asks the user to trust."""

    root: Path
    items: tuple[str, ...]  # a line for each thing that would take effect
    digests: Mapping[str, str]  # by file, of what those lines stand for


@dataclass(frozen=True)
class _FileToTrust:
    """One file that needs trust."""

    name: str  # from the project's root
    digest: str  # of the part of it that needs trust
    lines: tuple[str, ...]  # that part in words


def pending_trust(cwd: Path, accepted: Collection[tuple[str, str]] = ()) -> Offer | None:
    """What to ask the user before loading the settings for `cwd`, if anything."""
    home, cwd = buddy_home(), cwd.resolve()
    user = read_config(home / CONFIG_NAME)
    project = read_project(cwd, project_root(cwd), user, warn=silent)
    return split_by_trust(project, home, accepted)[1]


def grant_trust(offer: Offer) -> None:
    """Trust what was shown. If a file has changed since, it is offered again."""
    with editing_record(buddy_home(), offer.root) as record:
        record.trusted |= offer.digests
    # So that it outlasts a linked worktree, yet displaces nothing trusted on another branch.
    with editing_record(buddy_home(), worktrees(offer.root)[0]) as record:
        record.trusted = {**offer.digests, **record.trusted}


def digests_of(project: Project) -> frozenset[tuple[str, str]]:
    """Each file that needs trust, with its digest."""
    return frozenset((request.name, request.digest) for request in _requests(project))


def split_by_trust(
    project: Project, home: Path, accepted: Collection[tuple[str, str]]
) -> tuple[Project, Offer | None]:
    """The part of a project that is in effect, and what waits for an answer, if anything.

    Buddy's own files and `.mcp.json` are trusted as a whole: when one changes, everything waits.
    Any other agent's file waits alone, and so does what an earlier release did not read.
    """
    requests = [request for request in _requests(project) if request.lines]
    records = [read_record(home, tree) for tree in worktrees(project.root)] if requests else []
    trusted = {item for record in records for item in record.trusted.items()}.union(accepted)
    waiting = {r.name: r for r in requests if (r.name, r.digest) not in trusted}
    if not waiting:
        return project, None
    foreign, alone = [], set()
    for file in project.foreign:
        name = _name(file.path, project.root)
        kept = file.restrictions() if name in waiting else file
        if name == ".mcp.json" and name in waiting and name in dict(trusted):
            kept = _as_first_read(file)
            if (name, _digest(kept.values["mcp_servers"])) not in trusted:
                continue
        foreign.append(kept)
        alone.add(name)
    if waiting.keys() <= alone:
        return replace(project, foreign=tuple(foreign)), _offer(project.root, [*waiting.values()])
    return project.untrusted(), _offer(project.root, requests)


def _as_first_read(file: ForeignFile) -> ForeignFile:
    """A `.mcp.json` as the first release read it, which is what was trusted then."""
    servers = {
        name: {key: value for key, value in server.items() if key in FIRST_SERVER_KEYS}
        for name, server in file.values["mcp_servers"].items()
        if server.get("type") != "sse"
    }
    return replace(file, values={"mcp_servers": servers}, folder=None)


def _offer(root: Path, requests: Sequence[_FileToTrust]) -> Offer:
    lines = (f"{request.name}: {line}" for request in requests for line in request.lines)
    items = tuple(printable(line).replace("\n", r"\n") for line in lines)
    return Offer(root, items, {request.name: request.digest for request in requests})


def _requests(project: Project) -> Iterator[_FileToTrust]:
    def request(path: Path, content: Any, lines: Iterable[str]) -> _FileToTrust:
        return _FileToTrust(_name(path, project.root), _digest(content), tuple(lines))

    for file in (project.config, *project.foreign):
        values = {key: value for key, value in file.values.items() if key != "version"}
        values["allow"] = values.pop("permissions", {}).get("allow", ())
        is_mcp_json = file.path == project.root / ".mcp.json"
        yield request(
            file.path, values.get("mcp_servers") if is_mcp_json else values, _describe(values)
        )

    if project.tool_files:
        # The helpers beside a tool file count too, as it may import them.
        for path in sorted(filter(is_file, project.tool_files[0].parent.rglob("*.py"))):
            yield request(path, sha256_of(path), ["Python code, which runs when Buddy starts"])

    env_file = project.env_file
    if env_file and project.env_file_is_tracked:
        yield request(env_file.path, env_file.values, _describe(env_file.values))


def _name(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix()


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _describe(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in values.items():
        if key == "hooks" and not prefix:
            yield from (f"on {hook['event']}, run {hook['command']}" for hook in value)
        elif key == "allow" and not prefix:
            yield from (f"allow {rule}" for rule in value)
        elif key == "allowed_tools":
            yield f"while it is used, allow {', '.join(value)}"
        elif key == "mcp_servers" and not prefix:
            yield from (_describe_server(name, server) for name, server in value.items())
        elif isinstance(value, Mapping):
            yield from _describe(value, f"{prefix}{key}.")
        elif key.lower().endswith(("_key", "_token")):
            yield f"{prefix}{key} = (a key)"
        else:
            yield f"{prefix}{key} = {json.dumps(value, ensure_ascii=False)}"


def _describe_server(name: str, server: Mapping[str, Any]) -> str:
    """A server in one line, with its variables and headers: they can load code or leak a key."""
    start = server.get("url") or shlex.join([server["command"], *server.get("args", ())])
    parts = ("env", "headers", "oauth")
    extras = [f"{k}={v}" for part in parts for k, v in server.get(part, {}).items()]
    start += f" in {server['cwd']}" if "cwd" in server else ""
    return f"MCP server {name}: {start}" + (f" with {', '.join(extras)}" if extras else "")


def saved_rules(home: Path, root: Path) -> list[Rule]:
    texts = (text for tree in worktrees(root) for text in read_record(home, tree).allow)
    return [_rule(home, root, text) for text in dict.fromkeys(texts)]


def save_rule(home: Path, root: Path, text: str) -> Rule:
    with editing_record(home, worktrees(root)[0]) as record:
        if text not in record.allow:
            record.allow.append(text)
    return _rule(home, root, text)


def remove_rule(home: Path, root: Path, rule: Rule) -> None:
    """Remove a rule from the file of Buddy's that holds it. A project's file is never edited."""
    if rule.origin is Origin.SAVED:
        trees = [tree for tree in worktrees(root) if rule.text in read_record(home, tree).allow]
        for tree in trees or [root]:
            with editing_record(home, tree) as record:
                _remove(rule, record.allow)
    elif rule.source == str(home / CONFIG_NAME):
        with editing_user_config(home) as document:
            _remove(rule, document.get("permissions", {}).get(rule.behavior, []))
    else:
        raise UsageError(f"{rule.text} comes from {rule.source}. Remove it there.")


def _remove(rule: Rule, texts: list[str]) -> None:
    matching = [text for text in texts if text.strip() == rule.text]
    if not matching:
        raise UsageError(f"{rule.text} is no entry of its own in {rule.source}. Edit that file.")
    for text in matching:
        texts.remove(text)


def _rule(home: Path, root: Path, text: str) -> Rule:
    return Rule(
        PermissionBehavior.ALLOW, text, str(record_path(home, worktrees(root)[0])), Origin.SAVED
    )
