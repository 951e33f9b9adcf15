"""Skills: folders with a SKILL.md, whose text reaches the model only when it is used."""

import re
from dataclasses import dataclass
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

AGENT_FOLDERS = (".buddy", ".agents", ".claude")
FILE_NAME = "skill.md"  # in any letter case

_NAME = re.compile(r"\w[\w.:-]{0,63}")


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    path: Path  # the SKILL.md, in a folder whose links are resolved
    body: str = ""
    argument_hint: str = ""
    for_user: bool = True
    for_model: bool = True

    def expand(self, arguments: str) -> str:
        folder = sendable(str(self.path.parent))
        body = truncate(self.body or self.description, self.path)
        body = body.replace("${CLAUDE_SKILL_DIR}", folder)
        # In a skill that announces no arguments, `$1` belongs to some shell or awk example.
        body = substitute_arguments(body, arguments, numbered=bool(self.argument_hint))
        return f"Follow the skill {self.name}. The files that it names are in {folder}\n\n{body}"


def find_skills(cwd: Path, root: Path, home: Path | None, warn: Warn) -> list[Skill]:
    """Every skill of the project and the user. Of two with one name, the nearer wins."""
    found: dict[str, Skill] = {}
    for directory in document_dirs("skills", AGENT_FOLDERS, cwd, root, home):
        for path in directory.walk(FILE_NAME, warn):
            if path.name.lower() != FILE_NAME:
                continue
            try:
                skill = _load(directory, path)
            except UsageError as error:
                warn(skip_notice(path, error))
            else:
                found.setdefault(skill.name, skill)
    return list(found.values())


def _load(directory: DocumentDir, path: Path) -> Skill:
    document = parse_document(directory.read(path, is_markdown))
    name = document.text("name")
    return Skill(
        name=name if _NAME.fullmatch(name) else "-".join(sendable(path.parent.name).split()),
        description=document.description,
        path=path.parent.resolve() / path.name,
        body=document.body,
        argument_hint=document.text("argument-hint"),
        for_user=document.flag("user-invocable", True),
        for_model=not document.flag("disable-model-invocation", False),
    )
