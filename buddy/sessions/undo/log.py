"""The files in which undo keeps its records, and the locks on them.

A log is apart from the journal, so `buddy undo` works while a REPL holds the conversation.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import lock_descriptor

from buddy.config.storage import refuse_newer
from buddy.core.errors import BuddyError
from buddy.sessions.records import Record, from_line, line_break_needed, open_private, to_line

FORMAT, VERSION = "buddy-undo", 1


class BusyError(BuddyError):
    pass


class NothingToUndoError(BuddyError):
    pass


class UndoLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._unwritten: list[Record] = []

    def records(self) -> Iterator[Record]:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    record = from_line(line)
                    if record.get("type") == FORMAT:
                        refuse_newer(record, VERSION, self.path)
                    yield record

    def append(self, *records: Record) -> None:
        """What a full disk refuses now goes ahead of the next record."""
        self._unwritten += records
        if not self._unwritten:
            return
        with open_private(self.path) as file:
            if not self.path.stat().st_size:
                file.write(to_line(json.dumps({"type": FORMAT, "version": VERSION})))
            while self._unwritten:
                line = line_break_needed(file) + to_line(json.dumps(self._unwritten[0]))
                while line:
                    line = line[file.write(line) :]
                del self._unwritten[0]

    @contextmanager
    def locked(self, *, wait: bool = False) -> Iterator[None]:
        """Held while a call runs and while files are restored. A dead process holds nothing."""
        with open_private(self.path) as file:
            if not lock_descriptor(file.fileno(), blocking=wait):
                raise BusyError(
                    "Buddy is changing files in this conversation right now. "
                    "Let the call finish, or interrupt it, and try again."
                )
            yield


class UndoFolder:
    """Where undo keeps everything, for all conversations."""

    def __init__(self, home: Path) -> None:
        self.path = home / "undo"
        self.store = self.path / "store.git"
        self.latest = self.path / "latest"
        self.logs = self.path / "logs"
        self.saved = self.path / "saved"

    def log(self, session_id: str) -> UndoLog:
        return UndoLog(self.logs / f"{session_id}.jsonl")

    @contextmanager
    def gate(self) -> Iterator[None]:
        """Pruning holds this throughout, and everyone else passes it to lock a log."""
        with open_private(self.path / "lock") as file:
            lock_descriptor(file.fileno(), poll_interval=0.005)
            yield

    def enter(self, log: UndoLog, *, wait: bool = False) -> ExitStack:
        """Until the result is closed, the log is ours and nothing leaves the store."""
        held = ExitStack()
        with self.gate():
            held.enter_context(log.locked(wait=wait))
        return held
