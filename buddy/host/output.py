"""What a command prints, in fixed memory: its head and tail, the rest in a capped file."""

import asyncio
import codecs
import contextlib
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Callable
from pathlib import Path

HEAD_CHARS = 10_000
TAIL_CHARS = 20_000  # failures and totals come last
MAX_SPILL_BYTES = 10_000_000
MAX_SPILL_FILES = 50

PROGRESS_SECONDS = 0.1
PROGRESS_LINES = 10
PROGRESS_CHARS = 4_000


class ScratchDir:
    """A private folder that is named at once and made on first use."""

    def __init__(self) -> None:
        try:
            parent = Path(tempfile.gettempdir())
        except FileNotFoundError:  # the disk is full, and a command is how to free it
            parent = Path("/tmp")
        self.path = parent.resolve() / f"buddy-{os.urandom(6).hex()}"
        self._spills: deque[Path] = deque()
        self._count = 0

    def make(self) -> Path:
        self.path.mkdir(mode=0o700, exist_ok=True)
        return self.path

    def new_spill(self) -> Path:
        if len(self._spills) == MAX_SPILL_FILES:
            self._spills.popleft().unlink(missing_ok=True)
        self._count += 1
        path = self.make() / f"output-{self._count}.txt"
        path.touch(mode=0o600, exist_ok=False)
        self._spills.append(path)
        return path

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


class OutputBuffer:
    def __init__(self, scratch: ScratchDir) -> None:
        self.listener: Callable[[str], None] | None = None
        self._scratch = scratch
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._reset()

    def _reset(self) -> None:
        self._kept = ""
        self._cut = 0
        self._spill: Path | None = None
        self._spilled = 0
        self._is_spill_whole = True

    def __bool__(self) -> bool:
        return bool(self._kept)

    def add(self, data: bytes, final: bool = False) -> None:
        text = self._decoder.decode(data, final)
        self._kept += text
        if (excess := len(self._kept) - HEAD_CHARS - TAIL_CHARS) > 0:
            self._save(text if self._cut else self._kept)
            self._kept = self._kept[:HEAD_CHARS] + self._kept[-TAIL_CHARS:]
            self._cut += excess
        if text and self.listener:
            self.listener(text)

    def take(self) -> str:
        """Everything since the last `take`."""
        text = self._kept
        if self._cut:
            text = f"{text[:HEAD_CHARS]}\n[... {self._gap()} ...]\n{text[HEAD_CHARS:]}"
        self._reset()
        return text

    def _gap(self) -> str:
        cut = f"{self._cut:,} characters cut"
        if not self._spilled:
            return f"{cut}; they could not be saved"
        part = "all of it is" if self._is_spill_whole else f"its first {self._spilled:,} bytes are"
        return f"{cut} from the output; {part} in {self._spill}"

    def _save(self, text: str) -> None:
        if not self._is_spill_whole:
            return
        data = text.encode("utf-8", "surrogateescape")
        self._is_spill_whole = False
        with contextlib.suppress(OSError):  # on a full disk the head and tail will have to do
            self._spill = self._spill or self._scratch.new_spill()
            with self._spill.open("r+b", buffering=0) as file:
                file.seek(self._spilled)
                written = file.write(data[: MAX_SPILL_BYTES - self._spilled])
            self._spilled += written
            self._is_spill_whole = written == len(data)


class ProgressThrottle:
    """Passes on the last few new lines, a few times a second. A quick command shows none."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._unshown = ""
        self._timer: asyncio.TimerHandle | None = None

    def add(self, text: str) -> None:
        self._unshown = (self._unshown + text)[-PROGRESS_CHARS:]
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(PROGRESS_SECONDS, self._flush)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _flush(self) -> None:
        self._timer = None
        *lines, self._unshown = self._unshown.replace("\r", "\n").split("\n")
        if lines := [line for line in lines if line]:
            self._show("\n".join(lines[-PROGRESS_LINES:]))
