"""Finding out whether the sandbox works, the first time that `auto` needs it."""

from buddy.agent.runtime import Run
from buddy.core.permission import Mode


async def prepare_sandbox(run: Run) -> None:
    runtime = run.runtime
    if runtime.policy.mode is Mode.AUTO and runtime.sandbox:
        problem = await runtime.sandbox.problem()
        runtime.policy.sandboxed, runtime.sandbox = problem is None, None
        if problem:
            run.warn(f"There is no working sandbox, so auto mode asks about commands. {problem}")
