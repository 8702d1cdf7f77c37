"""Splits a process's stderr into lines, and limits how many are passed on each second.

Without the limit, a flood from one program would hide all other messages.
"""

import re
from collections import deque
from collections.abc import Callable
from time import monotonic

LAST_LINES = 10
# Lines a second, to the bridge's own stderr and to a channel. A burst may have ten seconds' worth.
LOG_RATE, CHANNEL_RATE = 100, 1000
_BURST_SECONDS = 10
_MAX_LINE_BYTES = 4096
# A line costs one unit of the budget, and one more for each this many bytes in it.
_BYTES_PER_BUDGET_UNIT = 200

_BREAK = re.compile(rb"[\r\n]+")


class StderrLines:
    """Passes lines to `emit`, at most `rate` a second, and says how many bytes it left out.

    `last` keeps the final lines, even those that were left out, for the report of a failure.
    """

    def __init__(self, emit: Callable[[str], object], rate: int) -> None:
        self.last = deque[str](maxlen=LAST_LINES)
        self._emit = emit
        self._rate = rate
        self._budget = float(rate * _BURST_SECONDS)  # how many short lines may pass now
        self._refilled_at = self._reported_at = monotonic()
        self._rest = b""  # the start of a line whose end has not come yet
        self._left_out = 0

    def feed(self, data: bytes) -> None:
        """Take the next bytes of stderr. Empty `data` means that the program has paused.

        A pause ends a line too, since many programs never end their last one.
        """
        text = self._rest + data
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        end = len(text) if not data or len(text) - end > _MAX_LINE_BYTES else end
        self._rest = text[end:]
        self._emit_lines(text[:end])
        if not data or monotonic() - self._reported_at > 1:
            self._report_left_out()

    def _emit_lines(self, text: bytes) -> None:
        """Refill the budget, emit lines while it lasts, and count the other bytes as left out."""
        now, at = monotonic(), 0
        gained = (now - self._refilled_at) * self._rate
        self._budget = min(self._budget + gained, self._rate * _BURST_SECONDS)
        self._refilled_at = now
        while at < len(text) and self._budget >= 1:
            found = _BREAK.search(text, at, at + _MAX_LINE_BYTES)
            end, after = found.span() if found else (at + _MAX_LINE_BYTES,) * 2
            line, at = text[at:end], after
            self._budget -= 1 + len(line) // _BYTES_PER_BUDGET_UNIT
            if line:
                self._emit(_decoded(line))
        self._left_out += max(len(text) - at, 0)
        ending = _BREAK.split(text[-_MAX_LINE_BYTES:])
        self.last.extend([_decoded(line) for line in ending[-LAST_LINES - 1 :] if line])

    def _report_left_out(self) -> None:
        if self._left_out:
            self._emit(f"[{self._left_out:,} bytes of stderr are left out, since it floods]")
        self._left_out, self._reported_at = 0, monotonic()


def _decoded(line: bytes) -> str:
    return line.decode(errors="backslashreplace")
