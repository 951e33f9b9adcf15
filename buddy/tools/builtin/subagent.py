"""Handing a search to a helper with a context of its own."""

from buddy.core.errors import ToolError
from buddy.core.text import cut_end
from buddy.tools.base import Arguments, BookkeepingTool
from buddy.tools.context import ToolContext


class Subagent(BookkeepingTool):  # each of the subagent's own calls is judged when it is made
    name = "Agent"
    is_concurrency_safe = True

    def subject(self, args: Arguments) -> str:
        return str(args["description"] or cut_end(args["prompt"], 60))

    async def call(self, ctx: ToolContext, prompt: str, description: str = "") -> str:
        """Have a read-only subagent do a broad search and report back. Several can run at once.

        Args:
            prompt: The whole task; it sees nothing else
        """
        if not ctx.delegate:
            raise ToolError("No subagent can start here. Do the search yourself.")
        return await ctx.delegate(prompt, ctx.emit)
