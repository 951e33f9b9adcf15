"""The signals that ask a run to stop."""

import signal
import sys
from collections.abc import Callable

_STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def on_stop_signal(handle: Callable[[int], object]) -> None:
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda received, _: handle(received))


def every_second(handle: Callable[[], object]) -> None:
    """From a signal, so that it is called even while the main thread is stuck."""
    if sys.platform != "win32":
        signal.signal(signal.SIGALRM, lambda *_: handle())
        signal.setitimer(signal.ITIMER_REAL, 1, 1)
