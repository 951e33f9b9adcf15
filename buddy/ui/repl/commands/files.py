"""Commands about what was done to the files: see it, check it, take it back.

Restoring blocks the prompt on purpose, so that Esc cannot abandon it half-way.
"""

from buddy.core.conversation import Rewound
from buddy.core.errors import UsageError
from buddy.core.text import counted
from buddy.host.threads import in_thread
from buddy.ui.render.diff import diff_view
from buddy.ui.render.rows import literal
from buddy.ui.repl.chat import Chat
from buddy.undo.checkpoints import Checkpoints, Restored
from buddy.undo.log import NothingToUndoError

# Whether each takes back the files, and the conversation.
REWINDS = {
    "The files and the conversation": (True, True),
    "Only the files": (True, False),
    "Only the conversation": (False, True),
}


async def undo(chat: Chat, arguments: str) -> None:
    _report(chat, _checkpoints(chat).undo(_is_forced(arguments)))


async def redo(chat: Chat, arguments: str) -> None:
    _report(chat, _checkpoints(chat).redo(_is_forced(arguments)))


async def diff(chat: Chat, arguments: str) -> None:
    if arguments not in ("", "all"):
        raise UsageError("/diff takes `all` or nothing.")
    checkpoints, printer = _checkpoints(chat), chat.view.printer
    printed_before = printer.count
    for request in chat.runtime.conversation.requests if arguments else [None]:
        diffs = await in_thread(checkpoints.diffs, request.number if request else None)
        if diffs and request:
            printer.note(f"Request {request.number}: {request.text}")
        for each in diffs:
            printer.block(diff_view(each))
    if printer.count == printed_before:
        printer.note("There are no changes to show.")


async def rewind(chat: Chat, arguments: str) -> None:
    conversation, view, force = chat.runtime.conversation, chat.view, _is_forced(arguments)
    if not (requests := conversation.requests[::-1]):
        raise UsageError("There is no earlier request to return to.")
    position = await view.pick("Return to just before which request?", [r.text for r in requests])
    request, (files, talk) = requests[position], (False, True)
    if chat.runtime.checkpoints:
        files, talk = [*REWINDS.values()][await view.pick("Take back what?", [*REWINDS])]
    if files:
        try:
            _report(chat, _checkpoints(chat).rewind(request.number, force))
        except NothingToUndoError as nothing:
            view.printer.note(str(nothing))
    if talk:
        conversation.add(Rewound(request.number))
        view.printer.note(f"The model has forgotten {counted(position + 1, 'request')}.")
        if not request.text.endswith("…"):  # only the start of a long one is kept
            chat.screen.draft.put_back(request.text)


async def verify(chat: Chat, command: str) -> None:
    runtime, printer = chat.runtime, chat.view.printer
    if command == "off":
        runtime.verify = None
        printer.note("No check runs now.")
        return
    runtime.verify = command or runtime.verify
    outcome = "passed" if await chat.agent.run_check(chat.view.on_event) else "failed"
    printer.note(f"The check {outcome}. It runs after each request that changes files.")


def _checkpoints(chat: Chat) -> Checkpoints:
    if not chat.runtime.checkpoints:
        raise UsageError("No changes are recorded with --no-session-persistence.")
    return chat.runtime.checkpoints


def _is_forced(arguments: str) -> bool:
    if arguments not in ("", "--force"):
        raise UsageError("This command takes --force or nothing.")
    return bool(arguments)


def _report(chat: Chat, restored: Restored) -> None:
    chat.view.printer.block(literal("\n".join(restored.lines)))
