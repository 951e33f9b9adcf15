"""The installed `buddy` on a real pseudo-terminal, with a screen that tests can read."""

import os
import re
import signal
import time

import pexpect
import pyte

from support.running import BUDDY

ENTER, ESCAPE, TAB, SHIFT_TAB, BACKSPACE = "\r", "\x1b", "\t", "\x1b[Z", "\x7f"
UP, DOWN = "\x1b[A", "\x1b[B"
# These would claim that the terminal wraps old lines anew on a resize; pyte does not.
OUTER_TERMINAL = r"TERM_PROGRAM|VTE_|KITTY_|KONSOLE_|WT_|PROMPT_TOOLKIT_"
STATUS_LINE = re.compile(r"^  (default|ask|acceptEdits|auto|plan|dontAsk|bypass)( mode)? · ", re.M)


def control(letter):
    return chr(ord(letter.lower()) - ord("a") + 1)


class _Screen(pyte.Screen):
    def __init__(self, columns, rows):
        super().__init__(columns, rows)
        self.scrollback = []

    def row(self, y):
        cells = self.buffer[y]
        width = min(max(cells, default=-1) + 1, self.columns)
        return "".join([cells[x].data for x in range(width)]).rstrip()

    def select_graphic_rendition(self, *codes, **options):
        """pyte has no "dim", so it is kept as "blink", which Buddy never uses."""
        super().select_graphic_rendition(*(5 if code == 2 else code for code in codes), **options)

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.row(0))
        super().index()


class Terminal:
    """Use it in `with`. Nothing here waits for a fixed time, only for what the screen shows."""

    def __init__(self, *args, columns=80, rows=24, env=None, program=BUDDY):
        self.screen = _Screen(columns, rows)
        self.raw = b""  # all that was written, escapes included
        self._stream = pyte.ByteStream(self.screen)
        inherited = {k: v for k, v in os.environ.items() if not re.match(OUTER_TERMINAL, k)}
        self.child = pexpect.spawn(
            program,
            [*map(str, args)],
            env=inherited | {"TERM": "xterm-256color", "PYTHONUTF8": "1"} | (env or {}),
            dimensions=(rows, columns),
        )
        self.child.delaybeforesend = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.child.isalive():
            self.child.kill(signal.SIGHUP)
            self.exit_status()
        self.child.close(force=True)

    @property
    def visible(self):
        return "\n".join(map(self.screen.row, range(self.screen.lines))).rstrip()

    @property
    def text(self):
        """The scrollback and the window."""
        return "\n".join([*self.screen.scrollback, self.visible])

    @property
    def caret_line(self):
        return self.screen.row(self.screen.cursor.y)

    def press(self, *keys):
        self.child.send("".join(keys).encode())

    def paste(self, text):
        self.press("\x1b[200~", text, "\x1b[201~")

    def send(self, line):
        self.press(line, ENTER)

    def resize(self, columns):
        self.screen.resize(self.screen.lines, columns)
        self.child.setwinsize(self.screen.lines, columns)

    def wait_until(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while True:
            is_open = self._read()
            if found := condition():
                return found
            assert is_open, f"it ended, showing:\n{self.text}"
            assert time.monotonic() < deadline, f"waited in vain, seeing:\n{self.text}"

    def wait_for(self, text, count=1, seconds=60):
        self.wait_until(lambda: self.text.count(text) >= count, seconds)

    def wait_until_idle(self, seconds=60):
        """The conversation is open, and nothing runs or asks."""
        self.wait_until(
            lambda: STATUS_LINE.search(self.visible) and "Esc interrupts" not in self.visible,
            seconds,
        )

    def ask(self, request, expecting, seconds=60):
        """Send a line, and wait until `expecting` has shown once more and the job is over."""
        count = self.text.count(expecting) + request.count(expecting)
        self.send(request)
        self.wait_for(expecting, count + 1, seconds)
        self.wait_until_idle(seconds)

    def wait_for_question(self, question, seconds=60):
        """Until the dialog takes keys."""
        self.wait_until(lambda: question in self.visible and "Esc stops" in self.visible, seconds)

    def choose(self, question, keys, seconds=60):
        self.wait_for_question(question, seconds)
        self.press(keys)

    def exit_status(self):
        self.wait_until(lambda: not self._read())
        self.child.wait()
        return self.child.exitstatus

    def _read(self):
        """Take in what has arrived, never half a frame. False once the program has ended."""
        try:
            while True:
                data = self.child.read_nonblocking(65536, 60 if self._is_mid_frame() else 0.02)
                self.raw += data
                self._stream.feed(data)
                if not self._is_mid_frame():
                    return True
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False

    def _is_mid_frame(self):
        return self.raw.rfind(b"\x1b[?2026h") > self.raw.rfind(b"\x1b[?2026l")
