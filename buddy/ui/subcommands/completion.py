"""`buddy completion`: a shell's completion script, generated from the parsers."""

from argparse import ArgumentParser, Namespace

import shtab

from buddy.core.permission import Mode
from buddy.ui.arguments import SUBCOMMANDS, add_main_flags, subcommand_parser

PATHS = {"PY": shtab.FILE, "FILE": shtab.FILE, "GGUF": shtab.FILE, "DIR": shtab.DIRECTORY}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh"))


def run(args: Namespace) -> int:
    parser = ArgumentParser("buddy")
    add_main_flags(parser)
    for action in parser._actions:  # argparse has no public way to list them
        if action.metavar in PATHS:
            vars(action)["complete"] = PATHS[str(action.metavar)]
        if action.dest == "permission_mode":
            action.choices = list(map(str, Mode))
    subparsers = parser.add_subparsers()
    for name, (_, about) in SUBCOMMANDS.items():
        subcommand_parser(name, subparsers.add_parser(name, help=about))
    print(shtab.complete(parser, args.shell))
    return 0
