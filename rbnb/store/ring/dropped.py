"""`DroppedSamples`: the times at which a ring has dropped a channel's samples."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.timing import Run, Timing, time_in

TimeRange: TypeAlias = tuple[int, int]  # a first and a last time

_MAX_GAPS = 16


class DroppedSamples(NamedTuple):
    """The times of a channel's samples that the ring has dropped, and the last frame that had any.

    Samples that arrive in order are dropped in order, so one range of times describes them. Late
    samples may be held between dropped ones. So for a channel that has had any, the largest `gaps`
    in the range are noted too, each as the times of the dropped samples on either side.

    If a cleared channel starts over at an earlier time, the range is made empty: `first_time` is
    then after `last_time`.
    """

    first_time: int = MAX_TIME
    last_time: int = MIN_TIME
    last_frame: int = -1
    gaps: tuple[TimeRange, ...] = ()

    @classmethod
    def from_record(cls, fields: list) -> "DroppedSamples":  # type: ignore[type-arg]
        gaps = tuple((low, high) for low, high in fields[3]) if len(fields) > 3 else ()
        return cls(fields[0], fields[1], fields[2], gaps)

    @property
    def ranges(self) -> list[TimeRange]:
        """Ranges of times, in order, that together cover every dropped sample."""
        if self.first_time > self.last_time:
            return []
        edges = [self.first_time, *(time for gap in self.gaps for time in gap), self.last_time]
        return [*zip(edges[::2], edges[1::2], strict=True)]

    def widened(self, first_time: int, last_time: int, last_frame: int) -> "DroppedSamples":
        """Add samples of a channel that has had no late ones."""
        return DroppedSamples(min(self.first_time, first_time), last_time, last_frame)

    def adding(self, ranges: Iterable[TimeRange], last_frame: int) -> "DroppedSamples":
        """Add samples that lie in these ranges, and keep the largest gaps."""
        (first, reached), *rest = sorted([*self.ranges, *ranges])
        gaps = []
        for low, high in rest:
            gaps += [(reached, low)] if low > reached + 1 else []
            reached = max(reached, high)
        largest = sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[:_MAX_GAPS])
        return DroppedSamples(first, reached, max(last_frame, self.last_frame), tuple(largest))


def ranges_of(timing: Timing) -> list[TimeRange]:
    """Return ranges that cover these times, and leave out the largest gaps among them."""
    runs = [each for each in timing.segments if isinstance(each, Run)]
    ranges = [(time_in(run, 0), time_in(run, run.count - 1)) for run in runs]
    if explicit := [each for each in timing.segments if not isinstance(each, Run)]:
        times = np.sort(np.concatenate(explicit))
        steps = np.diff(times.view(np.uint64))  # as int64, a step of centuries would overflow
        cuts = np.arange(len(steps))
        if len(steps) > _MAX_GAPS:
            cuts = np.sort(steps.argpartition(-_MAX_GAPS)[-_MAX_GAPS:])
        firsts, lasts = times[np.append(0, cuts + 1)], times[np.append(cuts, len(steps))]
        ranges += zip(firsts.tolist(), lasts.tolist(), strict=True)
    return ranges
