"""What the model is told between steps: the user's words, and what changed around it."""

from dataclasses import replace

from buddy.agent.runtime import Run, Runtime
from buddy.core.errors import BuddyError
from buddy.core.events import Steered
from buddy.core.messages import TextBlock, UserMessage, reminder, text_of
from buddy.core.permission import Mode
from buddy.core.text import sendable

_MODE_NEWS = {mode: f"The permission mode is now {mode}." for mode in Mode} | {
    Mode.PLAN: "Plan mode is on: read and search, but change nothing. "
    "End by presenting a plan for the user to approve."
}
_MODE_BY_REMINDER = {reminder(news).text: mode for mode, news in _MODE_NEWS.items()}


async def deliver_steering(run: Run) -> None:
    flush_reminders(run)
    steering = run.runtime.steering
    while steering:
        message = steering[0]  # it stays queued if the run is interrupted while a hook runs
        try:
            context = await run_prompt_hooks(message, run)
        except BuddyError as refusal:
            run.warn(str(refusal))
        else:
            append_user_message(message, context, run)
            run.emit(Steered(message))
        steering.popleft()


def flush_reminders(run: Run) -> None:
    run.show_notices()
    while run.pending_context:
        run.remind(run.pending_context.pop(0))
    announce_mode(run)


async def run_prompt_hooks(message: UserMessage, run: Run) -> str:
    """Let the hooks refuse a message, or return the context that they add to it."""
    outcome = await run.hook("UserPromptSubmit", prompt=sendable(text_of(message.content)))
    for reason in (outcome.blocked, outcome.stop):
        if reason is not None:
            raise BuddyError(f"A UserPromptSubmit hook blocked the request. {reason}".strip())
    return outcome.context


def append_user_message(message: UserMessage, context: str, run: Run) -> None:
    run.remind(context)
    attachments = tuple(
        TextBlock(sendable(block.text)) if isinstance(block, TextBlock) else block
        for block in message.attachments
    )
    sent = replace(message, text=sendable(message.text), attachments=attachments)
    run.runtime.conversation.add(sent)


def announce_mode(run: Run) -> None:
    """A message rather than a new system prompt, which would void the provider's cache."""
    mode = run.runtime.policy.mode
    if mode is not _mode_last_told(run.runtime) and not run.parent:
        run.remind(_MODE_NEWS[mode])


def _mode_last_told(runtime: Runtime) -> Mode:
    """Read from the messages, so that it holds after compaction, rewinding and resuming."""
    for message in reversed(runtime.conversation.messages):
        if type(message) is UserMessage and message.text in _MODE_BY_REMINDER:
            return _MODE_BY_REMINDER[message.text]
    first = runtime.settings.mode
    return Mode.DEFAULT if first is Mode.PLAN else first  # only plan mode changes the job
