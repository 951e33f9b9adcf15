"""What the screen needs from whatever runs behind it."""

from pathlib import Path
from typing import NamedTuple, Protocol

from buddy import __version__
from buddy.core.text import printable


class Frame(NamedTuple):
    """Text with colour codes."""

    finished: str = ""  # printed once, above the rest
    live: str = ""  # redrawn above the input
    status: str = ""  # redrawn below it
    is_changing: bool = False  # by itself, as a clock does


class Host(Protocol):
    @property
    def is_busy(self) -> bool: ...

    def frame(self) -> Frame: ...

    def submit(self, text: str) -> None: ...

    def interrupt(self) -> None: ...

    def cycle_mode(self) -> None: ...

    def show_last_result(self) -> None: ...

    def show_stray(self, line: str) -> None: ...


class Starting:
    """The host while the real one is still being imported. It keeps what it is given."""

    def __init__(self, first_request: str | None) -> None:
        self.requests = [first_request] if first_request else []
        self.strays: list[str] = []
        self.mode_steps = 0
        cwd, home = Path.cwd(), Path.home()
        folder = "~" / cwd.relative_to(home) if cwd.is_relative_to(home) else cwd
        self._banner = printable(f"Buddy {__version__} in {folder} · /help\n")

    @property
    def is_busy(self) -> bool:
        return bool(self.requests)

    def frame(self) -> Frame:
        banner, self._banner = self._banner, ""
        return Frame(banner, live="Starting…" if self.requests else "")

    def submit(self, text: str) -> None:
        self.requests.append(text)

    def interrupt(self) -> None:
        self.requests.clear()

    def cycle_mode(self) -> None:
        self.mode_steps += 1

    def show_last_result(self) -> None:
        """There is no result yet."""

    def show_stray(self, line: str) -> None:
        self.strays.append(line)
