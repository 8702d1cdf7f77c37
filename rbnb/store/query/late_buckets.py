"""`LateBuckets`: fills one channel's buckets with its late samples.

Consolidation may move samples between layers at any time. So this goes through all layers at once,
in order of time, and its position is just a time.
"""

import heapq
from contextlib import suppress
from operator import attrgetter

from rbnb.model.overview import Grid
from rbnb.model.summary_cells import Cells, to_cells
from rbnb.store.damage import ChecksumError
from rbnb.store.layers.fragment import Fragment
from rbnb.store.ring.channel_view import ChannelView

# About what it costs to visit a fragment, in bytes of samples.
_VISIT_BYTES = 16 << 10


class LateBuckets:
    """Reduces the late samples from the time `low` to `high`. `low` rises as it goes on."""

    def __init__(self, grid: Grid, low: int, high: int) -> None:
        self.low = low
        self.high = high
        self._grid = grid

    @property
    def finished(self) -> bool:
        return self.low > self.high

    def advance(self, view: ChannelView, budget: int) -> tuple[list[Cells], int]:
        """Read about `budget` bytes. Return cells by bucket, in no order, and the bytes read.

        It stops at the start of a fragment. The fragments that reach beyond that are read only up
        to there, and so come last.
        """
        parts, spent, high = list[Cells](), 0, self.high
        layers = (layer.forward((self.low, 0)) for layer in view.late_layers)
        unfinished: list[tuple[int, int, Fragment]] = []
        for place, fragment in enumerate(heapq.merge(*layers, key=attrgetter("first_time"))):
            while unfinished and unfinished[0][0] < min(fragment.first_time, high + 1):
                spent += self._reduce(view, heapq.heappop(unfinished)[2], high, parts)
            if fragment.first_time > high or (spent >= budget and fragment.first_time > self.low):
                high = min(high, fragment.first_time - 1)
                break
            heapq.heappush(unfinished, (fragment.last_time, place, fragment))
        for _, _, fragment in unfinished:
            spent += self._reduce(view, fragment, high, parts)
        self.low = high + 1
        return parts, spent

    def _reduce(self, view: ChannelView, fragment: Fragment, high: int, parts: list[Cells]) -> int:
        """Add the cells of a fragment's samples up to `high` to `parts`. Return the bytes read."""
        grid, size = self._grid, _VISIT_BYTES
        if cells := self._from_summary(view, fragment, high):
            parts.append(cells)
            return size + cells.stats.nbytes
        for samples in view.read(fragment, self.low, high):
            parts.append(to_cells(samples.timing, samples.column, grid.start, grid.width))
            size += samples.nbytes
        return size

    def _from_summary(self, view: ChannelView, fragment: Fragment, high: int) -> Cells | None:
        """Return a fragment's summary, if all of the fragment is wanted and its cells are fine."""
        first_time, last_time, first_frame, last_frame = fragment[:4]
        in_scope = view.scope.first <= first_frame and last_frame < view.scope.end
        in_window = self.low <= first_time and last_time <= high
        if in_scope and in_window and view.is_whole(first_time, last_time, first_frame):
            with suppress(ChecksumError):
                summary = fragment.read_summary()
                if summary and (row := summary.row(0)) and row.level <= self._grid.level:
                    buckets, stats = self._grid.placed(summary.cells(row), row.level)
                    return Cells(buckets, stats.copy())
        return None
