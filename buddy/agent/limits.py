"""What stops a model that would go on for ever: the budget, and the watch for repetition."""

from collections import deque
from dataclasses import dataclass

from buddy.core.errors import LimitError
from buddy.core.messages import ToolCall, ToolResult

LONGEST_CYCLE = 6
WARN_AT = 3
STOP_AT = 6


@dataclass
class Budget:
    """The money that may be spent. It lasts for the process, across conversations."""

    limit_usd: float | None = None
    spent_usd: float = 0

    def check(self) -> None:
        """Raise `LimitError` if nothing is left."""
        if self.limit_usd is not None and self.spent_usd >= self.limit_usd:
            raise LimitError(
                f"Stopped at ${self.spent_usd:.4f}, as the budget is ${self.limit_usd:g}. "
                "--max-budget-usd raises it.",
                "budget",
            )


class RepetitionWatch:
    """Notices a model that makes the same calls again and again, with the same results."""

    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=LONGEST_CYCLE * STOP_AT)
        self._has_warned = False

    def note(self, call: ToolCall, result: ToolResult, is_polling: bool) -> None:
        if is_polling:  # nor does the `sleep` between two polls count
            self._recent.clear()
        else:
            arguments = "".join(call.arguments.split())
            self._recent.appendleft(hash((call.name, arguments, result.content)))

    def warning(self) -> str | None:
        """Warn once in a streak, and raise `LimitError` if it goes on."""
        repeats = max(map(self._repeats, range(1, LONGEST_CYCLE + 1)))
        if repeats >= STOP_AT and self._has_warned:
            raise LimitError(
                f"Stopped: the model made the same calls {repeats} times running, "
                "with the same results.",
                "repetition",
            )
        is_news = repeats >= WARN_AT and not self._has_warned
        self._has_warned = repeats >= WARN_AT
        if not is_news:
            return None
        return (
            f"You have repeated the same calls {repeats} times with the same results. "
            "Try something else, or stop and say what blocks you."
        )

    def _repeats(self, length: int) -> int:
        """How many times running the last `length` calls were made."""
        recent, streak = self._recent, length
        while streak < len(recent) and recent[streak] == recent[streak - length]:
            streak += 1
        return streak // length
