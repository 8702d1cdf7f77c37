"""A process's stderr as lines, at a bounded rate, so that a flood buries neither log nor ring."""

import re
from collections import deque
from collections.abc import Callable
from time import monotonic

LAST_LINES = 10
# Lines a second, and ten seconds' worth at once.
LOG_RATE, CHANNEL_RATE = 100, 1000
_BURST_SECONDS = 10
_MAX_LINE_BYTES = 4096
_BYTES_OF_A_LINE = 200  # a longer one counts as several

_BREAK = re.compile(rb"[\r\n]+")


class StderrLines:
    def __init__(self, emit: Callable[[str], object], rate: int) -> None:
        self.last = deque[str](maxlen=LAST_LINES)
        self._emit = emit
        self._rate = rate
        self._allowance = float(rate * _BURST_SECONDS)
        self._then = self._told = monotonic()
        self._rest = b""
        self._left_out = 0

    def take(self, data: bytes) -> None:
        """No data is a pause. That ends a line too, since many programs never do."""
        text = self._rest + data
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        end = len(text) if not data or len(text) - end > _MAX_LINE_BYTES else end
        self._rest = text[end:]
        self._pass(text[:end])
        if not data or monotonic() - self._told > 1:
            self._own_up()

    def _pass(self, text: bytes) -> None:
        now, at = monotonic(), 0
        gained = (now - self._then) * self._rate
        self._allowance = min(self._allowance + gained, self._rate * _BURST_SECONDS)
        self._then = now
        while at < len(text) and self._allowance >= 1:
            found = _BREAK.search(text, at, at + _MAX_LINE_BYTES)
            end, after = found.span() if found else (at + _MAX_LINE_BYTES,) * 2
            line, at = text[at:end], after
            self._allowance -= 1 + len(line) // _BYTES_OF_A_LINE
            if line:
                self._emit(_decoded(line))
        self._left_out += max(len(text) - at, 0)
        ending = _BREAK.split(text[-_MAX_LINE_BYTES:])
        self.last.extend([_decoded(line) for line in ending[-LAST_LINES - 1 :] if line])

    def _own_up(self) -> None:
        if self._left_out:
            self._emit(f"[{self._left_out:,} bytes of stderr are left out, since it floods]")
        self._left_out, self._told = 0, monotonic()


def _decoded(line: bytes) -> str:
    return line.decode(errors="backslashreplace")
