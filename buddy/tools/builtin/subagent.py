"""Handing a search to a helper with a context of its own."""

from collections.abc import Sequence

from buddy.core.access import Access, Bookkeeping
from buddy.core.errors import ToolError
from buddy.core.text import cut_end
from buddy.tools.base import Arguments, ToolBase
from buddy.tools.context import ToolContext


class Subagent(ToolBase):
    name = "Agent"
    is_read_only = True

    def accesses(self, args: Arguments, ctx: ToolContext) -> Sequence[Access]:
        return [Bookkeeping()]  # each of the subagent's own calls is judged when it is made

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
