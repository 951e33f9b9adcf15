"""Every built-in slash command. To add one, add a row."""

from buddy.ui.repl.commands import conversation, files, info, permissions
from buddy.ui.repl.commands.command import SlashCommand as Row

_ROWS = (
    Row("help", "List commands and keys", info.show_help, is_instant=True),
    Row("mode [NAME]", "Show or set the permission mode", permissions.mode, is_instant=True),
    Row("model [NAME]", "List the models, or switch", conversation.model),
    Row("diff [all]", "Show what the last request changed, or all did", files.diff),
    Row("undo [--force]", "Take back the last request's changes", files.undo),
    Row("redo [--force]", "Bring back what was undone", files.redo),
    Row("rewind [--force]", "Return to before an earlier request", files.rewind),
    Row("verify [COMMAND|off]", "Run a check now and after each change", files.verify),
    Row("permissions [remove|COMMAND]", "List, remove or explain rules", permissions.rules),
    Row("compact [FOCUS]", "Summarise the conversation to free context", conversation.compact),
    Row("context", "Show what fills the context", info.context, is_instant=True),
    Row("cost", "Show tokens and money spent", info.cost, is_instant=True),
    Row("tools", "List the model's tools", info.tools, is_instant=True),
    Row("mcp", "Show the state of MCP servers", info.mcp, is_instant=True),
    Row("resume [ID]", "Open an earlier conversation", conversation.resume),
    Row("clear", "Start a new conversation", conversation.clear),
    Row("exit", "Leave", conversation.leave, is_instant=True),
    Row("quit", "The same as /exit", conversation.leave, is_instant=True),
)
BUILT_IN = {row.usage.split()[0]: row for row in _ROWS}
