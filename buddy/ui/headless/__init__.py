"""`buddy -p`: one request, for a script. Nothing here ever waits for a person."""

import asyncio
import signal
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from buddy.agent.agent import Agent
from buddy.assemble import assemble
from buddy.config.commands import find_commands
from buddy.config.load import load_settings
from buddy.config.settings import Settings
from buddy.core.errors import BuddyError, UsageError
from buddy.core.events import Event
from buddy.core.messages import TextBlock, UserMessage
from buddy.host.stdio import read_piped_input, take_stdout
from buddy.ui import exit_status
from buddy.ui.flags import flags_from
from buddy.ui.headless.log import Log
from buddy.ui.headless.outcome import Outcome, StoppedError
from buddy.ui.headless.output import Output

STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def run(args: Namespace, request: str) -> int:
    return Job(args).run(request)


class Job:
    def __init__(self, args: Namespace) -> None:
        self.args = args
        self.outcome = Outcome()
        self.output = Output(take_stdout(), args.output_format, args.include_partial_messages)
        self.log = Log(args.quiet)
        self.cancel: Callable[[], object] | None = None

    def run(self, request: str) -> int:
        for number in STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda n, _: self.stop(exit_status.BY_SIGNAL + n))
        try:
            if self.args.resume == "":
                raise UsageError("With -p, --resume needs an id. `buddy sessions` lists them.")
            settings = load_settings(flags_from(self.args), Path.cwd())
            self.output.secrets = self.log.secrets = settings.secrets
            asyncio.run(self.work(settings, self.message(request, settings)))
        except (StoppedError, asyncio.CancelledError):
            pass  # `stop` has noted why
        except BuddyError as error:
            self.outcome.error = error
        except Exception as error:  # a bug, but the script still gets a valid result
            self.outcome.error = BuddyError(f"Unexpected {type(error).__name__}: {error}")
        self.log.conclude(self.outcome)
        self.output.conclude(self.outcome)
        return self.outcome.status

    def message(self, request: str, settings: Settings) -> UserMessage:
        piped = "" if self.args.no_stdin else read_piped_input(self.log.say)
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

    async def work(self, settings: Settings, message: UserMessage) -> None:
        async with assemble(settings) as agent:
            self.outcome.agent = agent
            task = asyncio.create_task(self.ask(agent, message))
            self.cancel = lambda: task.done() or task.get_loop().call_soon_threadsafe(task.cancel)
            await task

    async def ask(self, agent: Agent, message: UserMessage) -> None:
        self.output.begin(agent)
        await agent.reply(message, on_event=self.show)

    def show(self, event: Event) -> None:
        try:
            self.outcome.note(event)
            self.log.show(event)
            self.output.show(event)
        except BrokenPipeError:
            if not self.outcome.stopped_with:
                self.stop(exit_status.CLOSED_PIPE)

    def stop(self, status: int) -> None:
        """Cancel, so that children are killed and the journal is left whole."""
        is_repeated = self.outcome.stopped_with is not None
        self.outcome.stopped_with = self.outcome.stopped_with or status
        if self.cancel is None or (is_repeated and status == exit_status.INTERRUPTED):
            raise StoppedError  # nothing runs yet, or a tool is blocking the event loop
        self.cancel()
