"""Tells a program that picks lines, such as `grep`, from one that answers each line with one.

While every line of output is a copy of a line of input, and they are in order, it may be either.
That matters only when a copy is of a later line than the next. It may then have been picked, or
be an answer that happens to look so, and it waits until one of these shows which:

- A line that is no copy: the program answers each line.
- Its end, or too long a wait: it picks lines.
"""

from collections.abc import Callable, Iterable
from time import monotonic
from typing import NamedTuple

from rbnb.bridge.timing.input_log import MAX_ENTRIES, InputLog

LIVE_WAIT_SECONDS = 2.0
_MAX_WAITING_BYTES, _LINE_OVERHEAD = 32 << 20, 150
# Lines must not wait until the ledger has forgotten their times.
_MAX_ITEMS_SINCE = MAX_ENTRIES // 8


class MatchedLine(NamedTuple):
    text: str
    # How many items of input the program passed over just before it. That is -1 for a further
    # line of a text that has several.
    left_out: int = 0


class LineMatcher:
    def __init__(self, ledger: InputLog, on_doubt: Callable[[], object]) -> None:
        """`on_doubt` is called if a picked line could be a copy of several."""
        self.picks = False  # the program is known to leave lines out
        self.is_over = False  # it has written a line that is no copy
        self.waiting: list[MatchedLine] = []
        self._ledger = ledger
        self._on_doubt = on_doubt
        self._is_doubtful = False
        self._last: str | None = None
        self._line = self._item = 0  # of the input, after those that were copied last
        self._size = 0  # of the lines that wait
        self._since = 0.0, 0  # when the first of them came, and its item

    def take(self, texts: Iterable[str]) -> list[MatchedLine]:
        """Returns the lines whose place is now known."""
        known = list[MatchedLine]()
        for text in texts:
            found = None if self.is_over else self._ledger.find_line(text, self._line)
            if found is None:
                known += [MatchedLine(each.text) for each in self.waiting] + [MatchedLine(text)]
                self.is_over, self.waiting = True, []
                continue
            number, item = found
            if number > self._line:
                self._is_doubtful |= self._repeats_before(number)
            line = MatchedLine(text, item - self._item)
            self._last, self._line, self._item = text, number + 1, item + 1
            if self.picks or not (line.left_out or self.waiting):
                known.append(line)
                continue
            self._since = self._since if self.waiting else (monotonic(), item)
            self.waiting.append(line)
            self._size += len(text) + _LINE_OVERHEAD
            if self._size > _MAX_WAITING_BYTES:
                known += self.conclude()
        if self.picks and self._is_doubtful:
            self._on_doubt()
        return known

    def settle(self) -> None:
        """The program has read all its input so far, and has nothing more to say."""
        if not self.waiting and (self._is_doubtful or self._repeats_before(None)):
            self._on_doubt()

    def overdue(self, *, is_live: bool) -> list[MatchedLine]:
        began, item = self._since
        is_late = is_live and monotonic() - began > LIVE_WAIT_SECONDS
        return self.conclude() if is_late or self._ledger.count - item > _MAX_ITEMS_SINCE else []

    def conclude(self) -> list[MatchedLine]:
        lines, self.waiting = self.waiting, []
        self.picks |= bool(lines)
        return lines

    def _repeats_before(self, stop: int | None) -> bool:
        """Whether the input has the last copied line again, where it has not been copied."""
        return self._last is not None and bool(self._ledger.find_line(self._last, self._line, stop))
