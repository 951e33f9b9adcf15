"""Commands for modes and rules."""

from pathlib import Path

from buddy.config.trust import record_path, remove_rule
from buddy.core.errors import UsageError
from buddy.core.permission import THIS_CONVERSATION, Mode, Rule, parse_mode
from buddy.permissions.engine import explain
from buddy.ui.render.rows import literal
from buddy.ui.render.tables import columns
from buddy.ui.repl.chat import Chat

HOW_TO_EXPLAIN = "/permissions COMMAND says what decides a command."
MEANINGS = {
    Mode.DEFAULT: "reads run; changes ask",
    Mode.ACCEPT_EDITS: "edits in the workspace run; commands that change things ask",
    Mode.AUTO: "edits run, and so do commands, inside a sandbox",
    Mode.PLAN: "nothing changes until you approve a plan",
    Mode.ASK: "everything asks",
    Mode.DONT_ASK: "what would ask is refused",
    Mode.BYPASS: "everything runs, unless a deny or ask rule stops it",
}


async def mode(chat: Chat, name: str) -> None:
    if name:
        chat.agent.set_mode(parse_mode(name))
    else:
        chat.view.printer.block(columns(MEANINGS.items()))
    now = chat.runtime.policy.mode
    chat.view.printer.note(f"The mode is {now}: {MEANINGS[now]}.")


async def rules(chat: Chat, arguments: str) -> None:
    policy, printer = chat.runtime.policy, chat.view.printer
    verb, _, rest = arguments.partition(" ")
    if verb == "remove":
        await _remove(chat, rest.strip())
    elif arguments:
        printer.block(literal(explain(policy, rest if verb == "explain" and rest else arguments)))
    elif policy.rules:
        rows = (
            (str(number), rule.behavior, rule.text, _origin(chat, rule))
            for number, rule in enumerate(policy.rules, 1)
        )
        printer.block(columns(rows))
        printer.note(f"/permissions remove [NUMBER] removes one. {HOW_TO_EXPLAIN}")
    else:
        printer.note(f"There are no rules. {HOW_TO_EXPLAIN}")


async def _remove(chat: Chat, wanted: str) -> None:
    policy, settings = chat.runtime.policy, chat.runtime.settings
    if not (listed := policy.rules):
        raise UsageError("There are no rules.")
    if not wanted:
        options = [f"{rule.behavior} {rule.text}" for rule in listed]
        wanted = str(await chat.view.pick("Remove which rule?", options) + 1)
    named = [r for number, r in enumerate(listed, 1) if wanted in (str(number), r.text)]
    if len(named) != 1:
        raise UsageError(f"{wanted} names no single rule. Give its number from /permissions.")
    (rule,) = named
    is_in_a_file = rule.source != THIS_CONVERSATION and not rule.source.startswith("-")
    if is_in_a_file and settings.home:
        remove_rule(settings.home, settings.root, rule)
    policy.remove(rule)
    chat.view.printer.note(f"Removed: {rule.behavior} {rule.text}")


def _origin(chat: Chat, rule: Rule) -> str:
    home, root = chat.runtime.settings.home, chat.runtime.settings.root
    if home and rule.source == str(record_path(home, root)):
        return "saved for this project"
    return chat.runtime.context.short(Path(rule.source))
