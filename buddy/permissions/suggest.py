"""The narrow allow rule that "don't ask again" would add."""

import re
from pathlib import Path

from buddy.permissions.modes import Kind
from buddy.permissions.need import Need, Target
from buddy.permissions.patterns import GUARDED, escape_command, escape_path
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
