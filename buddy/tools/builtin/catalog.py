"""Which built-in tools exist. A new one is a file in this folder and a row here."""

from collections.abc import Sequence

from buddy.config.skills import Skill
from buddy.core.errors import UsageError
from buddy.core.text import did_you_mean
from buddy.tools.base import ToolBase
from buddy.tools.builtin.ask_user import AskUser
from buddy.tools.builtin.bash import Bash
from buddy.tools.builtin.edit import Edit
from buddy.tools.builtin.glob import Glob
from buddy.tools.builtin.grep import Grep
from buddy.tools.builtin.jobs import BashOutput, KillShell
from buddy.tools.builtin.powershell import PowerShell
from buddy.tools.builtin.read import Read
from buddy.tools.builtin.skill import SkillTool
from buddy.tools.builtin.subagent import Subagent
from buddy.tools.builtin.tasks import TaskCreate, TaskList, TaskUpdate
from buddy.tools.builtin.web_fetch import WebFetch
from buddy.tools.builtin.write import Write

CORE = (Read, Write, Edit, Glob, Grep, Bash)
EXTRA = (BashOutput, KillShell, TaskCreate, TaskList, TaskUpdate, AskUser, Subagent, WebFetch)
CORE_NAMES = frozenset(tool.name for tool in CORE)
ALL_NAMES = [tool.name for tool in (*CORE, *EXTRA, PowerShell, SkillTool)]


def builtin_tools(wanted: Sequence[str] | None, skills: Sequence[Skill]) -> list[ToolBase]:
    tools: list[ToolBase] = [tool() for tool in (*CORE, *EXTRA)]
    tools += [PowerShell()] if PowerShell.is_installed() else []
    tools += [SkillTool(skills)] if any(skill.for_model for skill in skills) else []
    for name in wanted or ():
        if name.lower() not in map(str.lower, ALL_NAMES):
            raise UsageError(
                f"--tools: {name!r} is no built-in tool.{did_you_mean(name, ALL_NAMES)} "
                f"They are: {', '.join(ALL_NAMES)}."
            )
    return [t for t in tools if wanted is None or t.name.lower() in map(str.lower, wanted)]
