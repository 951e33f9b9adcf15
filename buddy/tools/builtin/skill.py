"""The tool that lists the skills, and loads one when the model asks."""

from collections.abc import Sequence

from buddy.config.skills import Skill
from buddy.core.access import Access, Bookkeeping
from buddy.core.display import Summary
from buddy.core.errors import ToolError
from buddy.core.text import counted, cut_end, did_you_mean
from buddy.tools.base import Arguments, ToolBase, ToolChunk
from buddy.tools.context import ToolContext

DESCRIPTIONS_BUDGET = 8_000  # characters, for all skills together
SHORTEST_USEFUL_DESCRIPTION = 30


class SkillTool(ToolBase):
    name = "Skill"
    is_read_only = True

    def __init__(self, skills: Sequence[Skill]) -> None:
        self.skills = {skill.name: skill for skill in skills if skill.for_model}
        self.description = (
            "Load a skill's instructions. Do so first whenever one fits the task.\n"
            + _listing(list(self.skills.values()))
        )

    def call(self, ctx: ToolContext, skill: str, args: str = "") -> ToolChunk:
        name = skill.strip().removeprefix("/")
        if name not in self.skills:
            hint = did_you_mean(name, self.skills) or " This tool's description lists them."
            raise ToolError(f"There is no skill named {name}.{hint}")
        if not ctx.policy.can_read(self.skills[name].path):
            raise ToolError(f"The user's rules keep the file of {name} closed. Go on without it.")
        text = self.skills[name].expand(args)
        return ToolChunk(text, display=Summary(counted(text.count("\n") + 1, "line")))

    def accesses(self, args: Arguments, ctx: ToolContext) -> Sequence[Access]:
        return [Bookkeeping()]

    def subject(self, args: Arguments) -> str:
        return str(args["skill"])


def _listing(skills: Sequence[Skill]) -> str:
    """Over the budget the longest descriptions are cut first, and at last only names remain."""
    limit = left = DESCRIPTIONS_BUDGET
    for done, length in enumerate(sorted(len(skill.description) for skill in skills)):
        limit = left // (len(skills) - done)
        if length > limit:
            break
        left -= length
    if limit < SHORTEST_USEFUL_DESCRIPTION:
        return ", ".join(skill.name for skill in skills)
    return "\n".join(f"- {skill.name}: {cut_end(skill.description, limit)}" for skill in skills)
