"""From flags to an open conversation: trust, settings, and perhaps the picker."""

from pathlib import Path

from buddy.config.load import load_settings
from buddy.config.settings import Flags
from buddy.config.trust import Offer, grant_trust, pending_trust
from buddy.host.threads import in_thread
from buddy.ui.render.rows import Hanging, literal
from buddy.ui.repl.chat import Chat
from buddy.ui.repl.commands.table import BUILT_IN
from buddy.ui.repl.dialog import Dialog
from buddy.ui.repl.host import Starting
from buddy.ui.repl.screen import Screen


async def open_and_chat(
    flags: Flags, pick_session: bool, screen: Screen, starting: Starting
) -> None:
    """Runs until it is cancelled."""
    screen.host = chat = Chat(screen, BUILT_IN, starting)
    for line in starting.strays:
        chat.show_stray(line)
    if not flags.trust and (offer := await in_thread(pending_trust, Path.cwd())):
        await chat.attempt(_ask_for_trust(chat, offer))
    settings = await in_thread(load_settings, flags, Path.cwd())
    chat.view.keep_secret(settings.secrets)
    try:
        await chat.open(settings)
        screen.app.create_background_task(chat.runtime.model.warm_up())  # while the user types
        if pick_session:
            await chat.attempt(BUILT_IN["resume"].run(chat, ""))
        await chat.serve()
    finally:
        await chat.close()


async def _ask_for_trust(chat: Chat, offer: Offer) -> None:
    printer = chat.view.printer
    printer.block(literal(f"{offer.root} has settings that run code or widen permissions:"))
    for item in offer.items:
        printer.print(Hanging("  • ", literal(item)))
    options = ["Yes, until they change", "No, go on without them"]
    choice = await chat.view.ask(Dialog("Trust this project?", options, default=1, no=1))
    if choice.option == 0:
        grant_trust(offer)
