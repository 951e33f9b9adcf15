"""The public API, for type checkers. At run time `__init__.py` loads each name lazily."""

from buddy.agent.agent import Agent
from buddy.assemble import create_agent
from buddy.core.access import ReachHost, ReadPath, RunCommand, WritePath
from buddy.core.errors import BuddyError, LimitError, ModelError, ToolError, UsageError
from buddy.core.events import (
    CallStreaming,
    Denial,
    Event,
    Finished,
    ModelReplied,
    Nested,
    Notice,
    ReasoningDelta,
    Reply,
    Retrying,
    Steered,
    TextDelta,
    ToolFinished,
    ToolProgress,
    ToolStarted,
)
from buddy.core.messages import ImageBlock, TextBlock, Usage
from buddy.core.permission import PermissionBehavior, PermissionDecision
from buddy.core.user import Approval, ApprovalRequest, Question, User
from buddy.tools.base import Invocation, ToolBase, ToolChunk
from buddy.tools.builtin.ask_user import AskUser
from buddy.tools.builtin.bash import Bash
from buddy.tools.builtin.edit import Edit
from buddy.tools.builtin.glob import Glob
from buddy.tools.builtin.grep import Grep
from buddy.tools.builtin.jobs import BashOutput, KillShell
from buddy.tools.builtin.powershell import PowerShell
from buddy.tools.builtin.read import Read
from buddy.tools.builtin.subagent import Subagent
from buddy.tools.builtin.tasks import TaskCreate, TaskList, TaskUpdate
from buddy.tools.builtin.web_fetch import WebFetch
from buddy.tools.builtin.write import Write
from buddy.tools.context import ToolContext
from buddy.tools.function import FunctionTool
from buddy.tools.toolkit import ToolGroup, Toolkit

__version__: str
__all__ = [
    "Agent",
    "Approval",
    "ApprovalRequest",
    "AskUser",
    "Bash",
    "BashOutput",
    "BuddyError",
    "CallStreaming",
    "Denial",
    "Edit",
    "Event",
    "Finished",
    "FunctionTool",
    "Glob",
    "Grep",
    "ImageBlock",
    "Invocation",
    "KillShell",
    "LimitError",
    "ModelError",
    "ModelReplied",
    "Nested",
    "Notice",
    "PermissionBehavior",
    "PermissionDecision",
    "PowerShell",
    "Question",
    "ReachHost",
    "Read",
    "ReadPath",
    "ReasoningDelta",
    "Reply",
    "Retrying",
    "RunCommand",
    "Steered",
    "Subagent",
    "TaskCreate",
    "TaskList",
    "TaskUpdate",
    "TextBlock",
    "TextDelta",
    "ToolBase",
    "ToolChunk",
    "ToolContext",
    "ToolError",
    "ToolFinished",
    "ToolGroup",
    "ToolProgress",
    "ToolStarted",
    "Toolkit",
    "Usage",
    "UsageError",
    "User",
    "WebFetch",
    "Write",
    "WritePath",
    "create_agent",
]
