"""The person at the prompt, as the agent sees them."""

import json
from collections.abc import Iterator
from dataclasses import replace

from rich.console import Group, RenderableType

from buddy.core.access import RunCommand
from buddy.core.text import printable
from buddy.core.user import Approval, ApprovalRequest, Question
from buddy.ui.render.calls import call_title, display_view
from buddy.ui.render.rows import literal
from buddy.ui.repl.dialog import Dialog
from buddy.ui.repl.view import View

NO, NO_WITH_NOTE = "No", "No, with a note for the model"
RULE_MEANINGS = {"Edit(/**)": "edits to the project's files"}


class PromptUser:
    def __init__(self, view: View) -> None:
        self._view = view

    async def approve(self, request: ApprovalRequest) -> Approval:
        view, rules = self._view, ", ".join(request.allow_rules)
        kind = RULE_MEANINGS.get(rules, rules)
        offered = {
            "Yes": Approval(True),
            f"Yes, and allow {kind} in this conversation": Approval(True, remember="conversation"),
            NO: Approval(False),
            NO_WITH_NOTE: Approval(False),
            # Last, since it lasts: in other agents, 3 is the key for "no".
            f"Yes, and always allow {rules} in this project": Approval(True, remember="project"),
        }
        options = [text for text, answer in offered.items() if rules or not answer.remember]
        # Concealed first, as a key that is cut short would no longer be recognised.
        title = call_title(request.tool_name, view.screen.draft.conceal(request.subject))
        title.truncate(60, overflow="ellipsis")
        dialog = Dialog(
            f"Allow {title.plain}?",
            options,
            request.reason,
            no=options.index(NO),
            write_in=options.index(NO_WITH_NOTE),
        )

        def introduce() -> None:
            details = _details(request, view.printer.console.width)
            view.transcript.introduce(
                request.tool_name, request.subject, *details, preview=request.preview
            )

        option, note = await view.ask(dialog, introduce)
        view.activity.restart_clock(request.tool_name, request.subject)
        return replace(offered[options[option]], note=note)

    async def answer(self, question: Question) -> str:
        options = [*question.options, "Something else"]
        dialog = Dialog(question.text, options, write_in=len(question.options))
        option, text = await self._view.ask(dialog)
        return [*question.options, text][option]


def _details(request: ApprovalRequest, width: int) -> Iterator[RenderableType]:
    """All that would be done, however long. What the call's line shows whole is not repeated."""
    commands = [access.command for access in request.accesses if isinstance(access, RunCommand)]
    title = call_title(request.tool_name, request.subject)
    is_title_whole = title.cell_len <= width - 2 and title.plain.endswith(
        printable(request.subject)
    )
    if request.preview and not commands:
        yield display_view(request.preview, full=True)
    elif commands and not (is_title_whole and commands == [request.subject]):
        yield Group(*map(literal, commands))
    elif not commands and not (is_title_whole and request.accesses):
        for name, value in request.tool_input.items():
            is_text = isinstance(value, str)
            shown = value if is_text else json.dumps(value, ensure_ascii=False, default=str)
            yield literal(f"{name}: {shown}")
