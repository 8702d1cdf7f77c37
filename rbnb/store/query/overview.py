"""`OverviewQuery`: makes the answer to an Overview call, in bounded steps.

The first snapshot fixes each channel's span and the edges of its buckets.
"""

from collections import deque
from collections.abc import Iterable
from itertools import starmap
from typing import NamedTuple

from rbnb.model.channel import Channel
from rbnb.model.errors import Overrun
from rbnb.model.overview import Grid, Overview, check_size, to_overview
from rbnb.model.summary_cells import Cells, to_cells
from rbnb.model.times import MAX_TIME
from rbnb.model.window import Span, overlaps
from rbnb.store.query.bucket_reader import BucketReader
from rbnb.store.query.request import Spans
from rbnb.store.ring.channel_view import ChannelView, Scope
from rbnb.store.snapshot import Snapshot

# The most that one step reads, and the most that it returns.
STEP_BYTES = 32 << 20
_ANSWER_BYTES = 2 << 20
_ONE_SAMPLE_BYTES = 1 << 20  # what looking up a single sample counts against `STEP_BYTES`
_OVERVIEW_OVERHEAD = 4 << 10  # what an overview counts against `_ANSWER_BYTES`, besides its arrays


class _Plan(NamedTuple):
    """What the first snapshot has fixed for one channel."""

    source: str
    name: str
    ring_id: str
    channel: Channel
    span: Span
    number: int
    scope: Scope
    grid: Grid


class Coverage(NamedTuple):
    """A channel's window, and the first and last time within it for which the ring has samples."""

    ends: tuple[int, int]  # the `low` and `high` of its span
    low: int
    high: int


class OverviewQuery:
    """Makes the overviews of some channels, one channel after another.

    Channels with the same window get the same buckets. `beside` gives the coverage of other
    channels in the same call, such as computed ones, which share those buckets too.
    """

    def __init__(self, spans: Spans, points: int, beside: Iterable[Coverage | None] = ()) -> None:
        for name, (view, _) in spans.items():
            check_size(name, view.channel, points)
        covered: dict[tuple[int, int], tuple[int, int]] = {}
        for ends, low, high in filter(None, [*starmap(coverage_of, spans.values()), *beside]):
            before = covered.get(ends, (low, high))
            covered[ends] = min(low, before[0]), max(high, before[1])
        self.grids = {ends: Grid.over(*times, points) for ends, times in covered.items()}
        self._plans = deque(
            _Plan(
                *(view.ring.name, view.name, view.ring.id, view.channel_in(span), span),
                *(view.number, view.scope),
                self.grids.get(span[:2], Grid()),
            )
            for view, span in spans.values()
        )
        self._reader: BucketReader | None = None
        self._truncated = False

    @property
    def finished(self) -> bool:
        return not self._plans

    @property
    def nbytes(self) -> int:
        return self._reader.nbytes if self._reader else 0

    def next_overviews(self, snapshot: Snapshot, scale: float) -> list[Overview]:
        """Do one step, and return the overviews that it completes.

        A `scale` below 1 makes the step smaller.
        """
        overviews, budget, room = list[Overview](), int(STEP_BYTES * scale), _ANSWER_BYTES * scale
        # Begin a channel only with enough budget left to get well past the ring's oldest frames,
        # which may be dropped before the next step.
        enough = budget // 2
        while self._plans and budget > enough and room > 0:
            plan = self._plans[0]
            view = snapshot.reopen_channel(plan.source, plan.ring_id, plan.name, plan.number)
            view = view.scoped(plan.scope)
            span, grid, cells = plan.span, plan.grid, None
            if self._reader is None:
                # The ring may have dropped samples while other channels were read. The overview is
                # then truncated, just as if they had been gone at the start.
                self._truncated = span.truncated or _lost_since(view, plan)
                if span.single:
                    grid, cells = _one_sample(view, plan)
                    budget -= _ONE_SAMPLE_BYTES
                elif grid.buckets and view.holds_samples:
                    self._reader = BucketReader(view, grid, span.low, span.high)
            if self._reader:
                budget -= self._reader.advance(view, budget)
                if not self._reader.finished:
                    break
                cells, self._reader = self._reader.cells(), None
            name = f"{plan.source}/{plan.name}"
            overviews.append(to_overview(name, plan.channel, self._truncated, grid, cells))
            room -= 4 * overviews[-1].count.nbytes + _OVERVIEW_OVERHEAD  # it has four such arrays
            self._plans.popleft()
        return overviews


def coverage_of(view: ChannelView, span: Span) -> Coverage | None:
    """Return the part of a span for which the ring has samples of the channel.

    Return None if there is no such part, or if the span is a single sample.
    """
    if span.single or not view.holds_samples or view.newest is None or span.low > span.high:
        return None
    has_left_out = view.scope.mask is not None or overlaps(view.dropped_times, span.low, MAX_TIME)
    oldest = view.first_from(span.low) if has_left_out else view.oldest_stored
    if oldest is None:
        return None
    low, high = max(span.low, oldest), min(span.high, view.newest)
    return Coverage(span[:2], low, high) if low <= high else None


def _lost_since(view: ChannelView, plan: _Plan) -> bool:
    """Return whether the ring has dropped samples of the span since the first snapshot."""
    (low, high, single, _), dropped = plan.span, view.has_dropped_from(plan.scope.first)
    return dropped and not single and view.has_lost((low, 0), high)


def _one_sample(view: ChannelView, plan: _Plan) -> tuple[Grid, Cells | None]:
    """Return the grid and the cell for a span that is a single sample."""
    span = plan.span
    if span.low > span.high:
        return Grid(), None
    if sample := view.sample_within(span.low, span.high):
        time = sample.timing.first
        return Grid(time, 1, 1), to_cells(sample.timing, sample.column, time, 1)
    if view.has_dropped_from(plan.scope.first) and view.sample_until(span.high) is None:
        raise Overrun(f"the ring dropped the sample of '{plan.source}/{plan.name}' meanwhile")
    return Grid(), None
