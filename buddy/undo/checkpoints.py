"""One conversation's undo, as the agent and the commands use it.

The parts behind this are imported on first use, for many runs never change a file.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, NamedTuple

from buddy.core.access import Access
from buddy.core.events import Diff
from buddy.host.threads import in_thread
from buddy.undo.log import UndoFolder

if TYPE_CHECKING:
    from buddy.undo.recorder import Recorder
    from buddy.undo.restore import Restorer


class Restored(NamedTuple):
    lines: list[str]


class Checkpoints:
    """Every method but `around` blocks. A refusal is a BuddyError that lists its reasons."""

    def __init__(self, home: Path, workspace: Sequence[Path], session_id: str) -> None:
        self._workspace = [folder.resolve() for folder in workspace]
        self._folder = UndoFolder(home.resolve())
        self._log = self._folder.log(session_id)
        self._warned: set[str] = set()

    @asynccontextmanager
    async def around(
        self, request: int, accesses: Sequence[Access], warn: Callable[[str], None]
    ) -> AsyncIterator[list[str]]:
        """Record what a call changes. After the block, the list holds the files that did."""
        from buddy.undo.recorder import Call

        call, recorder = Call(request, accesses), self._recorder
        try:
            await in_thread(recorder.begin, call)
        except asyncio.CancelledError:  # the call never runs, so nobody need wait for its snapshot
            Thread(target=lambda: recorder.end(call, has_run=False), daemon=True).start()
            raise
        try:
            self._warn_once(call.warnings, warn)
            yield call.changed
        finally:
            await in_thread(recorder.end, call)
            self._warn_once(call.warnings, warn)

    def undo(self, force: bool = False) -> Restored:
        """Take back the latest request that changed something."""
        return Restored(self._restorer().undo(force))

    def rewind(self, request: int, force: bool = False) -> Restored:
        """Take back that request and all later ones."""
        return Restored(self._restorer().rewind(request, force))

    def redo(self, force: bool = False) -> Restored:
        """Reverse the latest undo or rewind."""
        return Restored(self._restorer().redo(force))

    def diffs(self, request: int | None = None) -> list[Diff]:
        """What that request changed; by default, the one that undo would take back."""
        from buddy.undo.report import as_diffs

        return self._restorer().show(request, as_diffs)

    def patch(self, request: int | None = None) -> str:
        """The same as `diffs`, in the format of `git diff`."""
        from buddy.undo.report import as_patch

        return "".join(self._restorer().show(request, as_patch))

    def news(self) -> str:
        """For the model: what was undone or redone, by any process, since it was last told."""
        with suppress(OSError):  # `around` reports a log that cannot be used
            if b'"restored"' in self._log.path.read_bytes():
                return self._restorer().news()
        return ""

    def close(self) -> None:
        """A last try at writing what a full disk refused."""
        with suppress(OSError):
            self._log.append()

    @cached_property
    def _recorder(self) -> "Recorder":
        from buddy.undo.recorder import Recorder

        return Recorder(self._folder, self._log, self._workspace)

    def _restorer(self) -> "Restorer":
        from buddy.undo.restore import Restorer

        return Restorer(self._folder, self._log, self._recorder, self._workspace[0])

    def _warn_once(self, by_topic: dict[str, str], warn: Callable[[str], None]) -> None:
        for topic, warning in by_topic.items():
            if topic not in self._warned:
                self._warned.add(topic)
                warn(warning)
