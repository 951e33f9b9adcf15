"""`buddy` in this process, for what does not depend on real streams or signals."""

import asyncio
import contextlib
import io
from subprocess import CompletedProcess

from buddy.ui.arguments import parse_main, subcommand_parser
from buddy.ui.headless.script_run import ScriptRun


def run_job(*argv):
    args, request = parse_main([*argv, "--no-stdin"])
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        status = asyncio.run(ScriptRun(args, stdout := io.StringIO()).run(request))
    return CompletedProcess(argv, status, stdout.getvalue(), stderr.getvalue())


def run_subcommand(name, *argv):
    """An error is raised, where the command would print it."""
    args = subcommand_parser(name).parse_args(argv)
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        return CompletedProcess(argv, args.run(args), stdout.getvalue())
