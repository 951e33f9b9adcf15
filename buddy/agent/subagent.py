"""A subagent is the same loop over a fresh conversation, with tools that only read."""

from collections import deque
from dataclasses import replace

from buddy.agent.environment import describe_folder
from buddy.agent.loop import run_loop
from buddy.agent.runtime import Run
from buddy.agent.tokens import TokenCounter
from buddy.core.conversation import Conversation
from buddy.core.events import Emit
from buddy.core.messages import UserMessage, reminder
from buddy.core.text import sendable
from buddy.tools.toolkit import Toolkit

TOOLS = ("Read", "Glob", "Grep")
PROMPT = (
    "You search and read the project for another assistant, who sees only your final "
    "answer. Report what you found, briefly, with paths and line numbers."
)


async def run_subagent(parent: Run, prompt: str, emit: Emit) -> str:
    """Return a subagent's report. It has turns of its own, and what it reads unlocks no edit.

    The policy, hooks and budget stay the parent's.
    """
    toolkit = parent.runtime.toolkit
    runtime = replace(
        parent.runtime,
        system_prompt=sendable(f"{PROMPT}\n\n{parent.runtime.root_instructions}".strip()),
        all_tools=Toolkit([t for t in toolkit.tools if t.name in TOOLS], (), toolkit.middleware),
        context=replace(parent.runtime.context, conversation=Conversation(), delegate=None),
        checkpoints=None,
        steering=deque(),
        token_counter=TokenCounter(),
    )
    runtime.conversation.add(reminder(describe_folder(runtime.settings)))
    runtime.conversation.add(UserMessage(sendable(prompt)))
    run = Run(runtime, emit, parent)
    try:
        await run_loop(run)
    finally:
        parent.subagent_turns += run.turns
    return run.text
