"""Commands that go on after their call has returned."""

import asyncio
import contextlib

from buddy.core.errors import ToolError
from buddy.core.text import cut_end
from buddy.host.output import OutputBuffer
from buddy.host.process import Process

SETTLE_SECONDS = 0.2  # output comes in bursts, and the end often follows the last one


class Job:
    def __init__(
        self, id: int, command: str, process: Process, output: OutputBuffer, sandboxed: bool
    ) -> None:
        self.id = id
        self.command = command
        self.output = output
        self.sandboxed = sandboxed
        self._process = process
        self._is_leftover = process.exit_status is not None
        self._was_stopped = False
        self._changed = asyncio.Event()
        output.listener = lambda text: self._changed.set()
        self._watcher = asyncio.create_task(self._watch())

    @property
    def is_running(self) -> bool:
        return not self._watcher.done()

    @property
    def exit_status(self) -> int | None:
        """None while it runs, once stopped, and for what a command left behind."""
        is_unknown = self.is_running or self._is_leftover or self._was_stopped
        return None if is_unknown else self._process.exit_status

    @property
    def state(self) -> str:
        if self.is_running:
            return "is running"
        if self._was_stopped:
            return "was stopped"
        return "has ended" if self._is_leftover else f"has ended with status {self.exit_status}"

    async def wait_for_output(self, seconds: float) -> None:
        """Wait until there is unread output, or the job has ended."""
        if self.is_running and not self.output:
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._changed.wait()
        await asyncio.wait([self._watcher], timeout=min(seconds, SETTLE_SECONDS))

    async def stop(self) -> None:
        if self.is_running:
            self._was_stopped = True
            await self._process.stop()
            await asyncio.wait([self._watcher], timeout=1)
            self._watcher.cancel()  # what runs as another user cannot be stopped

    async def _watch(self) -> None:
        await self._process.wait_for_descendants()
        self._process.release()
        self.output.add(b"", final=True)
        self._changed.set()


class Jobs:
    def __init__(self) -> None:
        self._by_id: dict[int, Job] = {}

    @property
    def running(self) -> list[Job]:
        return [job for job in self._by_id.values() if job.is_running]

    def add(self, command: str, process: Process, output: OutputBuffer, sandboxed: bool) -> Job:
        job = Job(len(self._by_id) + 1, command, process, output, sandboxed)
        self._by_id[job.id] = job
        return job

    def find(self, id: int) -> Job:
        if job := self._by_id.get(id):
            return job
        running = "; ".join(f"{job.id} ({cut_end(job.command, 60)})" for job in self.running)
        raise ToolError(f"There is no job {id}. Running jobs: {running or 'none'}.")

    async def stop(self) -> None:
        await asyncio.gather(*(job.stop() for job in self.running))
