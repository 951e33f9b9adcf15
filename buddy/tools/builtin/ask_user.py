"""A question from the model to the person."""

from collections.abc import Sequence

from buddy.core.access import Access, Bookkeeping
from buddy.core.errors import ToolError
from buddy.core.user import AnsweringUser, Question
from buddy.tools.base import Arguments, ToolBase
from buddy.tools.context import ToolContext


class AskUser(ToolBase):
    name = "AskUser"
    is_read_only = True
    is_concurrency_safe = False

    def accesses(self, args: Arguments, ctx: ToolContext) -> Sequence[Access]:
        return [Bookkeeping()]

    def subject(self, args: Arguments) -> str:
        return str(args["question"])

    async def call(self, ctx: ToolContext, question: str, options: list[str]) -> str:
        """Ask the user to choose, when only they can decide. They may also answer freely."""
        if not isinstance(ctx.user, AnsweringUser):
            raise ToolError("Nobody can answer. Choose sensibly, and say what you assumed.")
        answer = await ctx.user.answer(Question(question, tuple(options)))
        return f"The user answered: {answer}" if answer else "The user declined to answer."
