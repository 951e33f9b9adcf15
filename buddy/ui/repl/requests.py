"""Sending what the user typed: a request with its attachments, or a command of their own."""

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from buddy.agent.attach import attach_file
from buddy.agent.runtime import Runtime
from buddy.core.errors import ToolError, UsageError
from buddy.core.events import CommandOutput, ToolFinished, ToolProgress, ToolStarted
from buddy.core.messages import Block, TextBlock, ToolCall, ToolResult, UserMessage, failure
from buddy.core.permission import Mode
from buddy.core.text import counted, cut_middle, sendable
from buddy.ui.render.calls import checklist_view
from buddy.ui.repl.dialog import Dialog

if TYPE_CHECKING:
    from buddy.ui.repl.chat import Chat

MOST_FILES_NAMED = 3
GO_AHEAD = "Go ahead with the plan."
PLAN_CHOICES = {
    "Yes, and ask before each change": Mode.DEFAULT,
    "Yes, and accept edits": Mode.ACCEPT_EDITS,
    "Yes, in auto mode (edits, and commands in the sandbox)": Mode.AUTO,
}
_MENTION = re.compile(r'(?<!\S)@(?:"([^"]+)"|(\S+))')


async def compose(chat: "Chat", text: str, template: Callable[[str], str] = str) -> UserMessage:
    """Naming a file approves reading it, so only the user's own `text` can attach one."""
    printer, locate = chat.view.printer, chat.runtime.context.locate
    pastes = chat.screen.draft.pastes_in(text).items()
    attachments: list[Block] = [TextBlock(f"{label}\n{pasted}") for label, pasted in pastes]
    for typed in dict.fromkeys(quoted or bare for quoted, bare in _MENTION.findall(text)):
        names = (typed, typed.rstrip(".,;:!?)'，。；：！？）"))
        path = next((name for name in names if os.path.lexists(locate(name))), None)
        if path is None and re.search(r"[./]\w", typed):  # so not a decorator or a handle
            printer.warn(f"@{names[1]} is not attached: there is no such file.")
        elif path is not None and not locate(path).is_dir():  # the model can list a folder
            try:
                attachments += await attach_file(chat.runtime, path)
                printer.aside(f"  attached {path}")
            except ToolError as error:
                printer.warn(f"@{path} is not attached: {error}")
    return UserMessage(template(text), tuple(attachments))


async def send_request(chat: "Chat", message: UserMessage) -> None:
    await _reply(chat, message)
    while chat.runtime.steering:  # sent just as the reply ended
        message = chat.runtime.steering.popleft().message
        chat.view.printer.echo(message.text)
        await _reply(chat, message)
    if chat.runtime.policy.mode is Mode.PLAN:
        await _offer_to_go_ahead(chat)


async def _reply(chat: "Chat", message: UserMessage) -> None:
    view, runtime = chat.view, chat.runtime
    tasks_before, earlier_reply = dict(runtime.conversation.tasks), chat.agent.last_reply
    view.activity.begin()
    chat.is_replying = True
    try:
        await chat.agent.reply(message, on_event=view.on_event)
    finally:
        chat.is_replying = False
        view.transcript.settle()
        if runtime.conversation.tasks != tasks_before:
            view.printer.block(checklist_view(runtime.conversation.tasks.values()))
        if (reply := chat.agent.last_reply) is not earlier_reply and reply.changed_files:
            view.printer.note(_changes(runtime, reply.changed_files))
        chat.screen.ring_if_away()


def _changes(runtime: Runtime, paths: Sequence[str]) -> str:
    names = [runtime.context.short(Path(path)) for path in paths[:MOST_FILES_NAMED]]
    if more := len(paths) - len(names):
        names.append(f"and {more:,} more")
    undo = " · /diff shows, /undo takes back" if runtime.checkpoints else ""
    return f"Changed {counted(len(paths), 'file')}: {', '.join(names)}{undo}"


async def _offer_to_go_ahead(chat: "Chat") -> None:
    options, no = [*PLAN_CHOICES, "No, keep planning"], len(PLAN_CHOICES)
    dialog = Dialog("Go ahead with this plan?", options, no=no, is_optional=True)
    if (option := (await chat.view.ask(dialog)).option) != no:
        chat.agent.set_mode(PLAN_CHOICES[options[option]])
        chat.inbox.insert(0, GO_AHEAD)


async def run_own_command(chat: "Chat", command: str) -> None:
    """It needs no approval, and undo leaves its changes alone: it is the user's own."""
    if not command:
        raise UsageError("Type a command after the !, such as !git status.")
    emit, call = chat.view.on_event, ToolCall("own", "Shell", json.dumps({"command": command}))
    finished = ToolFinished(call, command, failure(call, "Interrupted."))
    emit(ToolStarted(call, command))
    try:
        outcome = await chat.runtime.shell.run(
            command, timeout=None, on_output=lambda text: emit(ToolProgress(call, text))
        )
        output = TextBlock(cut_middle(sendable(outcome.output)) or "(no output)")
        display = CommandOutput(outcome.output, outcome.exit_status)
        finished = ToolFinished(call, command, ToolResult(call.id, call.name, (output,)), display)
    finally:
        chat.view.activity.on_event(finished)
        chat.view.transcript.show_whole(finished)
    said = f"I ran `{command}` myself. It ended with exit status {outcome.exit_status} and printed:"
    chat.runtime.conversation.add(UserMessage(sendable(said), (output,)))
