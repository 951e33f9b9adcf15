"""Running the user's own check of the work."""

import json
import uuid

from buddy.agent.runtime import Run, Runtime
from buddy.agent.sandboxing import prepare_sandbox
from buddy.core.access import RunCommand
from buddy.core.display import CommandOutput
from buddy.core.errors import UsageError
from buddy.core.events import Emit, ToolFinished, ToolProgress, ToolStarted
from buddy.core.messages import TextBlock, ToolCall, ToolResult, failure
from buddy.core.text import sendable

TIMEOUT = 30 * 60
NAME = "Verify"


async def check(command: str, run: Run) -> str | None:
    """Return what went wrong, or None. On screen it looks like any call."""
    runtime, cwd = run.runtime, run.runtime.settings.cwd
    call = ToolCall(f"verify_{uuid.uuid4().hex}", NAME, json.dumps({"command": command}))
    await prepare_sandbox(run)
    sandboxed = runtime.policy.confines_commands
    run.emit(ToolStarted(call, command))
    finished = ToolFinished(call, command, failure(call, "Interrupted."))
    try:
        async with run.changing([RunCommand(command, cwd)]):
            outcome = await runtime.shell.run(
                command,
                timeout=TIMEOUT,
                sandboxed=sandboxed,
                on_output=lambda text: run.emit(ToolProgress(call, text)),
                cwd=cwd,  # not wherever the model's `cd` left the shell
            )
        status, notes = outcome.exit_status, list(outcome.notes)
        run.verified = status == 0
        sandbox = runtime.shell.sandbox if sandboxed and not run.verified else None
        if walls := sandbox and sandbox.walls(outcome.output):
            notes.append(f"The check ran in the sandbox, where {'; and '.join(walls)}.")
        output = sendable("\n".join([outcome.output.rstrip("\n"), *notes]))
        result = ToolResult(call.id, NAME, (TextBlock(output),), is_error=not run.verified)
        finished = ToolFinished(call, command, result, CommandOutput(output, status))
    finally:
        run.emit(finished)
    ending = "timed out" if status is None else f"failed with exit status {status}"
    return None if run.verified else f"The user's check `{command}` {ending}:\n{output}"


async def run_check(runtime: Runtime, emit: Emit) -> bool:
    """Run the check between requests. The model hears of a failure."""
    if not runtime.verify:
        raise UsageError("No check is set. Give one as /verify COMMAND.")
    run = Run(runtime, emit)
    run.remind(await check(runtime.verify, run))
    return bool(run.verified)
