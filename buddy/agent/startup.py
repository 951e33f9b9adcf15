"""What happens once, before a conversation's first request in this process."""

import asyncio

from buddy.agent.environment import pin_environment
from buddy.agent.limits import Budget
from buddy.agent.runtime import Run
from buddy.core.conversation import GroupsSet, Pinned
from buddy.core.errors import ToolError, UsageError
from buddy.models.model import ModelClient


async def start(run: Run) -> None:
    runtime = run.runtime
    run.show_notices()
    await require_price(runtime.model, runtime.budget)
    warming = asyncio.create_task(runtime.model.warm_up())  # the rest mostly waits for children
    try:
        await pin_environment(run)
        await runtime.model.start(run.emit)
        await run.prepare_sandbox()
        await _open_groups(run)
        source = "resume" if runtime.settings.resume else runtime.settings.start_source
        context = (await run.hook("SessionStart", source=source)).context
        if context != runtime.conversation.pinned.get("SessionStart", ""):
            runtime.conversation.add(Pinned("SessionStart", context))
        runtime.has_started = True
    finally:
        warming.cancel()  # its thread goes on, and the first request joins it


async def require_price(model: ModelClient, budget: Budget) -> None:
    if budget.limit_usd is not None and not await model.has_price():
        raise UsageError(
            f"--max-budget-usd needs a price, and that of {model.name!r} is unknown. "
            "State it in config.toml, or limit the run with --max-turns."
        )


async def _open_groups(run: Run) -> None:
    """Open the groups that the settings name, and those that a resumed conversation had open."""
    conversation, opened = run.runtime.conversation, []
    for group in run.runtime.toolkit.tool_groups:
        if group.name in conversation.open_groups or group.starts_open:
            try:
                await group.open()
            except ToolError as error:
                run.warn(f"Could not open {group.name}: {error}")
                continue
            opened.append(group.name)
    if set(opened) != set(conversation.open_groups):
        conversation.add(GroupsSet(tuple(sorted(opened))))
