"""Commands that change which conversation goes on, or how."""

from dataclasses import replace

from buddy.core.errors import BuddyError, UsageError
from buddy.core.permission import THIS_CONVERSATION
from buddy.host.threads import in_thread
from buddy.sessions.store import list_sessions
from buddy.ui.repl.chat import Chat


async def leave(chat: Chat, arguments: str) -> None:
    chat.screen.leave()


async def clear(chat: Chat, arguments: str) -> None:
    await _reopen(chat, None)
    chat.view.printer.note("This is a new conversation. /resume opens an earlier one.")


async def resume(chat: Chat, wanted: str) -> None:
    settings = chat.runtime.settings
    if not wanted:
        stored = (
            await in_thread(list_sessions, settings.home, settings.cwd) if settings.home else []
        )
        if not (others := [info for info in stored if info.id != chat.agent.session_id]):
            chat.view.printer.note("There is no other conversation in this folder.")
            return
        titles = [f"{info.updated:%b %d %H:%M}  {info.title}" for info in others]
        wanted = others[await chat.view.pick("Resume which conversation?", titles)].id
    if chat.agent.session_id.startswith(wanted):
        raise UsageError("That conversation is the open one.")
    await _reopen(chat, wanted)


async def _reopen(chat: Chat, session_id: str | None) -> None:
    """The mode, model, check and saved rules are the user's choice for now, so they stay."""
    runtime = chat.runtime
    settings = runtime.settings
    rules = tuple(rule for rule in runtime.policy.rules if rule.source != THIS_CONVERSATION)
    await chat.open(
        replace(settings, resume=session_id, rules=rules, verify=runtime.verify, notices=())
    )
    chat.agent.set_mode(runtime.policy.mode)
    if chat.chosen_model:
        await chat.agent.switch_model(chat.chosen_model)


async def model(chat: Chat, name: str) -> None:
    current = chat.runtime.model
    if not name:
        chat.view.activity.doing = "Listing models"
        try:
            names = sorted({*await current.list_models(), current.name})
        except BuddyError as error:
            raise UsageError(
                f"The model is {current.name}, and /model NAME switches. "
                f"The others could not be listed: {error}"
            ) from error
        labels = [f"{each} (in use)" if each == current.name else each for each in names]
        name = names[await chat.view.pick("Which model?", labels, names.index(current.name))]
    await chat.agent.switch_model(name)
    chat.chosen_model = name
    chat.view.printer.note(f"The model is now {name}.")


async def compact(chat: Chat, focus: str) -> None:
    chat.view.activity.doing = "Compacting"
    await chat.agent.compact(focus, chat.view.on_event)
