"""What happens once, before a conversation's first request in this process."""

import asyncio

from buddy.agent.limits import Budget
from buddy.agent.runtime import Run
from buddy.core.conversation import GroupsSet
from buddy.core.errors import ToolError, UsageError
from buddy.models.model import Model


async def start(run: Run) -> None:
    runtime = run.runtime
    run.show_notices()
    await require_price(runtime.model, runtime.budget)
    warming = asyncio.create_task(runtime.model.warm_up())  # the rest mostly waits for children
    try:
        await runtime.model.start(run.emit)
        await run.prepare_sandbox()
        await _open_groups(run)
        source = "resume" if runtime.settings.resume else "startup"
        run.pending_context.append((await run.hook("SessionStart", source=source)).context)
    finally:
        warming.cancel()  # its thread goes on, and the first request joins it


async def require_price(model: Model, budget: Budget) -> None:
    if budget.limit_usd is not None and not await model.has_price():
        raise UsageError(
            f"--max-budget-usd needs a price, and that of {model.name!r} is unknown. "
            "State it in config.toml, or limit the run with --max-turns."
        )


async def _open_groups(run: Run) -> None:
    """Those that the settings open, and those that a resumed conversation had open."""
    conversation, opened = run.runtime.conversation, []
    for group in run.runtime.toolkit.tool_groups:
        was_open = group.name in conversation.open_groups
        if was_open or group.starts_open:
            try:
                instructions = await group.open()
            except ToolError as error:
                run.warn(f"Could not open {group.name}: {error}")
                continue
            opened.append(group.name)
            run.pending_context.append("" if was_open else instructions)
    if set(opened) != set(conversation.open_groups):
        conversation.add(GroupsSet(tuple(sorted(opened))))
