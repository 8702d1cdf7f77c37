"""Records the time of each item that one process is fed, so that its output can get those times.

An item is a sample for a plain program, and a packet for a Taskbus module. Items count from 0. The
thread that feeds the process adds to the log, and the thread that reads its output looks times up.
"""

import math
import threading
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from rbnb.model.timing import Run, anchor_of, time_in

# When a log outgrows these limits, its older half is forgotten. A run is one entry, however long.
MAX_ENTRIES = 1 << 20
MAX_SPANS = 1 << 16

# A run continues the previous one if it starts within this many nanoseconds of that one's end.
_GAP_TOLERANCE_NS = 1000

# An input pin and a path. Each such pair has a log of its own, and a plain program has just one.
InputKey: TypeAlias = tuple[str, int]
PLAIN_INPUT: InputKey = "", 0


class GaplessSpan(NamedTuple):
    """A part of the input whose samples follow at one rate, with no gap, up to the next span."""

    elapsed: Fraction  # how many seconds of samples precede it, not counting gaps
    before: int  # how many samples precede it
    time: int  # the time of its first sample
    rate: Fraction


class InputLog:
    """The items that a process was fed on one pin and path: their times and places in stdin.

    The log has one entry for each item, or one for a whole run of samples at a rate. It also keeps
    `spans`, which let output at a rate have its gaps where the input had them, and hashes of the
    input's lines, for the `LineMatcher`.
    """

    def __init__(self) -> None:
        self.count = 0
        self.nbytes = 0
        self.first_time = 0
        self.has_rate = True  # all its samples are in runs
        self.spans: list[GaplessSpan] = []
        self._samples = 0  # how many samples its runs have
        self._lock = threading.Lock()
        # For each entry: its first item, where it ends in the process's stdin, and its time.
        self._firsts, self._ends, self._times = array("q"), array("q"), array("q")
        # By first item: a run, and its bytes per sample.
        self._runs: dict[int, tuple[Run, float]] = {}
        # If the input is lines: the hash of each line, and the number of the item that holds it.
        self._lines, self._line_items = array("q"), array("q")
        self._forgotten_lines = 0

    @property
    def seconds(self) -> Fraction:
        """How many seconds its runs last, without the gaps between them."""
        last = self.spans[-1]
        return last.elapsed + (self._samples - last.before) / last.rate

    def add(self, times: Sequence[int], ends: Sequence[int], nbytes: int) -> None:
        """Log items that each have a time. `ends` are the offsets in stdin at which they end."""
        with self._lock:
            self._append_entries(times, ends)
            self.count += len(times)
            self.nbytes += nbytes

    def add_samples(self, run: Run, end: int, nbytes: int) -> None:
        """Log each sample of a run as an item. A run that continues the last extends it."""
        self.note_run(run)
        with self._lock:
            last = self._runs.get(self._firsts[-1]) if self._firsts else None
            if last and _position(last[0], last[0].count) == _position(run, 0):
                whole = Run(anchor_of(run), run.rate, last[0].first, last[0].count + run.count)
                self._ends[-1] = end
            else:
                whole = run
                self._append_entries([time_in(run, 0)], [end])
            self._runs[self._firsts[-1]] = whole, nbytes / run.count
            self.count += run.count
            self.nbytes += nbytes

    def add_lines(self, items: Iterable[bytes]) -> None:
        """Log the lines of the items that were added last. Each item ends with a newline."""
        texts = [each.decode(errors="backslashreplace").split("\n")[:-1] for each in items]
        with self._lock:
            if len(self._lines) > MAX_ENTRIES:
                self._forgotten_lines += len(self._lines) // 2
                for column in (self._lines, self._line_items):
                    del column[: len(column) // 2]
            for item, lines in enumerate(texts, self.count - len(texts)):
                for line in lines:
                    self._lines.append(hash(line.removesuffix("\r")))
                    self._line_items.append(item)

    def find_line(self, text: str, start: int, stop: int | None = None) -> tuple[int, int] | None:
        """Return the line number and item number of the first line that equals `text`, or None.

        Only the lines from number `start` up to `stop` are searched.
        """
        with self._lock:
            first = self._forgotten_lines
            end = len(self._lines) if stop is None else max(stop - first, 0)
            try:
                at = self._lines.index(hash(text), max(start - first, 0), end)
            except ValueError:
                return None
            return first + at, self._line_items[at]

    def note_run(self, run: Run) -> None:
        """Extend the last span by a run, or begin a new span. This adds no items."""
        time, elapsed = time_in(run, 0), Fraction(0)
        if self.spans:
            last = self.spans[-1]
            since, rate = self._samples - last.before, last.rate
            expected = time_in(Run(last.time, rate, 0, since), since)
            if abs(time - expected) < _GAP_TOLERANCE_NS and run.rate == rate:
                self._samples += run.count
                return
            elapsed = last.elapsed + since / rate
        if len(self.spans) >= MAX_SPANS:
            self.spans = self.spans[MAX_SPANS // 2 :]
        self.spans.append(GaplessSpan(elapsed, self._samples, time, run.rate))
        self._samples += run.count

    def time_of(self, item: int) -> int | None:
        """Return an item's time, or None if it has not been fed or is forgotten."""
        with self._lock:
            if not (self._firsts and self._firsts[0] <= item < self.count):
                return None
            if not self._runs:
                return self._times[item - self._firsts[0]]
            entry = bisect_right(self._firsts, item) - 1
            if run := self._runs.get(first := self._firsts[entry]):
                return time_in(run[0], item - first)
            return self._times[entry]

    def count_within(self, nbytes: int) -> int:
        """Return how many items lie wholly within the first `nbytes` of stdin."""
        with self._lock:
            entry = bisect_right(self._ends, nbytes)
            if entry == len(self._ends):
                return self.count
            first = self._firsts[entry]
            if first not in self._runs:
                return first
            run, size = self._runs[first]
            return first + max(run.count - math.ceil((self._ends[entry] - nbytes) / size), 0)

    def _append_entries(self, times: Sequence[int], ends: Sequence[int]) -> None:
        if not self.count:
            self.first_time = times[0]
        if len(self._firsts) > MAX_ENTRIES or len(self._runs) > MAX_SPANS:
            for column in (self._firsts, self._ends, self._times):
                del column[: len(column) // 2]
            self._runs = {at: run for at, run in self._runs.items() if at >= self._firsts[0]}
        self._firsts.extend(range(self.count, self.count + len(times)))
        self._ends.extend(ends)
        self._times.extend(times)


def _position(run: Run, index: int) -> tuple[int, Fraction, int]:
    """Identify a sample of a run, so that equal results mean the same sample of the same run."""
    return anchor_of(run), run.rate, run.first + index
