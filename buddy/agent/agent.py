"""The face that the loop shows to front ends and to programs."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Self

from buddy.agent.compaction import compact_on_request
from buddy.agent.loop import run_loop
from buddy.agent.runtime import Run, Runtime
from buddy.agent.startup import require_price, start
from buddy.agent.subagent import run_subagent
from buddy.agent.user_input import append_user_message, flush_reminders, run_prompt_hooks
from buddy.core.conversation import RequestStarted
from buddy.core.errors import BuddyError, UsageError
from buddy.core.events import Emit, Event, Finished, Reply, ignore
from buddy.core.messages import Usage, UserMessage, text_of
from buddy.core.permission import parse_mode
from buddy.core.text import cut_end, mask, sendable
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
        if asyncio.current_task() not in self._streams:
            await self._streams_ended()
        if self._is_closed:
            raise UsageError("This agent is closed. Create another one.")
        if self._is_busy:
            raise UsageError("This agent is still working on another request. Await that first.")
        if not text_of(message.content).strip():
            raise UsageError("The request is empty.")
        run, self._is_busy = Run(self.runtime, partial(_tell, on_event)), True
        try:
            await self._serve(message, run)
        finally:
            self.last_reply, self._is_busy = run.reply, False
            run.show_notices()
        run.emit(Finished(self.last_reply))
        return self.last_reply

    async def _serve(self, message: UserMessage, run: Run) -> None:
        runtime, conversation = self.runtime, self.runtime.conversation
        runtime.context = replace(runtime.context, delegate=partial(run_subagent, run))
        if not self._has_started:
            await start(run)
            self._has_started = True
        await run.prepare_sandbox()
        context = await run_prompt_hooks(message, run)
        said = sendable(message.text or text_of(message.content))
        title = cut_end(mask(said, runtime.settings.secrets), 200)  # half a key cannot be masked
        conversation.add(RequestStarted(conversation.last_request + 1, title))
        if runtime.checkpoints:
            run.remind(runtime.checkpoints.news())
        flush_reminders(run)
        append_user_message(message, context, run)
        try:
            await run_loop(run)
        except asyncio.CancelledError:
            run.remind("The user interrupted that request.")
            raise

    async def stream(self, prompt: str | UserMessage) -> AsyncGenerator[Event, None]:
        """Yield the request's events, the last of which is `Finished`."""
        await self._streams_ended()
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

    async def _streams_ended(self) -> None:
        """Python closes a stream that `break` left only a moment later."""
        if self._streams:
            await asyncio.wait(self._streams)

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


def _tell(listener: Emit, event: Event) -> None:
    """A listener's fault is logged, as any callback's is. Raised, it would tear a step apart."""
    try:
        listener(event)
    except Exception as error:
        report = {"message": "on_event failed", "exception": error}
        asyncio.get_running_loop().call_exception_handler(report)


async def _stop(task: asyncio.Task[Reply]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
