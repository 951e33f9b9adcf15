"""Finding out whether the sandbox works, the first time that `auto` needs it."""

from buddy.agent.runtime import Run
from buddy.core.permission import Mode


async def prepare_sandbox(run: Run) -> None:
    runtime = run.runtime
    if runtime.policy.mode is Mode.AUTO and runtime.shell.sandbox and not runtime.has_tried_sandbox:
        problem = await runtime.shell.sandbox.problem()
        runtime.policy.sandboxed, runtime.has_tried_sandbox = problem is None, True
        if problem:
            run.warn(f"There is no working sandbox, so auto mode asks about commands. {problem}")
