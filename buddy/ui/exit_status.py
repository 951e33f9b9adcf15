"""The exit statuses that scripts rely on."""

from buddy.core.errors import LimitError, UsageError

DONE = 0
FAILED = 1
BAD_USAGE = 2
NEEDED_APPROVAL = 3
LIMIT_REACHED = 4
BY_SIGNAL = 128  # plus its number, as in a shell
INTERRUPTED = 130
CLOSED_PIPE = 141
TERMINATED = 143


def of_error(error: Exception) -> int:
    if isinstance(error, UsageError):
        return BAD_USAGE
    return LIMIT_REACHED if isinstance(error, LimitError) else FAILED
