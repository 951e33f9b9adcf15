"""Skills: folders with a SKILL.md, whose text reaches the model only when it is used."""

import re
from dataclasses import dataclass
from pathlib import Path

from buddy.config.checks import Warn
from buddy.core.errors import UsageError
from buddy.core.text import sendable
from buddy.prompts.documents import (
    Shelf,
    fill,
    is_markdown,
    parse_page,
    shelves,
    shortened,
    skipped,
)

OWNERS = (".buddy", ".agents", ".claude")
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
        body = shortened(self.body or self.description, self.path)
        body = body.replace("${CLAUDE_SKILL_DIR}", folder)
        # In a skill that announces no arguments, `$1` belongs to some shell or awk example.
        body = fill(body, arguments, numbered=bool(self.argument_hint))
        return f"Follow the skill {self.name}. The files that it names are in {folder}\n\n{body}"


def find_skills(cwd: Path, root: Path, home: Path | None, warn: Warn) -> list[Skill]:
    """Of two with one name, the nearer to `cwd` wins."""
    found: dict[str, Skill] = {}
    for shelf in shelves("skills", OWNERS, cwd, root, home):
        for path in shelf.walk(FILE_NAME, warn):
            if path.name.lower() != FILE_NAME:
                continue
            try:
                skill = _load(shelf, path)
            except UsageError as error:
                warn(skipped(path, error))
            else:
                found.setdefault(skill.name, skill)
    return list(found.values())


def _load(shelf: Shelf, path: Path) -> Skill:
    page = parse_page(shelf.read(path, is_markdown))
    name = page.text("name")
    return Skill(
        name=name if _NAME.fullmatch(name) else "-".join(sendable(path.parent.name).split()),
        description=page.description,
        path=path.parent.resolve() / path.name,
        body=page.body,
        argument_hint=page.text("argument-hint"),
        for_user=page.flag("user-invocable", True),
        for_model=not page.flag("disable-model-invocation", False),
    )
