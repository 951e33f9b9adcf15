"""Reading and stopping background jobs."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from buddy.core.access import Access, Bookkeeping
from buddy.host.jobs import Job
from buddy.tools.base import Arguments, ToolBase, ToolChunk
from buddy.tools.commands.bash import MAX_TIMEOUT_MS, sandbox_advice
from buddy.tools.context import ToolContext


class _JobTool(ToolBase):
    def accesses(self, args: Arguments, ctx: ToolContext) -> Sequence[Access]:
        return [Bookkeeping()]

    def subject(self, args: Arguments) -> str:
        return f"job {args['job_id']}"


class BashOutput(_JobTool):
    name = "BashOutput"
    is_read_only = True

    async def call(
        self, ctx: ToolContext, job_id: int, timeout: Annotated[int, Field(ge=0)] = 10_000
    ) -> ToolChunk:
        """Read a background job's new output and state.

        Args:
            timeout: Milliseconds to wait for some.
        """
        job = ctx.shell.jobs.find(job_id)
        await job.wait_for_output(min(timeout, MAX_TIMEOUT_MS) / 1000)
        return _report(job, ctx)

    def is_polling(self, args: Arguments, ctx: ToolContext) -> bool:
        return any(job.id == args["job_id"] for job in ctx.shell.jobs.running)


class KillShell(_JobTool):
    name = "KillShell"
    is_concurrency_safe = False  # a command that follows expects the job to be gone

    async def call(self, ctx: ToolContext, job_id: int) -> ToolChunk:
        """Stop a background job and all that it started."""
        job = ctx.shell.jobs.find(job_id)
        await job.stop()
        return _report(job, ctx)


def _report(job: Job, ctx: ToolContext) -> ToolChunk:
    output = job.output.take().rstrip("\n")
    advice = sandbox_advice(ctx, output, job.exit_status) if job.sandboxed else ""
    remarks = " ".join(filter(None, (f"Job {job.id} {job.state}.", advice)))
    return ToolChunk(f"{output or '(no new output)'}\n[{remarks}]")
