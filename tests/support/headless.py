"""`buddy -p` in this process, for what does not depend on real streams or signals."""

import asyncio
import contextlib
import io
from subprocess import CompletedProcess

from buddy.ui.arguments import parse_main
from buddy.ui.headless.script_run import ScriptRun


def run_job(*argv):
    args, request = parse_main([*argv, "--no-stdin"])
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        status = asyncio.run(ScriptRun(args, stdout := io.StringIO()).run(request))
    return CompletedProcess(argv, status, stdout.getvalue(), stderr.getvalue())
