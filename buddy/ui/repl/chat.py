"""What runs behind the screen: one agent, and one job at a time from what the user sends."""

import asyncio
from collections.abc import Coroutine, Mapping
from itertools import pairwise
from typing import Any

from buddy.agent.agent import Agent
from buddy.agent.runtime import Runtime
from buddy.assemble import assemble
from buddy.config.settings import Settings
from buddy.core.errors import BuddyError, UsageError
from buddy.core.permission import Mode
from buddy.core.text import did_you_mean
from buddy.host.threads import in_thread
from buddy.prompts.commands import Command, find_commands
from buddy.ui.repl.commands.command import SlashCommand, split_command
from buddy.ui.repl.dialog import DismissedError
from buddy.ui.repl.greeting import greet, say_goodbye
from buddy.ui.repl.host import Frame, Starting
from buddy.ui.repl.requests import compose, run_own_command, send_request
from buddy.ui.repl.screen import Screen
from buddy.ui.repl.status import status_line
from buddy.ui.repl.user import PromptUser
from buddy.ui.repl.view import View

MODE_CYCLE = (Mode.DEFAULT, Mode.ACCEPT_EDITS, Mode.AUTO, Mode.PLAN, Mode.ASK)
Job = Coroutine[Any, Any, None]


class Chat:
    def __init__(
        self, screen: Screen, commands: Mapping[str, SlashCommand], starting: Starting
    ) -> None:
        self.screen, self.view, self.commands = screen, View(screen), commands
        self.prompts: dict[str, Command] = {}  # the project's and the user's own commands
        self.inbox = starting.requests  # shared, so that it outlasts a first-run setup
        self.is_replying = False
        self.chosen_model: str | None = None  # with /model
        self._starting = starting
        self._has_mail = asyncio.Event()
        self._agent: Agent | None = None
        self._job: asyncio.Task[None] | None = None

    @property
    def agent(self) -> Agent:
        assert self._agent, "no conversation is open yet"
        return self._agent

    @property
    def runtime(self) -> Runtime:
        return self.agent.runtime

    async def open(self, settings: Settings) -> None:
        """If the new conversation cannot be opened, the old one goes on."""
        agent = await in_thread(assemble, settings, user=PromptUser(self.view))
        previous, self._agent = self._agent, agent
        if previous:
            await asyncio.shield(previous.aclose())
        else:
            for _ in range(self._starting.mode_steps):
                self.cycle_mode()
        self.prompts = await in_thread(
            find_commands, settings.cwd, settings.root, settings.home, agent.runtime.notices.append
        )
        ours = {name: command.description for name, command in self.commands.items()}
        theirs = {name: p.description for name, p in self.prompts.items() if name not in ours}
        self.screen.draft.completer.commands = ours | theirs
        greet(self.view, agent)

    async def close(self) -> None:
        if self._agent:
            await self._agent.aclose()
            say_goodbye(self.view, self._agent)

    async def serve(self) -> None:
        self.view.sent_ahead = self.inbox
        while True:
            while self.inbox:
                await self.attempt(self._handle(self.inbox.pop(0)))
            self._has_mail.clear()
            await self._has_mail.wait()

    async def attempt(self, job: Job) -> None:
        """Run a job that Esc interrupts, and whose failure only brings the prompt back."""
        self.view.activity.begin()
        self._job = task = asyncio.create_task(self._reporting(job))
        try:
            await asyncio.wait([task])
        finally:
            self.interrupt()  # if Buddy itself is ending
            await asyncio.wait([task])
            self._job = None
            self.screen.redraw()
        if task.cancelled():
            self.view.printer.note("Interrupted.")

    async def _reporting(self, job: Job) -> None:
        try:
            await job
        except DismissedError:
            pass
        except Exception as error:
            expected = isinstance(error, BuddyError | OSError)
            self.view.printer.fail(str(error) if expected else f"Unexpected error: {error!r}")
            if asyncio.current_task() is self._job:
                self._give_back_queued()
        finally:
            self.screen.redraw()

    def _give_back_queued(self) -> None:
        """What was queued behind a job that did not finish may no longer be what the user wants."""
        if self._agent:
            self.screen.draft.put_back("\n".join(self._queued()))
            self.runtime.steering.clear()
            self.inbox.clear()

    def _queued(self) -> list[str]:
        return [*self.agent.queued, *self.inbox]

    async def _handle(self, text: str) -> None:
        self.view.transcript.catch_up()
        self.view.printer.echo(text)
        name, arguments = split_command(text)
        if text.startswith("!"):
            await run_own_command(self, self.screen.draft.expand(text[1:]).strip())
        elif name is None:
            await send_request(self, await compose(self, text))
        elif command := self.commands.get(name.lower()):
            await command.run(self, self.screen.draft.expand(arguments))
        elif prompt := self.prompts.get(name):
            await send_request(self, await compose(self, arguments, prompt.expand))
        else:
            near = did_you_mean(f"/{name}", (f"/{n}" for n in (*self.commands, *self.prompts)))
            raise UsageError(f"There is no command /{name}.{near} /help lists them.")

    @property
    def _can_steer(self) -> bool:
        return self.is_replying and self._job is not None and not self._job.cancelling()

    async def _steer(self, text: str) -> None:
        message = await compose(self, text)
        if self._can_steer:
            self.agent.steer(message)
        else:
            self._post(text)

    def _post(self, text: str) -> None:
        self.inbox.append(text)
        self._has_mail.set()

    # What the screen calls.

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    def frame(self) -> Frame:
        if not self._agent:
            return self.view.frame(is_busy=False, tasks=(), queued=(), status=None)
        runtime = self.runtime
        frame = self.view.frame(
            is_busy=self.is_busy,
            tasks=list(runtime.conversation.tasks.values()),
            queued=self._queued(),
            status=status_line(runtime, self.screen.size.columns),
        )
        return frame._replace(is_changing=self.is_busy or runtime.shell.running_jobs > 0)

    def submit(self, text: str) -> None:
        name, _ = split_command(text)
        command = self.commands.get((name or "").lower())
        was_asking = self.screen.dialogs.dismiss()
        if self._agent and self.is_busy and command and command.is_instant and not was_asking:
            self.screen.app.create_background_task(self._reporting(self._handle(text)))
        elif self._can_steer and name is None and not text.startswith("!"):
            self.screen.app.create_background_task(self._reporting(self._steer(text)))
        else:
            self._post(text)

    def interrupt(self) -> None:
        # A second cancel would cut the cleanup short.
        if self._job and not self._job.cancelling() and self._job.cancel():
            self._give_back_queued()

    def cycle_mode(self) -> None:
        if self._agent:
            following = dict(pairwise(MODE_CYCLE))
            self.agent.set_mode(following.get(self.runtime.policy.mode, Mode.DEFAULT))
        else:
            self._starting.cycle_mode()

    def show_last_result(self) -> None:
        if event := self.view.transcript.last_result:
            self.view.transcript.show_whole(event)

    def show_stray(self, line: str) -> None:
        self.view.printer.aside(line)
        self.screen.redraw()
