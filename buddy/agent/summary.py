"""What stands in for the part of a conversation that compaction removes."""

from collections.abc import Sequence

from buddy.agent.gauge import text_tokens
from buddy.agent.runtime import Run, Runtime
from buddy.agent.shrinking import cut_text
from buddy.core.errors import ModelError
from buddy.core.events import Event, Retrying
from buddy.core.messages import AssistantMessage, Message, UserMessage, reminder, text_of
from buddy.core.text import cut_end, cut_middle
from buddy.models.model import ModelRequest
from buddy.tools.builtin.tasks import list_tasks

MAX_CHUNKS = 4
INSTRUCTIONS = (
    "Summarise this log of a coding session for the assistant who must carry on: what was learnt, "
    "decided and done, what failed, and what comes next. Keep exact names and paths. "
    "Write at most {words} words, and only the summary."
)


async def summarise(
    messages: Sequence[Message], budget: int, room: int, focus: str, run: Run
) -> UserMessage:
    log = "\n".join(map(_logged, messages))
    system = INSTRUCTIONS.format(words=min(budget // 2, 1000))
    try:
        summary = await _by_model(log, system + (focus and f" Focus on: {focus}"), room, run)
    except ModelError as error:
        run.warn(f"The model wrote no summary, so an excerpt stands in for it. {error}")
        summary = ""
    return reminder(
        "The conversation was compacted. Above are the user's earlier messages. Files must be "
        f"read again before they are changed. The work so far:\n{cut_text(summary or log, budget)}"
    )


async def _by_model(log: str, system: str, room: int, run: Run) -> str:
    """In chunks, as the log may be larger than the window."""

    def show_retries(event: Event) -> None:
        if isinstance(event, Retrying):
            run.emit(event)

    chunk_tokens = room * 3 // 4
    log = cut_text(log, chunk_tokens * MAX_CHUNKS)
    step = len(log) // (text_tokens(log) // chunk_tokens + 1) + 1
    summary = ""
    for start in range(0, len(log), step):
        chunk = UserMessage(f"{summary}\n\n{log[start : start + step]}".strip())
        replied = await run.runtime.model.complete(ModelRequest(system, [chunk]), show_retries)
        run.spend(replied.usage)
        summary = cut_text(replied.message.text, room - chunk_tokens)
    return summary


def _logged(message: Message) -> str:
    if isinstance(message, AssistantMessage):
        calls = (f"called {call.name} {cut_end(call.arguments, 300)}" for call in message.calls)
        return "assistant: " + "\n".join([message.text, *calls]).strip()
    if isinstance(message, UserMessage):
        return f"{message.author}: {cut_middle(text_of(message.content), 10_000)}"
    return f"{message.name} gave: {cut_middle(message.text, 1000)}"


def state_of_work(runtime: Runtime, budget: int) -> list[UserMessage]:
    """Facts that carry over word for word, rather than through a summary."""
    conversation = runtime.conversation
    groups = [g for g in runtime.toolkit.tool_groups if g.name in conversation.open_groups]
    sections = {
        "Tasks": list_tasks(conversation.tasks.values()) if conversation.tasks else "",
        "Files changed": "\n".join(conversation.changed_files),
        **{f"Instructions of the group {group.name}": group.instructions for group in groups},
    }
    state = "\n\n".join(f"{title}:\n{text}" for title, text in sections.items() if text)
    return [reminder(cut_text(state, max(budget, 200)))] if state else []
