"""`LateBuckets`: fills one channel's buckets with its late samples.

Consolidation may move samples between layers at any time. So this goes through all layers at once,
in order of time, and its position is just a time.
"""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from rbnb.model.overview import Grid
from rbnb.model.summary_cells import Cells, to_cells
from rbnb.store.damage import ChecksumError
from rbnb.store.layers.fragment import Fragment
from rbnb.store.layers.late_index import LateEntry
from rbnb.store.ring.channel_view import ChannelView

# About what it costs to visit a fragment, in bytes of samples.
_VISIT_BYTES = 16 << 10


class LateBuckets:
    """Reduces the late samples from the time `low` to `high`. `low` rises as it goes on."""

    def __init__(self, grid: Grid, low: int, high: int) -> None:
        self.low = low
        self.high = high
        self._grid = grid
        self._spent = 0

    @property
    def finished(self) -> bool:
        return self.low > self.high

    def advance(self, view: ChannelView, budget: int) -> tuple[list[Cells], int]:
        """Read about `budget` bytes. Return cells by bucket, in no order, and the bytes read.

        It stops at the start of an entry. An entry is taken only once it is known whether it
        reaches beyond that point, and is then read up to there.
        """
        index, parts, high, self._spent = view.late_index, list[Cells](), self.high, 0
        # Each item is a first time, a tie-breaker, an entry, and the entries that follow it.
        ahead: list[tuple[int, int, LateEntry, Iterator[LateEntry]]] = []
        begun: list[tuple[int, int, LateEntry, Cells | None]] = []  # likewise, by last time
        numbers = count()

        def queue(entries: Iterator[LateEntry]) -> None:
            if (entry := next(entries, None)) and entry.first[0] <= high:
                heapq.heappush(ahead, (entry.first[0], next(numbers), entry, entries))

        for layer in view.late_layers:
            queue(index.outline(layer, (self.low, 0)))
        while ahead:
            time, _, entry, following = heapq.heappop(ahead)
            while begun and begun[0][0] < time:
                parts += self._take(view, *heapq.heappop(begun)[2:], high)
            if self._spent >= budget and time > self.low:
                high = time - 1
                break
            queue(following)
            if (cells := self._from_summary(view, entry, high)) or not entry.tier:
                heapq.heappush(begun, (entry.last[0], next(numbers), entry, cells))
            else:
                queue(index.children(entry, (self.low, 0)))
        for _, _, entry, cells in begun:
            parts += self._take(view, entry, cells, high)
        for fragment in view.tail_fragments():
            parts += self._from_samples(view, fragment, high)
        self.low = high + 1
        return parts, self._spent

    def _take(
        self, view: ChannelView, entry: LateEntry, cells: Cells | None, high: int
    ) -> Iterator[Cells]:
        """Yield the cells of an entry's samples up to `high`. `cells` are those of its summary."""
        if cells and entry.last[0] <= high:
            yield cells
        elif not entry.tier:
            yield from self._from_samples(view, view.late_fragment(entry), high)
        else:
            for child in view.late_index.children(entry):
                if child.first[0] <= high:
                    yield from self._take(view, child, self._from_summary(view, child, high), high)

    def _from_samples(self, view: ChannelView, fragment: Fragment, high: int) -> Iterator[Cells]:
        if fragment.first_time <= high and fragment.last_time >= self.low:
            for samples in view.read(fragment, self.low, high):
                self._spent += samples.nbytes
                yield to_cells(samples.timing, samples.column, self._grid.start, self._grid.width)

    def _from_summary(self, view: ChannelView, entry: LateEntry, high: int) -> Cells | None:
        """Return an entry's summary, if all its samples are wanted, and it is fine enough."""
        (first_time, _), (last_time, _), first_frame, last_frame = entry[:4]
        self._spent += _VISIT_BYTES
        in_scope = view.scope.first <= first_frame and last_frame < view.scope.end
        in_window = self.low <= first_time and last_time <= high
        if in_scope and in_window and view.is_whole(first_time, last_time, first_frame):
            summary = view.late_index.summary(entry)
            if summary and (row := summary.row(0)) and row.level <= self._grid.level:
                with suppress(ChecksumError):
                    buckets, stats = self._grid.placed(summary.cells(row), row.level)
                    self._spent += stats.nbytes
                    return Cells(buckets, stats.copy())
        return None
