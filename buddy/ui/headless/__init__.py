"""`buddy -p`: one request, for a script. Nothing here ever waits for a person."""

import asyncio
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from buddy.agent.agent import Agent
from buddy.assemble import assemble
from buddy.config.load import load_settings
from buddy.config.settings import Settings
from buddy.core.errors import BuddyError, UsageError
from buddy.core.events import Event
from buddy.core.messages import TextBlock, UserMessage
from buddy.host.stdio import every_second, on_stop_signal, take_stdin, take_stdout
from buddy.prompts.commands import find_commands
from buddy.ui import exit_status
from buddy.ui.flags import flags_from
from buddy.ui.headless.log import Log
from buddy.ui.headless.outcome import Outcome
from buddy.ui.headless.output import Output


def run(args: Namespace, request: str) -> int:
    if sys.stdout is None:
        sys.exit(exit_status.CLOSED_PIPE)
    job = Job(args, take_stdout())

    async def run_and_leave() -> int:
        on_stop_signal(job.on_signal)
        status = await job.run(request)
        # Python's own way out waits for every thread, such as one in which a tool hangs.
        if job.outcome.stopped_with:
            os._exit(status)
        on_stop_signal(lambda number: os._exit(exit_status.BY_SIGNAL + number))
        return status

    return asyncio.run(run_and_leave())


class Job:
    def __init__(self, args: Namespace, stdout: TextIO) -> None:
        self.args = args
        self.outcome = Outcome()
        self.output = Output(stdout, args.output_format, args.include_partial_messages)
        self.log = Log(args.quiet)
        self.working: asyncio.Task[None] | None = None  # from the settings to the last child's end
        self.asking: asyncio.Task[None] | None = None  # the part of that which a signal cancels

    async def run(self, request: str) -> int:
        self.working = asyncio.create_task(self.work(request))
        try:
            await self.working
        except asyncio.CancelledError:
            pass  # `stop` has noted why
        except BuddyError as error:
            self.outcome.error = error
        except Exception as error:  # a bug, but the script still gets a valid result
            self.outcome.error = BuddyError(f"Unexpected {type(error).__name__}: {error}")
        with self.writing():
            self.log.conclude(self.outcome)
        with self.writing():
            self.output.conclude(self.outcome)
        return self.outcome.status

    async def work(self, request: str) -> None:
        if self.outcome.stopped_with:
            return
        if self.args.resume == "":
            raise UsageError("With -p, --resume needs an id. `buddy sessions` lists them.")
        settings = load_settings(flags_from(self.args), Path.cwd())
        self.output.secrets = self.log.secrets = settings.secrets
        message = self.message(request, settings)
        async with assemble(settings) as agent:
            self.outcome.agent = agent
            self.asking = asyncio.create_task(self.ask(agent, message))
            await self.asking

    def message(self, request: str, settings: Settings) -> UserMessage:
        piped = take_stdin(self.log.say, is_wanted=not self.args.no_stdin)
        if request.startswith("/"):
            name, *arguments = request[1:].split(maxsplit=1) or [""]
            commands = find_commands(settings.cwd, settings.root, settings.home, self.log.say)
            if name in commands:
                request = commands[name].expand("".join(arguments))
            elif name.replace("-", "").replace(":", "").isalnum() and not Path("/", name).exists():
                raise UsageError(
                    f"/{name} is no command. With -p there are: {', '.join(commands)}."
                )
        if not (request.strip() or piped.strip()):
            raise UsageError('There is no request. Give one as `buddy -p "..."`, or pipe it in.')
        return UserMessage(request, (TextBlock(piped),) if piped.strip() else ())

    async def ask(self, agent: Agent, message: UserMessage) -> None:
        with self.writing():
            self.output.begin(agent)
        await agent.reply(message, on_event=self.show)

    def show(self, event: Event) -> None:
        self.outcome.note(event)
        with self.writing():
            self.log.show(event)
            self.output.show(event)

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            self.stop(exit_status.CLOSED_PIPE)
        except OSError as error:
            if not self.outcome.stopped_with:
                with suppress(OSError):
                    self.log.say(f"Cannot write the output: {error.strerror}.")
            self.stop(exit_status.FAILED)

    def stop(self, status: int) -> None:
        """Cancel, so that children are killed and the journal is left whole."""
        if not self.outcome.stopped_with:
            self.outcome.stopped_with = status
            if self.asking:
                self.asking.get_loop().call_soon_threadsafe(self.asking.cancel)

    def on_signal(self, number: int) -> None:
        is_insistent = number == signal.SIGINT and self.outcome.stopped_with
        self.stop(exit_status.BY_SIGNAL + number)
        if self.asking is None:
            if self.working and asyncio.current_task() is self.working:
                raise asyncio.CancelledError  # start-up awaits nothing, so it is cancelled in place
        elif is_insistent and self.working:  # a second Ctrl-C skips a slow step of the clean-up
            self.working.get_loop().call_soon_threadsafe(self.working.cancel)
        else:
            every_second(self.unblock)

    def unblock(self) -> None:
        """An `async` tool that blocks keeps the loop from cancelling it, so do that in place."""
        is_pending = self.asking and not (self.asking.cancelling() or self.asking.done())
        if is_pending and asyncio.current_task():
            raise asyncio.CancelledError
