"""A question from the model to the person."""

from buddy.core.errors import ToolError
from buddy.core.user import AnsweringUser, Question
from buddy.tools.base import Arguments, BookkeepingTool
from buddy.tools.context import ToolContext
from buddy.tools.invoke import call_sync_or_async


class AskUser(BookkeepingTool):
    name = "AskUser"

    def subject(self, args: Arguments) -> str:
        return str(args["question"])

    async def call(self, ctx: ToolContext, question: str, options: list[str]) -> str:
        """Ask the user to choose, when only they can decide. They may also answer freely."""
        if not isinstance(ctx.user, AnsweringUser):
            raise ToolError("Nobody can answer. Choose sensibly, and say what you assumed.")
        answer = await call_sync_or_async(ctx.user.answer, Question(question, tuple(options)))
        return f"The user answered: {answer}" if answer else "The user declined to answer."
