"""`BucketReader`: fills one channel's buckets, from summaries if it can and else from samples.

A summary can be used where its cells are no coarser than the grid's, lie wholly in the window, and
have no hidden samples. What is left at the window's edges is looked up in finer summaries, and in
the end in the samples.
"""

from contextlib import suppress
from typing import NamedTuple

from rbnb.model.errors import Overrun
from rbnb.model.overview import Grid
from rbnb.model.summary_cells import Cells, to_cells
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.window import Span, overlaps
from rbnb.store.damage import ChecksumError
from rbnb.store.layers.samples import FramedSamples
from rbnb.store.query.late_buckets import LateBuckets
from rbnb.store.ring.channel_view import ChannelView
from rbnb.store.summary.summary import DirectoryRow, Summary
from rbnb.store.summary.tree import TIERS, SummaryNode

_BATCH_BYTES = 512 << 10  # blocks are reduced together up to this size
_MERGE_BYTES = 4 << 20  # the collected cells are merged once they have grown by this much
# About what it costs to visit a summary or a block, in bytes of samples.
_VISIT_BYTES = 32 << 10


class _Range(NamedTuple):
    """What is left to read: the times `low` to `high`, in the frames `first` up to `end`."""

    first: int
    end: int
    low: int
    high: int
    # A summary that starts at `first` may be used only if its tier is lower. 0 means: read samples.
    below: int = TIERS

    def starting(self, first: int, time: int = MIN_TIME) -> "_Range":
        """Return the part of this range from the frame `first` and the time `time` on.

        The index seeks by time, so `low` must advance with the frame.
        """
        return _Range(first, self.end, max(self.low, time), self.high)


