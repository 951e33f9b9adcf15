"""The person at the prompt, as the agent sees them."""

import json
from collections.abc import Iterator

from rich.console import Group, RenderableType

from buddy.core.access import RunCommand
from buddy.core.text import printable
from buddy.core.user import Approval, ApprovalRequest, Question
from buddy.ui.render.calls import call_title, display_view
from buddy.ui.render.rows import literal
from buddy.ui.repl.dialog import Dialog
from buddy.ui.repl.view import View


class PromptUser:
    def __init__(self, view: View) -> None:
        self._view = view

    async def approve(self, request: ApprovalRequest) -> Approval:
        view, rules = self._view, ", ".join(request.allow_rules)
        answers = {"Yes": Approval(True)}
        if rules:
            answers[f"Yes, and allow {rules} in this conversation"] = Approval(
                True, remember="conversation"
            )
            answers[f"Yes, and always allow {rules} in this project"] = Approval(
                True, remember="project"
            )
        answers["No"] = Approval(False)
        no = len(answers) - 1
        # Concealed first, as a key that is cut short would no longer be recognised.
        title = call_title(request.tool_name, view.screen.draft.conceal(request.subject))
        title.truncate(60, overflow="ellipsis")
        dialog = Dialog(
            f"Allow {title.plain}?\n{request.reason}",
            [*answers, "No, with a note for the model"],
            has_write_in=True,
            words={"y": 0, "yes": 0, "n": no, "no": no},
        )

        def introduce() -> None:
            details = _details(request, view.printer.console.width)
            view.transcript.introduce(
                request.tool_name, request.subject, *details, preview=request.preview
            )

        option, note = await view.ask(dialog, introduce)
        view.activity.restart_clock(request.tool_name, request.subject)
        return [*answers.values(), Approval(False, note)][option]

    async def answer(self, question: Question) -> str:
        options = [*question.options, "Something else"]
        dialog = Dialog(question.text, options, has_write_in=True, takes_any_words=True)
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
            shown = (
                value
                if isinstance(value, str)
                else json.dumps(value, ensure_ascii=False, default=str)
            )
            yield literal(f"{name}: {shown}")
