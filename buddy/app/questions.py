"""The questions that Buddy asks, and what each answer means."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from buddy.app.dialog import Choice, Dialog
from buddy.config.trust import Offer
from buddy.core.permission import Mode
from buddy.core.text import cut_end, mask
from buddy.core.user import Approval, ApprovalRequest, Question

Ask = Callable[[Dialog], Awaitable[Choice]]

LONGEST_TITLE = 60
NO = "No"
NO_WITH_NOTE = "No, with a note for the model"
RULE_MEANINGS = {"Edit(/**)": "edits to the project's files"}
PLAN_CHOICES = {
    "Yes, and ask before each change": Mode.DEFAULT,
    "Yes, and accept edits": Mode.ACCEPT_EDITS,
    "Yes, in auto mode (edits, and commands in the sandbox)": Mode.AUTO,
}


class DialogUser:
    """The agent's `User`: it turns approvals and the model's questions into dialogs."""

    def __init__(self, ask: Ask, secrets: Sequence[str]) -> None:
        self._ask, self._secrets = ask, secrets

    async def approve(self, request: ApprovalRequest) -> Approval:
        choices = _approval_choices(request)
        options = list(choices)
        # Masked first, as a key that is cut short would no longer be recognised.
        first, _, rest = mask(request.subject, self._secrets).strip().partition("\n")
        title = f"{request.tool_name} {first}{' …' if rest else ''}".strip()
        dialog = Dialog(
            f"Allow {cut_end(title, LONGEST_TITLE)}?",
            options,
            request.reason,
            no=options.index(NO),
            write_in=options.index(NO_WITH_NOTE),
            approval=request,
        )
        option, note = await self._ask(dialog)
        return replace(choices[options[option]], note=note)

    async def answer(self, question: Question) -> str:
        options = [*question.options, "Something else"]
        dialog = Dialog(question.text, options, write_in=len(question.options))
        option, text = await self._ask(dialog)
        return [*question.options, text][option]


def _approval_choices(request: ApprovalRequest) -> dict[str, Approval]:
    rules = ", ".join(request.allow_rules)
    kind = RULE_MEANINGS.get(rules, rules)
    choices = {
        "Yes": Approval(True),
        f"Yes, and allow {kind} in this conversation": Approval(True, remember="conversation"),
        NO: Approval(False),
        NO_WITH_NOTE: Approval(False),
        # Last, since it lasts: in other agents, 3 is the key for "no".
        f"Yes, and always allow {rules} in this project": Approval(True, remember="project"),
    }
    return {text: answer for text, answer in choices.items() if rules or not answer.remember}


async def is_trusted(ask: Ask, offer: Offer) -> bool:
    dialog = Dialog(
        "Trust this project?",
        ["Yes, until they change", "No, go on without them"],
        default=1,
        no=1,
        intro=f"{offer.root} has settings that run code or widen permissions:",
        items=offer.items,
    )
    return (await ask(dialog)).option == 0


async def mode_for_plan(ask: Ask) -> Mode | None:
    """The mode in which to carry out the plan, or None to keep planning."""
    options = [*PLAN_CHOICES, "No, keep planning"]
    dialog = Dialog("Go ahead with this plan?", options, no=len(PLAN_CHOICES), is_optional=True)
    return PLAN_CHOICES.get(options[(await ask(dialog)).option])


async def pick(ask: Ask, question: str, options: Sequence[str], default: int = 0) -> int:
    picker = Dialog(question, options, default=default, is_optional=True, is_picker=True)
    return (await ask(picker)).option
