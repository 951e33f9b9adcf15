"""Commands: stored prompts that run as `/NAME arguments`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from buddy.config.checks import Warn
from buddy.config.documents import (
    DocumentDir,
    document_dirs,
    is_markdown,
    parse_document,
    skip_notice,
    substitute_arguments,
    truncate,
)
from buddy.core.errors import UsageError
from buddy.core.text import sendable
from buddy.prompts.skills import find_skills

AGENT_FOLDERS = (".buddy", ".claude")

INIT = """\
Draft an AGENTS.md at the root of this repository, for a coding assistant that is new to it.

Look first: the README, the build and test configuration, CI, a few typical source files, and \
any AGENTS.md, CLAUDE.md, .cursorrules or .github/copilot-instructions.md. If there is an \
AGENTS.md, improve it and keep what is still true. If there is only a CLAUDE.md, carry its \
content over, since AGENTS.md is read in its place.

Include the exact commands to build, lint, test and run one test; how the main parts fit \
together; and the conventions and traps that the code does not make obvious. Leave out general \
advice, lists of files, and anything that you did not confirm. Stay under 60 lines."""

REVIEW = """\
Review code changes. Change nothing.

With no arguments below, review the uncommitted changes: `git status --short`, `git diff HEAD` \
and the untracked files. If there are none, review this branch against the default branch. If \
the arguments name another branch, review `git diff HEAD...BRANCH`, or `git diff BRANCH...HEAD` \
if this branch grew from it. Other arguments say what to concentrate on.

Read the code around each change. Report real problems, the worst first: bugs, lost data, \
security holes, broken callers, missing tests. For each give file:line, the case that goes \
wrong, and the fix. Leave style alone. If you find nothing, say so."""


@dataclass(frozen=True)
class Command:
    name: str
    description: str
    expand: Callable[[str], str]  # from what was typed after the name to the request
    argument_hint: str = ""


BUILT_IN = (
    Command("init", "Draft an AGENTS.md from this repository", partial(substitute_arguments, INIT)),
    Command(
        "review",
        "Review the uncommitted changes or a branch",
        partial(substitute_arguments, REVIEW),
        "[branch]",
    ),
)


def find_commands(cwd: Path, root: Path, home: Path | None, warn: Warn) -> dict[str, Command]:
    """Every command by name. In a clash the nearer file wins, then a skill, then a built-in."""
    commands = [
        command
        for directory in document_dirs("commands", AGENT_FOLDERS, cwd, root, home)
        for command in _load(directory, warn)
    ]
    # Broken skills are named when the agent loads them.
    for skill in find_skills(cwd, root, home, warn=lambda message: None):
        if skill.for_user:
            commands.append(
                Command(skill.name, skill.description, skill.expand, skill.argument_hint)
            )
    return dict(sorted({c.name: c for c in reversed([*commands, *BUILT_IN])}.items()))


def _load(directory: DocumentDir, warn: Warn) -> Iterator[Command]:
    for path in filter(is_markdown, directory.walk("", warn)):
        if path.stem.lower() == "readme":
            continue
        try:
            document = parse_document(directory.read(path, is_markdown))
        except UsageError as error:
            warn(skip_notice(path, error))
            continue
        name = ":".join(path.relative_to(directory.folder).with_suffix("").parts)
        yield Command(
            "-".join(sendable(name).split()),
            document.description,
            partial(substitute_arguments, truncate(document.body or document.description, path)),
            document.text("argument-hint"),
        )