class BucketReader:
    """Fills the buckets of `grid` with one channel's samples.

    It reads the times `low` to `high`, in the scope of its view.

    It works from the oldest sample on, and takes the late samples last. Each call of `advance` may
    use a new snapshot.
    """

    def __init__(self, view: ChannelView, grid: Grid, low: int, high: int) -> None:
        self._grid = grid
        self._name = f"{view.ring.name}/{view.name}"
        self._first = view.narrowed(Span(low, high)).scope.first
        self._late = LateBuckets(grid, low, high) if view.holds_late else None
        self._parts: list[Cells] = []
        self._part_bytes = self._merged_bytes = 0
        todo = _Range(view.ring.floor, view.scope.end, low, high)
        # A stack of ranges to read, with the oldest on top. Finished cells are pushed on it too, so
        # that they reach `_parts` in the order of time.
        self._pending: list[_Range | Cells] = [todo]
        if overlaps(view.dropped_times, low, MAX_TIME):
            # Summaries include expired samples. So read samples, not summaries, up to the oldest
            # sample that has not expired.
            held = next(view.layer_samples(view.in_order, (low, 0), high), None)
            oldest = held.timing.first if held else None
            self._pending.clear()
            if oldest is not None and oldest <= high:
                self._push(todo._replace(high=oldest, below=0), todo._replace(low=oldest + 1))

    @property
    def finished(self) -> bool:
        return not self._pending and (self._late is None or self._late.finished)

    @property
    def nbytes(self) -> int:
        return self._part_bytes

    def cells(self) -> Cells | None:
        """Return the result, keyed by the numbers of the buckets."""
        return Cells.merge(self._parts) if self._parts else None

    def advance(self, view: ChannelView, budget: int) -> int:
        """Read about `budget` bytes, and return how many it has read."""
        self._check_held(view)
        spent = 0
        while self._pending and spent < budget:
            todo = self._pending.pop()
            if isinstance(todo, Cells):
                self._add(todo)
            else:
                visit = self._try_summary if todo.below else self._read_samples
                spent += _VISIT_BYTES + visit(view, todo)
        if self._late and not self._pending and spent < budget:
            parts, size = self._late.advance(view, budget - spent)
            for cells in parts:
                self._add(cells)
            spent += size
        return spent

    def _check_held(self, view: ChannelView) -> None:
        """Raise `Overrun` if the ring has dropped samples that are still to be read."""
        if not view.has_dropped_from(self._first):
            return
        ranges, late = [todo for todo in self._pending if isinstance(todo, _Range)], self._late
        is_lost = late is not None and not late.finished and view.has_lost((late.low, 0), late.high)
        if ranges and view.has_dropped_from(ranges[-1].first):
            is_lost |= view.has_lost((ranges[-1].low, 0), ranges[0].high)
        if is_lost:
            raise Overrun(
                f"the ring dropped samples of {self._name!r} before the overview had read them"
            )

    def _push(self, *oldest_first: _Range | Cells) -> None:
        for todo in reversed(oldest_first):
            if isinstance(todo, Cells) or (todo.first < todo.end and todo.low <= todo.high):
                self._pending.append(todo)

    def _try_summary(self, view: ChannelView, todo: _Range) -> int:
        """Use the largest intact summary at the start of the range, and return the bytes read.

        If there is none, queue the samples up to the next summary instead.
        """
        node = view.tree.node_from(todo.first, todo.below)
        while node and node.first == todo.first:
            if node.end <= todo.end:
                with suppress(ChecksumError):
                    summary = view.tree.read(node)
                    row = summary.row(view.number)
                    return self._use_summary(view, node, summary, row, todo)
            node = view.tree.node_from(todo.first, node.tier)
        stop = min(node.first, todo.end) if node else todo.end
        self._push(todo._replace(end=stop, below=0), todo.starting(stop))
        return 0

    def _use_summary(
        self,
        view: ChannelView,
        node: SummaryNode,
        summary: Summary,
        row: DirectoryRow | None,
        todo: _Range,
    ) -> int:
        """Take a summary's cells that lie wholly in the range, and queue the rest of the range.

        If the cells are too coarse, queue the summary's frames for a lower tier. Return the bytes
        read.
        """
        low, high = todo.low, todo.high
        rest = todo.starting(node.end, row.last_time if row else low)
        within = todo._replace(end=node.end, below=node.tier)
        if row is None or row.last_time < low:
            self._push(rest)
            return 0
        if row.first_time > high:
            return 0
        level, later = row.level, [rest] if row.last_time <= high else []
        mask = view.scope.mask
        all_hidden, none_hidden = mask.bounds(row.first_time, row.last_time) if mask else (0, 0)
        if all_hidden >= node.end:
            self._push(*later)
            return 0
        if level > self._grid.level or none_hidden > node.first:
            self._push(within, *later)
            return 0
        cells, before, after = summary.cells(row), list[_Range](), list[_Range]()
        start, stop = 0, row.cells
        if row.first_time < low:
            start = int(cells.keys.searchsorted(key := -(-low >> level)))
            before.append(within._replace(high=(key << level) - 1))
        if row.last_time > high:
            stop = int(cells.keys.searchsorted(key := (high + 1) >> level))
            after.append(within._replace(low=key << level))
        if start < stop:
            buckets, stats = self._grid.placed(cells.slice(start, stop), level)
            self._push(*before, Cells(buckets, stats.copy()), *after, *later)
        else:
            self._push(within, *later)
        return cells.stats.nbytes

    def _read_samples(self, view: ChannelView, todo: _Range) -> int:
        """Compute cells from the samples at the start of a range. Return the bytes read."""
        parts, size = list[FramedSamples](), 0
        part_view = view.scoped(view.scope._replace(first=todo.first, end=todo.end))
        for fragment in view.in_order.forward((todo.low, todo.first)):
            if fragment.first_time > todo.high or fragment.first_frame >= todo.end:
                break
            if size >= _BATCH_BYTES:
                self._push(
                    todo.starting(fragment.first_frame, fragment.first_time)._replace(below=0)
                )
                break
            for samples in part_view.read(fragment, todo.low, todo.high):
                parts.append(samples)
                size += samples.nbytes
        if parts:
            joined = FramedSamples.join(parts)
            self._add(to_cells(joined.timing, joined.column, self._grid.start, self._grid.width))
        return size

    def _add(self, cells: Cells) -> None:
        self._parts.append(cells)
        self._part_bytes += cells.stats.nbytes
        if self._part_bytes > 2 * self._merged_bytes + _MERGE_BYTES:
            self._parts = [Cells.merge(self._parts)]
            self._part_bytes = self._merged_bytes = self._parts[0].stats.nbytes
