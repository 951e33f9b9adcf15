"""The command line's grammar."""

import re
from argparse import (
    SUPPRESS,
    ArgumentParser,
    ArgumentTypeError,
    Namespace,
    RawDescriptionHelpFormatter,
)
from functools import partial
from importlib import import_module

from buddy import __version__

VERSION = f"buddy {__version__}"
# name: (its module in `ui.subcommands`, what it does)
SUBCOMMANDS = {
    "setup": ("setup", "choose a provider and a model"),
    "doctor": ("doctor", "show each setting with its source, and try the model"),
    "sessions": ("sessions", "list, show, export or delete conversations"),
    "undo": ("undo", "take back what the last request changed"),
    "redo": ("undo", "reverse an undo"),
    "diff": ("undo", "show what the last request changed"),
    "tools": ("tools", "show the tools as the model sees them"),
    "mcp": ("mcp", "add, list, remove or log in to MCP servers"),
    "acp": ("acp", "serve an editor over the Agent Client Protocol"),
    "completion": ("completion", "print a completion script for bash or zsh"),
}

EXAMPLES = """\
A coding assistant for the terminal.

examples:
  buddy                                     start at the prompt
  buddy "why does test_login fail?"         start with a request
  buddy -c                                  continue this folder's last conversation
  git diff | buddy -p "write a commit message"
  buddy -p "fix the build" --permission-mode auto --verify "make test"
"""
EXIT_STATUSES = """
exit status of -p: 0 done, 1 failed, 2 bad usage, 3 needed an approval, 4 hit a limit"""

# What is a tool's name rather than a word of the request: WebFetch, mcp__db, order_status.
TOOL_NAME = r"Read|Write|Edit|Glob|Grep|Bash|Agent|Skill|Task|([A-Z][a-z]+){2,}|\w+_[\w*-]+"


def main_parser() -> ArgumentParser:
    commands = "".join(f"  {name:12}{about}\n" for name, (_, about) in SUBCOMMANDS.items())
    parser = ArgumentParser(
        prog="buddy",
        usage="buddy [options] [request]\n       buddy COMMAND [--help]",
        description=EXAMPLES,
        epilog=f"commands:\n{commands}{EXIT_STATUSES}",
        formatter_class=partial(RawDescriptionHelpFormatter, max_help_position=30),
        allow_abbrev=False,  # a script's abbreviation would break when a flag is added
    )
    parser.add_argument("request", nargs="*", help=SUPPRESS)
    add_main_flags(parser)
    return parser


def subcommand_parser(name: str, parser: ArgumentParser | None = None) -> ArgumentParser:
    module_name, about = SUBCOMMANDS[name]
    module = import_module(f"buddy.ui.subcommands.{module_name}")
    parser = parser or ArgumentParser(f"buddy {name}", description=about, allow_abbrev=False)
    parser.set_defaults(subcommand=name, run=module.run)
    module.add_arguments(parser)
    _add_debug_flag(parser)
    return parser


def add_main_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--version", action="version", version=VERSION, help="show the version")
    latest = "resume this folder's last conversation"
    add("-c", "--continue", dest="resume", action="store_const", const="latest", help=latest)
    add("-r", "--resume", nargs="?", const="", metavar="ID", help="resume one, or pick from a list")
    add("--fork-session", action="store_true", help="with -c or -r, go on in a copy")
    add("--worktree", metavar="NAME", help="work in this git worktree, made if need be")
    _add_debug_flag(parser)
    add_agent_flags(parser)
    _add_script_flags(parser)


def add_agent_flags(parser: ArgumentParser) -> None:
    """The flags that shape the agent, whichever front end drives it."""
    add = parser.add_argument
    add("--no-session-persistence", dest="persist", action="store_false", help="store nothing")
    add("--system-prompt", metavar="TEXT", help="replace the system prompt")
    add("--append-system-prompt", metavar="TEXT", help="add to the system prompt")
    add("--verify", metavar="COMMAND", help="the work is done only when this passes")
    add("--keep-jobs", action="store_true", help="leave background jobs running on exit")
    add("--max-turns", type=_count, metavar="N", help="stop after N model replies (200)")
    add("--max-budget-usd", type=_amount, metavar="USD", help="stop at this cost")
    _add_permission_flags(parser)
    add_model_flags(parser)
    add_tool_flags(parser)


