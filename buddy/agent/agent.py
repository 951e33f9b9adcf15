"""The face that the loop shows to front ends and to programs."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Self

from buddy.agent.briefing import say, screen, tell_mode
from buddy.agent.compaction import compact_on_request
from buddy.agent.loop import work
from buddy.agent.runtime import Run, Runtime
from buddy.agent.sandboxing import prepare_sandbox
from buddy.agent.startup import require_price, start
from buddy.agent.subagent import investigate
from buddy.core.conversation import RequestStarted
from buddy.core.errors import BuddyError, UsageError
from buddy.core.events import Emit, Event, Finished, Reply, ignore
from buddy.core.messages import Usage, UserMessage, text_of
from buddy.core.permission import parse_mode
from buddy.core.text import cut_end, sendable
from buddy.models.model import Model


class Agent:
    """One conversation. Get it from `create_agent`, and use it in `async with`.

    `reply`, `stream`, `steer`, `set_mode` and `aclose` are public API; the rest serves Buddy's
    own front ends.
    """

    def __init__(
        self,
        runtime: Runtime,
        session_id: str,
        resources: AsyncExitStack,
        connect_to: Callable[[str], Model],
    ) -> None:
        self.runtime = runtime
        self.session_id = session_id
        self.last_reply = Reply("", Usage())
        self._resources = resources
        self._connect_to = connect_to
        self._has_started = self._is_busy = self._is_closed = False
        self._streams: set[asyncio.Task[Reply]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def reply(self, prompt: str | UserMessage, *, on_event: Emit = ignore) -> Reply:
        """Work until the model answers. After a failure or a cancel, the conversation goes on."""
        message = UserMessage(prompt) if isinstance(prompt, str) else prompt
        if self._is_busy or self._is_closed:
            state = "closed" if self._is_closed else "still working on another request"
            raise UsageError(f"This agent is {state}. Create another one.")
        if not text_of(message.content).strip():
            raise UsageError("The request is empty.")
        run, self._is_busy = Run(self.runtime, on_event), True
        try:
            await self._serve(message, run)
        finally:
            self.last_reply, self._is_busy = run.reply, False
            for notice in self.runtime.take_notices():
                on_event(notice)
        on_event(Finished(self.last_reply))
        return self.last_reply

    async def _serve(self, message: UserMessage, run: Run) -> None:
        runtime, conversation = self.runtime, self.runtime.conversation
        runtime.context = replace(runtime.context, delegate=partial(investigate, run))
        await self._start(run)
        await prepare_sandbox(run)
        context = await screen(message, run)
        title = cut_end(sendable(message.text or text_of(message.content)), 200)
        conversation.add(RequestStarted(conversation.last_request + 1, title))
        run.remind(runtime.checkpoints and runtime.checkpoints.news())
        tell_mode(run)
        while run.pending_context:
            run.remind(run.pending_context.pop(0))
        say(message, context, run)
        try:
            await work(run)
        except asyncio.CancelledError:
            run.remind("The user interrupted that request.")
            raise

    async def _start(self, run: Run) -> None:
        if not self._has_started:
            await start(run)
            self._has_started = True

    async def stream(self, prompt: str | UserMessage) -> AsyncGenerator[Event, None]:
        """Yield the request's events, the last of which is `Finished`."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        task = asyncio.create_task(self.reply(prompt, on_event=events.put_nowait))
        task.add_done_callback(lambda _: events.put_nowait(None))
        self._streams.add(task)
        try:
            while event := await events.get():
                yield event
            await task
        finally:
            await _stop(task)
            self._streams.discard(task)

    def steer(self, message: str | UserMessage) -> None:
        """Queue a message that reaches the model at its next step."""
        self.runtime.steering.append(UserMessage(message) if isinstance(message, str) else message)

    def set_mode(self, mode: str) -> None:
        self.runtime.policy.mode = parse_mode(mode)

    async def compact(self, focus: str = "", on_event: Emit = ignore) -> None:
        await self.runtime.model.start(on_event)
        await compact_on_request(Run(self.runtime, on_event), focus)

    async def switch_model(self, name: str) -> None:
        model = self._connect_to(name)
        try:
            await require_price(model, self.runtime.settings)
            await model.start(ignore)
        except BuddyError:
            await model.aclose()
            raise
        self.runtime.model, previous = model, self.runtime.model
        await previous.aclose()

    async def aclose(self) -> None:
        """End every connection and child process."""
        if self._is_closed:
            return
        self._is_closed = True
        async with self._resources:
            self._resources.push_async_callback(self.runtime.model.aclose)
            for task in list(self._streams):  # a stream that its reader walked away from
                await _stop(task)
            if self._has_started:
                await Run(self.runtime, self._keep_notice).hook("SessionEnd", reason="other")

    def _keep_notice(self, event: Event) -> None:
        self.runtime.notices.append(getattr(event, "text", ""))


async def _stop(task: asyncio.Task[Reply]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
