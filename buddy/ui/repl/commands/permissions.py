"""Commands for modes and rules."""

from buddy.config.saved_rules import remove_rule
from buddy.core.permission import THIS_CONVERSATION, Mode, parse_mode
from buddy.permissions.engine import explain
from buddy.ui.render.rows import literal
from buddy.ui.render.tables import columns
from buddy.ui.repl.chat import Chat

MEANINGS = {
    Mode.DEFAULT: "reads run; changes ask",
    Mode.ACCEPT_EDITS: "edits in the workspace run; commands that change things ask",
    Mode.AUTO: "edits run, and so do commands, inside a sandbox",
    Mode.PLAN: "nothing changes until you approve a plan",
    Mode.ASK: "everything asks",
    Mode.DONT_ASK: "what would ask is refused",
    Mode.BYPASS: "everything runs, but for deny rules",
}


async def mode(chat: Chat, name: str) -> None:
    if name:
        chat.agent.set_mode(parse_mode(name))
    else:
        chat.view.printer.block(columns(MEANINGS.items()))
    now = chat.runtime.policy.mode
    chat.view.printer.note(f"The mode is {now}: {MEANINGS[now]}.")


async def rules(chat: Chat, command: str) -> None:
    policy, settings, printer = chat.runtime.policy, chat.runtime.settings, chat.view.printer
    if command:
        printer.block(literal(explain(policy, command)))
        return
    if not (listed := policy.rules):
        printer.note("There are no rules. /permissions COMMAND explains what decides a command.")
        return
    printer.block(columns((rule.behavior, rule.text, rule.source) for rule in listed))
    options = ["Keep them all", *(f"Remove: {rule.behavior} {rule.text}" for rule in listed)]
    if not (choice := await chat.view.pick("Remove a rule?", options)):
        return
    rule = listed[choice - 1]
    is_in_a_file = rule.source != THIS_CONVERSATION and not rule.source.startswith("-")
    if is_in_a_file and settings.home:
        remove_rule(settings.home, settings.root, rule)
    policy.remove(rule)
    printer.note(f"Removed: {rule.behavior} {rule.text}")