def _add_debug_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--debug", action="store_true", help="write a log, and name its file")


def _add_script_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("scripts").add_argument
    add("-p", "--print", action="store_true", help="run once; stdout gets the answer alone")
    formats = ("text", "json", "stream-json")
    add("--output-format", choices=formats, default="text", metavar="F", help=", ".join(formats))
    add("--include-partial-messages", action="store_true", help="add text deltas to stream-json")
    add("--json-schema", metavar="SCHEMA", help="answer in JSON that fits (text or a file)")
    add("--atomic", action="store_true", help="put everything back unless the status is 0")
    add("--attempts", type=_count, metavar="N", help="roll back and retry until --verify passes")
    add("--protect", action="append", metavar="GLOB", help="put these files back before each check")
    add("--max-seconds", type=_amount, metavar="N", help="stop after N seconds")
    add("-q", "--quiet", action="store_true", help="keep calls and results off stderr")
    add("--no-stdin", action="store_true", help="do not read piped input")
    add("--verbose", action="store_true", help=SUPPRESS)  # other agents need it for stream-json


def _add_permission_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("permissions").add_argument
    modes = "default, ask, acceptEdits, auto, plan, dontAsk or bypass"
    add("--permission-mode", metavar="MODE", help=modes)
    add_rules = partial(add, action="append", nargs="+", metavar="RULE")
    add_rules("--allow", help='run unasked, e.g. "Bash(npm test *)"')
    add_rules("--deny", help='always refuse, e.g. "Edit(*.lock)"')
    add_rules("--allowedTools", "--allowed-tools", dest="allow", help=SUPPRESS)
    add_rules("--disallowedTools", "--disallowed-tools", dest="deny", help=SUPPRESS)
    add("--add-dir", dest="add_dirs", action="append", metavar="DIR", help="widen the workspace")
    add("--pass-env", action="append", metavar="NAME", help="let commands see the key's variable")


def add_model_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="NAME", help="the model's name")
    add("--provider", metavar="NAME", help="a preset, such as openai, deepseek or ollama")
    add("--base-url", metavar="URL", help="any OpenAI-compatible endpoint")
    apis = ("chat", "responses", "anthropic")
    add("--api", choices=apis, metavar="API", help=", ".join(apis))
    add("--local", action="store_true", help="run a small model on this machine")
    add("--local-model", metavar="GGUF", help="a file, or OWNER/REPO/FILE on Hugging Face")
    add("--fallback-model", metavar="NAME", help="takes over if the model cannot serve")
    add("--fallback-provider", metavar="NAME", help="the fallback's provider, if it differs")
    add("--effort", metavar="LEVEL", help="reasoning effort, such as low or high")
    add("--no-stream", action="store_true", help="ask for whole replies")
    add("--context-window", type=_count, metavar="N", help="the window's size in tokens")
    add("--max-output-tokens", type=_count, metavar="N", help="the longest reply")


def add_tool_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("tools").add_argument
    add("--tools", metavar="NAMES", help="only these built-ins, such as Read,Grep")
    add("--tools-file", dest="tool_files", action="append", metavar="PY", help="load your tools")
    add("--mcp-config", dest="mcp_configs", action="append", metavar="FILE", help="MCP servers")
    add("--trust", action="store_true", help="use the project's hooks, tools and allow rules")


def parse_main(argv: list[str]) -> tuple[Namespace, str]:
    """The flags and the request."""
    end = argv.index("--") if "--" in argv else len(argv)  # intermixed parsing loses track of it
    args = main_parser().parse_intermixed_args(argv[:end])
    words = args.request + argv[end + 1 :]
    for rules in (*(args.allow or ()), *(args.deny or ())):
        if not words:  # a flag that takes several rules may have swallowed them
            start = next((n for n in range(1, len(rules)) if not _are_rules(rules[n])), len(rules))
            words, rules[start:] = rules[start:], []
    return args, " ".join(words)


def _are_rules(text: str) -> bool:
    names = re.split(r"[,\s]+", re.sub(r"\(.*?\)(?=[,\s]|$)", "", text.strip()))
    return all(re.fullmatch(TOOL_NAME, name, re.ASCII) for name in names)


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _amount(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text.strip()) or not float(text):
        raise ArgumentTypeError(f"{text!r} is not an amount above 0, such as 2.50")
    return float(text)
