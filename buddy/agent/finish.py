"""Deciding whether an answer ends the request, or goes back to the model."""

import json
import re
import uuid

from buddy.agent.runtime import Run, Runtime
from buddy.core.access import RunCommand
from buddy.core.errors import BuddyError, LimitError, StructuredOutputError, UsageError
from buddy.core.events import CommandOutput, Emit, ToolFinished, ToolProgress, ToolStarted
from buddy.core.messages import AssistantMessage, TextBlock, ToolCall, ToolResult, failure
from buddy.core.text import sendable
from buddy.models.stream import leaks_call
from buddy.tools.schema import describe_errors, parse_json, schema_errors

CHECK_TIMEOUT = 30 * 60
MAX_OBJECTIONS = 3  # for each cause
_FENCED = re.compile(r"^```(?:json)?[ \t]*\n(.*?)^```", re.DOTALL | re.MULTILINE)


async def check(command: str, run: Run) -> str | None:
    """Return what went wrong, or None. On screen it looks like any call."""
    runtime, cwd = run.runtime, run.runtime.settings.cwd
    call = ToolCall(f"verify_{uuid.uuid4().hex}", "Verify", json.dumps({"command": command}))
    await run.prepare_sandbox()
    sandboxed = runtime.policy.confines_commands
    run.emit(ToolStarted(call, command))
    finished = ToolFinished(call, command, failure(call, "Interrupted."))
    try:
        async with run.changing([RunCommand(command, cwd)]):
            outcome = await runtime.shell.run(
                command,
                timeout=CHECK_TIMEOUT,
                sandboxed=sandboxed,
                on_output=lambda text: run.emit(ToolProgress(call, text)),
                cwd=cwd,  # not wherever the model's `cd` left the shell
            )
        status, notes = outcome.exit_status, list(outcome.notes)
        run.verified = status == 0
        sandbox = runtime.shell.sandbox if sandboxed and not run.verified else None
        if limits := sandbox and sandbox.likely_violations(outcome.output):
            notes.append(f"The check ran in the sandbox, where {'; and '.join(limits)}.")
        output = sendable("\n".join([outcome.output.rstrip("\n"), *notes]))
        result = ToolResult(call.id, "Verify", (TextBlock(output),), is_error=not run.verified)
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


async def review_answer(answer: AssistantMessage, run: Run) -> str | None:
    if answer.is_cut_off:
        raise LimitError(
            "The answer was cut off at the model's output limit. Ask for less, or raise "
            "--max-output-tokens.",
            "output",
        )
    if leaks_call(answer):
        return _ask_for_a_real_call(run)
    if run.parent:
        return None
    # The check comes last, so that nothing changes the files after it has passed.
    return (
        _schema_objection(answer, run)
        or await _stop_hook_objection(run)
        or await _check_objection(run)
    )


def _may_object(run: Run, cause: str) -> bool:
    run.objections[cause] += 1
    return run.objections[cause] <= MAX_OBJECTIONS


def _ask_for_a_real_call(run: Run) -> str:
    run.text = ""
    if not _may_object(run, "leak"):
        raise BuddyError(
            "The model keeps writing tool calls as text, so they were not run. "
            "Check the server's tool-call parser, or choose another model."
        )
    run.warn("The model wrote a tool call as text. Asking for a real one.")
    return "You wrote a tool call as text, so nothing ran. Make it again as a real tool call."


def _schema_objection(answer: AssistantMessage, run: Run) -> str | None:
    if (schema := run.runtime.settings.json_schema) is None:
        return None
    fenced = _FENCED.search(answer.text)
    try:
        value = parse_json(fenced[1] if fenced else answer.text)
        problems = describe_errors(schema_errors(value, schema))
    except ValueError as error:
        problems = [f"it is not JSON ({error})"]
    if not problems:
        run.structured_output = value
        return None
    complaint = f"The answer does not fit the JSON Schema: {'; '.join(problems)}."
    if not _may_object(run, "schema"):
        raise StructuredOutputError(complaint)
    run.warn(complaint)
    return f"{complaint} Answer again with the JSON value alone."


async def _stop_hook_objection(run: Run) -> str | None:
    if not run.runtime.hooks.has("Stop"):
        return None
    async with run.changing():
        outcome = await run.hook("Stop", stop_hook_active=run.objections["hook"] > 0)
    if outcome.blocked is None or outcome.stop is not None:
        return None
    if not _may_object(run, "hook"):
        run.warn(f"Stopping although a Stop hook still objects: {outcome.blocked}")
        return None
    run.warn(f"A Stop hook sent the model back: {outcome.blocked}")
    return f"A Stop hook says that you are not done: {outcome.blocked}"


async def _check_objection(run: Run) -> str | None:
    command, is_watched = run.runtime.verify, run.runtime.context.user is not None
    if not command or (is_watched and not run.changed_files):
        return None
    failure = await check(command, run)
    if failure and _may_object(run, "check"):
        return f"{failure}\nFix the cause, without weakening the check."
    return None
