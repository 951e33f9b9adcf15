"""`buddy undo`, `buddy redo` and `buddy diff`. They need no model and no key."""

import argparse
import sys
from pathlib import Path

from buddy.config.storage import buddy_home
from buddy.core.errors import BuddyError
from buddy.core.text import mask, printable
from buddy.sessions.store import LATEST, find_journal, list_sessions
from buddy.undo.checkpoints import Checkpoints
from buddy.undo.log import NothingToUndoError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--session", metavar="ID", help="default: this folder's latest")
    if parser.prog.endswith("diff"):
        parser.add_argument(
            "--request", type=int, metavar="N", help="default: the one that undo would take back"
        )
    else:
        parser.add_argument(
            "--force", action="store_true", help="overwrite later changes, after saving a copy"
        )


def run(args: argparse.Namespace) -> int:
    home, cwd = buddy_home(), Path.cwd()
    if args.session is None and not list_sessions(home, cwd):
        raise BuddyError(f"There is nothing to {args.subcommand}: {cwd} has no conversation.")
    session_id = find_journal(home, cwd, LATEST if args.session is None else args.session).stem
    checkpoints = Checkpoints(home, [cwd], session_id)
    if args.subcommand == "diff":
        _show(checkpoints, args.request, cwd)
        return 0
    try:
        restore = checkpoints.undo if args.subcommand == "undo" else checkpoints.redo
        print(printable("\n".join(restore(args.force).lines)))
    except NothingToUndoError as error:
        hint = f"That was conversation {session_id[:8]}; --session ID picks another."
        raise BuddyError(f"{error} {hint}") from error
    return 0


def _show(checkpoints: Checkpoints, request: int | None, cwd: Path) -> None:
    from buddy.config.load import load_settings
    from buddy.config.settings import Flags

    secrets = load_settings(Flags(), cwd, needs_model=False).secrets
    if not sys.stdout.isatty() and (patch := checkpoints.patch(request)):
        # A CRLF stays, for the patch would not apply without it.
        print(*map(printable, mask(patch, secrets).split("\r\n")), sep="\r\n", end="")
    elif diffs := checkpoints.diffs(request):
        from buddy.ui.render.console import make_console
        from buddy.ui.render.diff import diff_view

        console = make_console(sys.stdout, secrets)
        for diff in diffs:
            console.print(diff_view(diff))
    else:
        print("There are no changes to show.", file=sys.stderr)
