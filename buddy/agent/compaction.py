"""Keeping a long job inside the context window. The journal still holds everything."""

from collections.abc import Sequence

from buddy.agent.briefing import tell_mode
from buddy.agent.gauge import tokens
from buddy.agent.runtime import Run, Runtime
from buddy.agent.shrinking import cut_to_fit, users_own_words, without_tool_output
from buddy.agent.summary import state_of_work, summarise
from buddy.agent.window import breakdown, fixed_parts, tokens_in_use
from buddy.core.conversation import Compacted
from buddy.core.errors import BuddyError, ModelError
from buddy.core.events import Notice
from buddy.core.messages import AssistantMessage, Message, ToolResult, UserMessage

FULL = 0.8  # of the window; the rest is for the reply
ASSUMED_WINDOW = 128_000
LEAST_ROOM = 200
# Shares of the room that the system prompt and the tools leave for messages:
RECENT, PRUNED, USERS_WORDS, SUMMARY, AFTERWARDS = 0.25, 0.35, 0.35, 0.12, 0.9


async def make_room(run: Run) -> None:
    window = run.runtime.model.context_window
    if window and tokens_in_use(run.runtime) > window * FULL:
        await _compact(run, _room(run.runtime))


async def recover_from_overflow(overflow: ModelError, run: Run) -> None:
    """The estimate was too low or the window is unknown, so aim well below what was refused."""
    refused = tokens(run.runtime.conversation.messages)
    try:
        await _compact(run, min(_room(run.runtime), refused // 2 + LEAST_ROOM))
    except BuddyError as error:  # the endpoint's own words may name another cause
        raise ModelError(f"{error}\n{overflow}", "overflow", status=overflow.status) from overflow


async def compact_on_request(run: Run, focus: str) -> None:
    messages = run.runtime.conversation.messages
    if not any(isinstance(message, AssistantMessage) for message in messages):
        raise BuddyError("There is nothing to compact yet.")
    head = await _condensed(messages, _room(run.runtime), run, focus)
    if tokens(head) >= tokens(messages):
        run.emit(Notice("The conversation is no longer than its summary, so it stays as it is."))
    else:
        _replace(run, head, kept=0)


async def _compact(run: Run, room: int) -> None:
    messages = run.runtime.conversation.messages
    cut = _start_of_recent(messages, int(room * RECENT))
    if tokens(m for m in messages[cut:] if isinstance(m, AssistantMessage)) > room * PRUNED:
        cut = len(messages)  # a reply, such as a huge Write, cannot be cut, only summarised
    old, recent = messages[:cut], messages[cut:]
    head = without_tool_output(old)
    if tokens(head) > room * PRUNED:
        head = await _condensed(old, room, run)
    kept = len(recent)
    if tokens(head + recent) > room * AFTERWARDS:
        recent, kept = cut_to_fit(recent, int(room * AFTERWARDS) - tokens(head)), 0
        run.warn("The latest input or output is too long for the context window, so it was cut.")
    if (left := tokens(head + recent)) >= tokens(messages) or left > _room(run.runtime):
        raise _cannot_shrink(run.runtime)
    _replace(run, head if kept else head + recent, kept)


async def _condensed(old: Sequence[Message], room: int, run: Run, focus: str = "") -> list[Message]:
    run.emit(Notice("Summarising the conversation to make room."))
    words, were_cut = users_own_words(old, max(int(room * USERS_WORDS), LEAST_ROOM))
    if were_cut:
        run.warn("Your earlier messages no longer all fit: attached text is cut first.")
    summary = await summarise(old, int(room * SUMMARY), room, focus, run)
    return [*words, summary, *state_of_work(run.runtime, int(room * SUMMARY))]


def _replace(run: Run, head: Sequence[Message], kept: int) -> None:
    before = tokens_in_use(run.runtime)
    run.runtime.conversation.add(Compacted(tuple(head), kept))
    tell_mode(run)
    after = tokens_in_use(run.runtime)
    run.emit(Notice(f"Compacted the context from about {before:,} to {after:,} tokens."))


def _room(runtime: Runtime) -> int:
    """How much the messages may take, in the estimate's own units."""
    fixed = sum(fixed_parts(runtime).values())
    estimate = fixed + runtime.gauge.estimate(runtime.conversation.messages)
    undercount = tokens_in_use(runtime) / max(estimate, 1)
    room = int((runtime.model.context_window or ASSUMED_WINDOW) * FULL / max(undercount, 1)) - fixed
    if room < LEAST_ROOM:
        raise _cannot_shrink(runtime)
    return room


def _start_of_recent(messages: Sequence[Message], budget: int) -> int:
    """The latest step, and as many before it as fit. A call stays with its results."""
    start, size = None, 0
    for position in reversed(range(len(messages))):
        message = messages[position]
        size += tokens([message])
        if size > budget and start is not None:
            break
        is_aside = isinstance(message, UserMessage) and message.author == "buddy"
        if not (is_aside or isinstance(message, ToolResult)):
            start = position
    return start or 0


def _cannot_shrink(runtime: Runtime) -> BuddyError:
    parts = sorted(breakdown(runtime).items(), key=lambda part: -part[1])
    sizes = ", ".join(f"{name} {size:,}" for name, size in parts if size)
    window = runtime.model.context_window
    return BuddyError(
        f"The context is too big for the model's window{f' of {window:,} tokens' if window else ''}"
        f", and compaction cannot shrink it. In tokens: {sizes}. Shorten the largest part "
        "(--tools limits the tools), or use a model with a larger window."
    )
