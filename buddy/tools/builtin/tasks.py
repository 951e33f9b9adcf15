"""The model's checklist for a job of several steps."""

from collections.abc import Iterable
from dataclasses import replace

from buddy.core.conversation import Task, TaskStatus
from buddy.core.display import Checklist
from buddy.core.errors import ToolError
from buddy.tools.base import Arguments, BookkeepingTool, ToolChunk
from buddy.tools.context import ToolContext


def list_tasks(tasks: Iterable[Task]) -> str:
    lines = (f"#{t.id} [{t.status}] {t.subject}: {t.description}".removesuffix(": ") for t in tasks)
    return "\n".join(lines) or "There are no tasks."


def _with_checklist(text: str, ctx: ToolContext) -> ToolChunk:
    return ToolChunk(text, display=Checklist(tuple(ctx.conversation.tasks.values())))


class TaskCreate(BookkeepingTool):
    name = "TaskCreate"

    def subject(self, args: Arguments) -> str:
        return str(args["subject"])

    async def call(self, ctx: ToolContext, subject: str, description: str = "") -> ToolChunk:
        """Add a step to the checklist that the user sees. For jobs of 3 or more steps."""
        task = Task(max(ctx.conversation.tasks, default=0) + 1, subject, description)
        ctx.conversation.add(task)
        return _with_checklist(f"Created task #{task.id}.", ctx)


class TaskList(BookkeepingTool):
    name = "TaskList"

    async def call(self, ctx: ToolContext) -> ToolChunk:
        """Show the checklist."""
        return _with_checklist(list_tasks(ctx.conversation.tasks.values()), ctx)


class TaskUpdate(BookkeepingTool):
    name = "TaskUpdate"

    def subject(self, args: Arguments) -> str:
        return f"#{args['task_id']} {args['status'] or ''}".strip()

    async def call(
        self,
        ctx: ToolContext,
        task_id: int,
        status: TaskStatus | None = None,
        subject: str | None = None,
    ) -> ToolChunk:
        """Update a step as you start and finish it."""
        tasks = ctx.conversation.tasks
        if not (task := tasks.get(task_id)):
            raise ToolError(f"There is no task #{task_id}.\n{list_tasks(tasks.values())}")
        task = replace(task, status=status or task.status, subject=subject or task.subject)
        ctx.conversation.add(task)
        return _with_checklist(f"Task #{task.id} is {task.status}.", ctx)
