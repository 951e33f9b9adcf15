"""What front ends can read of the open conversation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from buddy.agent.agent import Agent
from buddy.agent.tokens import tokens_in_use
from buddy.core.conversation import Task
from buddy.core.errors import ToolError
from buddy.core.events import Event, ModelReplied, Reply, Steered, TextDelta
from buddy.core.messages import AssistantMessage, ToolCall, Usage, UserMessage
from buddy.core.permission import Mode
from buddy.tools.builtin import SkillTool
from buddy.tools.schema import parse_arguments


@dataclass(frozen=True)
class Status:
    session_id: str
    mode: Mode
    model: str
    tokens: int  # of the context, in use
    window: int | None
    usage: Usage  # of the whole conversation
    last_reply: Reply
    tasks: Sequence[Task]
    jobs: int  # that still run
    verify: str | None
    tools: Sequence[str]
    skills: Sequence[str]
    is_stored: bool  # so it can be resumed


def status_of(agent: Agent) -> Status:
    runtime, conversation = agent.runtime, agent.runtime.conversation
    tools = runtime.toolkit.offered(conversation.open_groups)
    return Status(
        session_id=agent.session_id,
        mode=runtime.policy.mode,
        model=runtime.model.name,
        tokens=tokens_in_use(runtime),
        window=runtime.model.context_window,
        usage=conversation.usage,
        last_reply=agent.last_reply,
        tasks=list(conversation.tasks.values()),
        jobs=runtime.shell.running_jobs,
        verify=runtime.verify,
        tools=[tool.name for tool in tools],
        skills=[name for tool in tools if isinstance(tool, SkillTool) for name in tool.skills],
        is_stored=runtime.settings.persist and bool(conversation.requests),
    )


def history_of(agent: Agent) -> Iterator[Event]:
    """What was said, as the events that showed it."""
    for message in agent.runtime.conversation.messages:
        if isinstance(message, UserMessage) and message.author == "user" and message.text:
            yield Steered(message)
        elif isinstance(message, AssistantMessage) and message.text:
            yield TextDelta(message.text)
            yield ModelReplied(message, Usage())


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """A call's arguments, or none if the model sent no valid JSON."""
    try:
        return dict(parse_arguments(call))
    except ToolError:
        return {}


def money(usd: float | None) -> str:
    return "unknown" if usd is None else f"${usd:.2f}" if usd >= 0.1 else f"${usd:.4f}"
