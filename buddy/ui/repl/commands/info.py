"""Commands that only show something."""

from buddy.agent.tokens import breakdown, tokens_in_use
from buddy.core.messages import Usage
from buddy.core.text import cut_end
from buddy.tools.mcp.group import McpGroup
from buddy.ui.render.tables import columns
from buddy.ui.repl.chat import Chat
from buddy.ui.repl.status import money

KEYS = {
    "Enter": "Send; while Buddy works, steer it",
    "Alt+Enter": "New line (also \\ then Enter)",
    "Esc, Ctrl-C": "Interrupt",
    "Shift+Tab": "Next permission mode",
    "Ctrl-O": "Show the last result in full",
    "Up, Ctrl-R": "Recall or search earlier requests",
    "Ctrl-G": "Edit the request in $EDITOR",
    "Ctrl-D": "Leave",
    "@path": "Attach a file or an image",
    "!command": "Run it, and share its output",
}


async def show_help(chat: Chat, arguments: str) -> None:
    rows = [(f"/{row.usage}", row.description) for row in chat.commands.values()]
    rows += [
        (f"/{name} {prompt.argument_hint}".strip(), _gist(prompt.description))
        for name, prompt in chat.prompts.items()
        if name not in chat.commands
    ]
    chat.view.printer.block(columns(rows))
    chat.view.printer.block(columns(KEYS.items()))


async def tools(chat: Chat, arguments: str) -> None:
    runtime = chat.runtime
    rows = [(t.name, _gist(t.description)) for t in runtime.toolkit.describe() if not t.group]
    for group in runtime.toolkit.tool_groups:
        state = "open" if group.name in runtime.conversation.open_groups else "closed"
        rows.append((f"{group.name} ({state} group)", _gist(group.description)))
        rows += [(f"  {t.name}", _gist(t.declaration.description)) for t in group.tools]
    chat.view.printer.block(columns(rows or [("There are no tools.",)]))


async def mcp(chat: Chat, arguments: str) -> None:
    servers = [group for group in chat.runtime.toolkit.tool_groups if isinstance(group, McpGroup)]
    if servers:
        chat.view.printer.block(columns((server.name, server.status) for server in servers))
    else:
        chat.view.printer.note("There are no MCP servers. `buddy mcp add` adds one.")


async def context(chat: Chat, arguments: str) -> None:
    runtime = chat.runtime
    await runtime.model.start(chat.view.on_event)  # which learns the window
    used, window, parts = tokens_in_use(runtime), runtime.model.context_window, breakdown(runtime)
    # The total is the provider's count, and only the shares are estimates.
    shares = {part: size / (sum(parts.values()) or 1) for part, size in parts.items()}
    rows = (
        (part, f"{round(share * used):>{len(f'{used:,}')},}", f"{share:4.0%}")
        for part, share in shares.items()
    )
    chat.view.printer.block(columns(rows))
    chat.view.printer.note(
        f"{used:,} of {window:,} tokens are in use ({used / window:.0%}). /compact frees some."
        if window
        else f"{used:,} tokens are in use. The window is unknown; --context-window sets it."
    )


async def cost(chat: Chat, arguments: str) -> None:
    conversation, printer = chat.runtime.conversation, chat.view.printer
    by_model = conversation.usage_by_model
    last = chat.agent.last_reply.usage
    spent = {"Last request": last} if last.input_tokens else {}
    spent["Conversation"] = conversation.usage
    spent |= {f"  {name}": usage for name, usage in by_model.items() if len(by_model) > 1}
    printer.block(columns((name, _spending(usage)) for name, usage in spent.items()))
    if conversation.usage.cost_usd is None:
        printer.note('A price is unknown. Set it as `price` under [models."NAME"] in config.toml.')


def _spending(usage: Usage) -> str:
    return (
        f"{usage.input_tokens:,} tokens in ({usage.cached_tokens:,} cached), "
        f"{usage.output_tokens:,} out, cost {money(usage.cost_usd)}"
    )


def _gist(description: str) -> str:
    return cut_end(" ".join(description.split()).partition(". ")[0].removesuffix("."), 100)
