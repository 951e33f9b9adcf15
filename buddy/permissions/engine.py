"""The one function that turns a call, the mode and the rules into ALLOW, ASK or DENY."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buddy.core.access import Access, Bookkeeping, ReachHost, ReadPath, RunCommand, WritePath
from buddy.core.permission import Mode, PermissionBehavior, PermissionDecision, Rule
from buddy.permissions.modes import (
    ALLOW,
    ASK,
    DENY,
    GUARDED,
    Connection,
    Kind,
    Need,
    Target,
    normal_host,
)
from buddy.permissions.patterns import HOST, IPV6, escape_command, escape_path
from buddy.permissions.policy import Policy

LONGEST_COMMAND = 300  # a longer one will not come again, and nobody would read the rule

# Starts of commands that mean one job, whatever follows. Any other command is remembered whole.
_ROUTINE = re.compile(
    r"""(\w+=[\w./:-]*\ )* (timeout\ \w+\ )?
    ((uv|poetry|pdm|pipenv|hatch)\ run\ |bundle\ exec\ |(npx|bunx)\ )?
    ([\w./-]*/)?
    ( (python[\d.]*\ -m\ )?(pytest|unittest|mypy|pyright|flake8|pylint|black|isort|tox|nox)
    | (python[\d.]*\ -m\ )?ruff\ (check|format)
    | jest|vitest|mocha|tsc|eslint|prettier|rspec|rubocop|phpunit|ctest|shellcheck|gofmt
    | (npm|pnpm|yarn|bun)\ (test|build|lint|run\ \w[\w:.-]*)
    | (cargo|go|dotnet|swift|mix|deno|mvnw?|gradlew?)\ (build|test|check|clippy|fmt|vet|lint)
    | (make|just)\ \w[\w.-]*
    | git\ (add|commit|status)
    | ls|pwd|echo|mkdir|touch
    )(?=\ |$)""",
    re.VERBOSE,
)


def suggest(policy: Policy, tool_name: str, need: Need) -> str | None:
    if need.connection:
        to = need.connection
        host = f"[{to.host}]" if ":" in to.host else to.host
        return f"Network({host}:{to.port})" if to.is_private else f"Network({host})"
    if need.line and need.line.typed:
        return tool_name
    if need.line and (need.part or not need.target):
        shell = "Bash" if need.line.shell == "bash" else "PowerShell"
        if need.part and need.kind not in GUARDED and (start := _ROUTINE.match(need.part.text)):
            return f"{shell}({start[0]} *)"
        if need.part and need.part.is_open_ended and need.kind.changes:
            return None  # `Bash(sh)` or `Bash(xargs rm)` would allow far more than was seen
        command = need.part.text if need.part else need.line.command.strip()
        is_readable = 0 < len(command) <= LONGEST_COMMAND and command.isprintable()
        return f"{shell}({escape_command(command)})" if is_readable else None
    if need.target:
        tool = "Edit" if need.target.is_written else "Read"
        return f"{tool}({_path_pattern(policy, need.kind, need.target)})"
    return f"WebFetch(domain:{need.host})" if need.host else tool_name


def _path_pattern(policy: Policy, kind: Kind, target: Target) -> str:
    path = Path(target.real)
    folder = next(filter(path.is_relative_to, policy.workspace), None)
    if folder and kind in (Kind.READ, Kind.EDIT):
        return f"{_anchored(policy, folder).removesuffix('/')}/**"
    return _anchored(policy, path)


def _anchored(policy: Policy, path: Path) -> str:
    if path.is_relative_to(policy.root):
        text = "/" + "/".join(path.relative_to(policy.root).parts)
    else:
        text = "//" + path.as_posix().removeprefix("/")
    return re.sub(r"\s$", r"[\g<0>]", escape_path(text))  # a rule's last blank would be trimmed


MOST_REASONS = 3

Ruled = list[tuple[Need, Rule | None]]  # each need, with the rule that decides it


@dataclass(frozen=True)
class Verdict:
    behavior: PermissionBehavior
    reason: str = ""  # for the user and the model
    allow_rules: tuple[str, ...] = ()  # adding these makes the call run; empty if none would
    changes: bool = False  # the call may change files
    rule: Rule | None = None  # the rule that decided, if one did
    wide_rule: str = ""  # would make it run where no narrow rule can; never offered in a dialog


def decide(
    policy: Policy,
    tool_name: str,
    accesses: Sequence[Access],
    *,
    is_read_only: bool,
    opinion: PermissionDecision | None = None,
) -> Verdict:
    needs = [need for access in accesses for need in _needs(policy, access)]
    if not accesses:
        kind, does = (Kind.READ, "reads") if is_read_only else (Kind.CHANGE, "may change things")
        needs = [Need(kind, f"{tool_name} {does}.")]
    ruled = [(need, policy.rule_for(tool_name, need)) for need in needs]
    verdict = _refusal(policy, ruled, opinion)
    if verdict is None and accesses and all(isinstance(each, Bookkeeping) for each in accesses):
        verdict = Verdict(ALLOW)
    verdict = (
        verdict
        or _forced_question(policy, ruled)
        or _by_allow_rules_and_mode(policy, tool_name, ruled, opinion)
    )
    return replace(verdict, changes=any(need.kind.changes for need in needs))


def decide_connection(
    policy: Policy, host: str, port: int, addresses: Sequence[str] = ()
) -> Verdict:
    """Judge a connection out of the sandbox, by the rules alone. `host` resolves to `addresses`."""
    to = Connection(normal_host(host), port, tuple(map(normal_host, addresses)))
    if "*" in to.host or not re.fullmatch(f"{HOST}|{IPV6}", to.host, re.ASCII):
        return Verdict(DENY, f"{host!r} is not a host's name.")  # nor could a rule hold it
    where = ", which is on this machine or a private network" if to.is_private else ""
    need = Need(Kind.APPROVAL, f"A command connects to {to.host}{where}.", connection=to)
    rule = policy.rule_for("Network", need)
    return _by_rule(policy, need, rule) if rule else _question(policy, "Network", [need])


def explain(policy: Policy, command: str) -> str:
    """What would become of a Bash command, and why."""
    verdict = decide(policy, "Bash", [RunCommand(command, policy.cwd)], is_read_only=False)
    asks = "is refused" if policy.mode is Mode.DONT_ASK else "asks"
    outcome = {ALLOW: "runs", ASK: asks, DENY: "is refused"}[verdict.behavior]
    reason = verdict.reason or ("" if verdict.changes else "It only reads.")
    hint = f"To allow it: {', '.join(verdict.allow_rules)}" if verdict.allow_rules else ""
    return " ".join(filter(None, [f"In {policy.mode} mode this {outcome}.", reason, hint]))


def _needs(policy: Policy, access: Access) -> Iterator[Need]:
    match access:
        case ReadPath(path) | WritePath(path):
            yield policy.need_of(Target.at(path, is_written=isinstance(access, WritePath)))
        case RunCommand():
            from buddy.permissions.commands import command_needs  # loads tree-sitter

            yield from command_needs(policy, access)
        case ReachHost(host):
            yield Need(Kind.APPROVAL, f"It contacts {host}.", host=host.lower().rstrip("."))
        case Bookkeeping():
            yield Need(Kind.NOTHING)


def _refusal(policy: Policy, ruled: Ruled, opinion: PermissionDecision | None) -> Verdict | None:
    for need, rule in ruled:
        if rule and rule.behavior is DENY:
            return _by_rule(policy, need, rule)
    if opinion and opinion.behavior is DENY:
        return Verdict(DENY, opinion.message or "The tool refused this call.")
    for need, _ in ruled:
        if need.kind.behavior(policy.mode) is DENY:
            advice = "Nothing may change in plan mode: keep to reading, then present a plan."
            return Verdict(DENY, f"{need.reason} {advice}")
    return None


def _forced_question(policy: Policy, ruled: Ruled) -> Verdict | None:
    """A question that no allow rule can spare the user."""
    for need, rule in ruled:
        if rule and rule.behavior is ASK:
            return _by_rule(policy, need, rule)
    if policy.confines_commands and any(n.line and n.line.outside_sandbox for n, _ in ruled):
        return Verdict(ASK, "It would run outside the sandbox.")
    return None


def _by_allow_rules_and_mode(
    policy: Policy, tool_name: str, ruled: Ruled, opinion: PermissionDecision | None
) -> Verdict:
    allowed_by = next((rule for _, rule in ruled if rule), None)
    open_needs = [need for need, rule in ruled if not rule and _asks(policy, need)]
    if opinion and opinion.behavior is ALLOW and policy.mode is not Mode.ASK:
        return Verdict(ALLOW, opinion.message)
    if opinion and opinion.behavior is ASK:
        wish = Need(Kind.APPROVAL, opinion.message or f"{tool_name} asks for approval.")
        if _asks(policy, wish) and not policy.rule_for(tool_name, wish):
            # Only the tool's bare name would cover this, which is too wide for Bash or Edit.
            is_narrow = not any(need.line or need.target or need.host for need, _ in ruled)
            return Verdict(ASK, wish.reason, (tool_name,) if is_narrow else ())
    if open_needs:
        return _question(policy, tool_name, open_needs)
    if allowed_by:
        reason = f"The allow rule {allowed_by.text} from {allowed_by.source} covers it."
        return Verdict(ALLOW, reason, rule=allowed_by)
    is_confined = policy.confines_commands and any(need.line for need, _ in ruled)
    return Verdict(ALLOW, "The sandbox confines it." if is_confined else "")


def _asks(policy: Policy, need: Need) -> bool:
    if need.line and policy.mode is Mode.AUTO:
        return not policy.sandboxed and need.kind.behavior(Mode.DEFAULT) is ASK
    return need.kind.behavior(policy.mode) is ASK


def _question(policy: Policy, tool_name: str, needs: list[Need]) -> Verdict:
    notable = [need.reason for need in needs if need.kind is not Kind.READ]
    reasons = list(dict.fromkeys(notable or ["In ask mode every call needs approval."]))
    rules = dict.fromkeys(suggest(policy, tool_name, need) for need in needs)
    reason = " ".join(reasons[:MOST_REASONS])
    if None in rules:
        return Verdict(ASK, reason, wide_rule=tool_name)
    return Verdict(ASK, reason, tuple(filter(None, rules)))


def _by_rule(policy: Policy, need: Need, rule: Rule) -> Verdict:
    subject = "this call"
    if need.target:
        subject = policy.describe(need.target)
    elif need.connection:
        subject = need.connection.host
    elif need.part:
        subject = need.part.quoted
    reason = f"The {rule.behavior} rule {rule.text} from {rule.source} covers {subject}."
    return Verdict(rule.behavior, reason, rule=rule)
