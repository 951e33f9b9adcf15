"""The Bash tool, and what it shares with PowerShell."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Sequence
from typing import Annotated

from pydantic import Field

from buddy.core.access import Access, RunCommand
from buddy.core.events import CommandOutput, Summary
from buddy.host.shell import CommandResult, Language
from buddy.tools.base import Arguments, ToolBase, ToolChunk
from buddy.tools.context import ToolContext

DEFAULT_TIMEOUT_MS = 120_000
MAX_TIMEOUT_MS = 3_600_000
COMPLAINT_CHARS = 500


class Bash(ToolBase):
    name = "Bash"
    language: Language = "bash"

    async def call(
        self,
        ctx: ToolContext,
        command: str,
        description: str = "",
        timeout: Annotated[int, Field(ge=1)] = DEFAULT_TIMEOUT_MS,
        run_in_background: bool = False,
        outside_sandbox: bool = False,
    ) -> AsyncIterator[ToolChunk]:
        """Run a bash command: tests, builds, git. `cd` lasts between calls; variables do not.
        There is no terminal or stdin. For files, prefer Read, Edit, Glob and Grep.

        Args:
            description: What it does, in a few words.
            timeout: Milliseconds.
            run_in_background: For servers and watchers.
            outside_sandbox: Only after the sandbox blocked it. Asks the user.
        """
        sandboxed = ctx.policy.confines_commands and not outside_sandbox
        if run_in_background:
            job, notes = await ctx.shell.start(command, sandboxed=sandboxed, language=self.language)
            started = f"Started job {job.id}. BashOutput reads its output; KillShell stops it."
            yield ToolChunk("\n".join((*notes, started)), display=Summary(f"job {job.id} started"))
            return
        timeout = min(timeout, MAX_TIMEOUT_MS)
        progress: asyncio.Queue[str | None] = asyncio.Queue()
        running = asyncio.create_task(
            ctx.shell.run(
                command,
                timeout=timeout / 1000,
                sandboxed=sandboxed,
                on_output=progress.put_nowait,
                language=self.language,
            )
        )
        running.add_done_callback(lambda _: progress.put_nowait(None))
        try:
            while (lines := await progress.get()) is not None:
                yield ToolChunk(lines, state="running", is_last=False)
        finally:
            if running.cancel():
                await asyncio.wait([running])
        outcome = running.result()
        advice = sandbox_advice(ctx, outcome.output, outcome.exit_status) if sandboxed else ""
        yield _result(outcome, timeout, advice)

    def accesses(self, args: Arguments, ctx: ToolContext) -> Sequence[Access]:
        outside = args.get("outside_sandbox", False)
        folder = ctx.shell.folder(ctx.policy.confines_commands and not outside)
        return [RunCommand(args["command"], folder, self.language, outside)]

    def subject(self, args: Arguments) -> str:
        return str(args["command"])


def sandbox_advice(ctx: ToolContext, output: str, exit_status: int | None) -> str:
    # A pipe hides a failure's status, but the complaint is then among the last words.
    evidence = output[-COMPLAINT_CHARS:] if exit_status == 0 else output
    if not ctx.shell.sandbox or not (limits := ctx.shell.sandbox.likely_violations(evidence)):
        return ""
    return (
        f"This ran in the sandbox, where {'; and '.join(limits)}. If that is what stopped it, run"
        " it again with outside_sandbox: true, which asks the user."
    )


def _result(outcome: CommandResult, timeout: int, advice: str) -> ToolChunk:
    status = outcome.exit_status
    if status is None:
        ending = (
            f"Stopped after {timeout:,} milliseconds. Pass a longer timeout, or run_in_background"
            " for a server."
        )
    else:
        ending = f"Exit status {status}." if status else ""
    remarks = "".join(f"\n[{remark}]" for remark in (ending, *outcome.notes, advice) if remark)
    output = outcome.output.rstrip("\n")
    shown = "\n".join(filter(None, (output, *outcome.notes)))
    return ToolChunk(
        (output or "(no output)") + remarks,
        state="success" if status == 0 else "error",
        display=CommandOutput(shown, status),
    )


class PowerShell(Bash):
    name = "PowerShell"
    description = "Run a PowerShell 7 command, when the task needs PowerShell. Otherwise like Bash."
    language = "powershell"

    @staticmethod
    def is_installed() -> bool:
        return shutil.which("pwsh") is not None
