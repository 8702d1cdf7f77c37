"""Matches output lines to input lines, so that a program such as `grep` keeps their times.

There are two kinds of program: one drops some lines and copies the rest, as `grep` does, and the
other answers each line with one line. As long as every output line repeats an input line, in order,
a program could be of either kind.

The kind matters only when an output line repeats not the next input line, but a later one. The
program may have dropped the lines between, or its answer may just happen to equal the later line.
Such output is held back until the kind is known:

- If a line comes that repeats no input, the program answers each line.
- If the program ends first, or the wait is too long, it is taken to drop lines.
"""

from collections.abc import Callable, Iterable
from time import monotonic
from typing import NamedTuple

from rbnb.bridge.timing.input_log import MAX_ENTRIES, InputLog

LIVE_WAIT_SECONDS = 2.0  # how long lines are held back if the input is live
_MAX_WAITING_BYTES, _LINE_OVERHEAD = 32 << 20, 150
# Lines must not wait so long that the input log forgets their times.
_MAX_ITEMS_WHILE_WAITING = MAX_ENTRIES // 8


class MatchedLine(NamedTuple):
    """A line of output whose place in the input is known."""

    text: str
    # How many items of input the program dropped just before this line. It is -1 for a further line
    # of an item that has several.
    left_out: int = 0


class LineMatcher:
    """Finds each line of one process's output in its input, and holds back unclear ones."""

    def __init__(self, log: InputLog, on_ambiguity: Callable[[], object]) -> None:
        """`on_ambiguity` is called if a line could repeat any of several equal input lines."""
        self.drops_lines = False  # the program is known to leave lines out
        self.saw_new_line = False  # it has written a line that repeats no input
        self.waiting: list[MatchedLine] = []
        self._log = log
        self._on_ambiguity = on_ambiguity
        self._is_ambiguous = False
        self._last: str | None = None  # the text of the last line that matched
        self._line = self._item = 0  # the input's next line and item after the last match
        self._size = 0  # about how much memory the waiting lines take
        self._since = 0.0, 0  # when the first waiting line came, and its item

    def feed(self, texts: Iterable[str]) -> list[MatchedLine]:
        """Take lines of output, and return the lines whose place is now known."""
        known = list[MatchedLine]()
        for text in texts:
            found = None if self.saw_new_line else self._log.find_line(text, self._line)
            if found is None:
                known += [MatchedLine(each.text) for each in self.waiting] + [MatchedLine(text)]
                self.saw_new_line, self.waiting = True, []
                continue
            number, item = found
            if number > self._line:
                self._is_ambiguous |= self._repeats_before(number)
            line = MatchedLine(text, item - self._item)
            self._last, self._line, self._item = text, number + 1, item + 1
            if self.drops_lines or not (line.left_out or self.waiting):
                known.append(line)
                continue
            self._since = self._since if self.waiting else (monotonic(), item)
            self.waiting.append(line)
            self._size += len(text) + _LINE_OVERHEAD
            if self._size > _MAX_WAITING_BYTES:
                known += self.release()
        if self.drops_lines and self._is_ambiguous:
            self._on_ambiguity()
        return known

    def on_idle(self) -> None:
        """Warn of an ambiguous match, now that the process has read all and is silent."""
        if not self.waiting and (self._is_ambiguous or self._repeats_before(None)):
            self._on_ambiguity()

    def release_if_overdue(self, *, is_live: bool) -> list[MatchedLine]:
        """Return the waiting lines if they have waited too long, or else none."""
        began, item = self._since
        is_late = is_live and monotonic() - began > LIVE_WAIT_SECONDS
        if is_late or self._log.count - item > _MAX_ITEMS_WHILE_WAITING:
            return self.release()
        return []

    def release(self) -> list[MatchedLine]:
        """Return the waiting lines. If there are any, conclude that the program drops lines."""
        lines, self.waiting = self.waiting, []
        self.drops_lines |= bool(lines)
        return lines

    def _repeats_before(self, stop: int | None) -> bool:
        """Return whether the input has the last matched line again, before line `stop`."""
        return self._last is not None and bool(self._log.find_line(self._last, self._line, stop))
