"""When samples were taken: runs at a rate, and explicit times.

Slicing and joining keep a run's anchor, so a sample has the same time however it is read.
"""

import math
import numbers
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from rbnb.model.errors import InvalidArgument, InvalidFrame, with_hint
from rbnb.model.times import MAX_TIME, MIN_TIME, SECOND, Int64s, as_datetime64, format_time

MAX_RATE_TERM = 2**53
_FEW_FOR_A_SEGMENT = 4  # so many times are quicker to look up in Python than with numpy


def to_rate(value: Any) -> Fraction:
    """Samples a second, as a fraction. A float takes the nearest with a denominator to 10**6."""
    rate = Fraction(0)
    if isinstance(value, numbers.Rational) and not isinstance(value, bool | np.timedelta64):
        rate = Fraction(int(value.numerator), int(value.denominator))
    elif isinstance(value, float | np.floating | Decimal) and math.isfinite(value):
        rate = Fraction(float(value)).limit_denominator(10**6)
    if rate <= 0 or max(rate.numerator, rate.denominator) > MAX_RATE_TERM:
        raise InvalidArgument(f"rate {value!r} is not a usable number of samples a second")
    return rate


def plain_rate(rate: Fraction | float) -> float:
    """An int if the rate is whole, since audio libraries insist on one, else a float."""
    return int(rate) if rate == int(rate) else float(rate)


@dataclass(frozen=True, slots=True, repr=False, init=False)
class Run:
    """Samples at a steady rate: sample `i` is at `anchor + floor(i * 10**9 / rate)` nanoseconds.

    Attributes
    ----------
    anchor : numpy.datetime64
        The time of sample 0, which may lie before the samples at hand.
    rate : fractions.Fraction
        Samples a second, exactly.
    first, count : int
        The samples at hand are `first` to `first + count - 1`.
    """

    _anchor: int
    rate: Fraction
    first: int
    count: int

    def __init__(self, _anchor: int, rate: Fraction, first: int, count: int) -> None:
        # A frozen class's own way takes twice as long, and each flush may begin a run.
        _set_anchor(self, _anchor)
        _set_rate(self, rate)
        _set_first(self, first)
        _set_count(self, count)

    @property
    def anchor(self) -> np.datetime64:
        return as_datetime64(self._anchor)

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        return (
            f"<Run anchor={format_time(self._anchor)} rate={self.rate}"
            f" first={self.first} count={self.count}>"
        )


_set_anchor, _set_rate, _set_first, _set_count = (
    vars(Run)[name].__set__ for name in ("_anchor", "rate", "first", "count")
)

Segment: TypeAlias = Run | Int64s


def anchor_of(run: Run) -> int:
    return run._anchor


def time_in(segment: Segment, index: int) -> int:
    """The time of a segment's sample. A run also answers for the indices beyond its end."""
    if isinstance(segment, Run):
        samples, seconds = segment.rate.as_integer_ratio()
        return segment._anchor + (segment.first + index) * SECOND * seconds // samples
    return segment.item(index)


def _count_before(segment: Segment, time: int) -> int:
    if isinstance(segment, Run):
        rate = segment.rate
        index = -((segment._anchor - time) * rate.numerator // (SECOND * rate.denominator))
        return min(max(index - segment.first, 0), segment.count)
    return int(segment.searchsorted(time))


def _counts_before(segment: Segment, times: Int64s) -> Int64s:
    """For times after its first sample's, up to its last one's."""
    if not isinstance(segment, Run):
        return segment.searchsorted(times)
    top, bottom = SECOND * segment.rate.denominator, segment.rate.numerator
    fits = (segment.count + 1) * top + bottom < 2**63
    ticks = (times if fits else times.astype(object)) - time_in(segment, 0)
    carry = segment.first * top % bottom
    return np.asarray(-((carry - ticks * bottom) // top), np.int64)


def cut_segment(segment: Segment, start: int, stop: int) -> Segment:
    if isinstance(segment, Run):
        return Run(segment._anchor, segment.rate, segment.first + start, stop - start)
    return segment[start:stop]


def _expand(run: Run) -> Int64s:
    """Every time of a run, in stretches short enough that no product passes 63 bits."""
    period = SECOND / run.rate
    whole, rest = divmod(period.numerator, period.denominator)
    stretch = max(1, 2**62 // max(period.denominator, whole + 1))
    times = np.empty(run.count, np.int64)
    for start in range(0, run.count, stretch):
        steps = np.arange(min(stretch, run.count - start), dtype=np.int64)
        part = times[start : start + stretch]
        part[:] = time_in(run, start)
        if len(steps) > 1:
            carry = (run.first + start) * period.numerator % period.denominator
            part += steps * whole + (carry + steps * rest) // period.denominator
    return times


class Timing:
    """The times of consecutive samples, as segments. No segment is empty."""

    __slots__ = ("_starts", "count", "segments")

    def __init__(self, segments: Iterable[Segment] = ()) -> None:
        self.segments = segments = tuple(segments)
        self._starts = [0, *accumulate(map(len, segments))]
        self.count = self._starts[-1]

    @classmethod
    def join(cls, timings: Iterable["Timing"]) -> "Timing":
        groups: list[Run | list[Int64s]] = []
        for timing in timings:
            for segment in timing.segments:
                last = groups[-1] if groups else None
                if not isinstance(segment, Run):
                    if isinstance(last, list):
                        last.append(segment)
                    else:
                        groups.append([segment])
                elif isinstance(last, Run) and _continues(last, segment):
                    groups[-1] = cut_segment(last, 0, last.count + segment.count)  # type: ignore[assignment]
                else:
                    groups.append(segment)
        return cls(group if isinstance(group, Run) else np.concatenate(group) for group in groups)

    @property
    def first(self) -> int:
        segment = self.segments[0]
        return time_in(segment, 0) if isinstance(segment, Run) else segment.item(0)

    @property
    def last(self) -> int:
        segment = self.segments[-1]
        return time_in(segment, segment.count - 1) if isinstance(segment, Run) else segment.item(-1)

    @property
    def nbytes(self) -> int:
        return sum([40 if isinstance(each, Run) else each.nbytes for each in self.segments])

    @property
    def rate(self) -> Fraction | None:
        """The rate, if all samples belong to runs of the same one."""
        rates = {each.rate if isinstance(each, Run) else None for each in self.segments}
        return rates.pop() if len(rates) == 1 else None

    def at(self, index: int) -> int:
        place = bisect_right(self._starts, index) - 1
        return time_in(self.segments[place], index - self._starts[place])

    def count_before(self, time: int) -> int:
        """How many samples are earlier than this time, which may lie outside int64."""
        place = bisect_left(self.segments, time, key=lambda each: time_in(each, len(each) - 1))
        if place == len(self.segments):
            return self.count
        return self._starts[place] + _count_before(self.segments[place], max(time, MIN_TIME))

    def counts_before(self, times: Int64s) -> Int64s:
        """As `count_before`, for rising times."""
        if len(times) < _FEW_FOR_A_SEGMENT * len(self.segments):
            return self._counts_before_few(times.tolist())
        counts, low = np.full(len(times), self.count, np.int64), 0
        for start, segment in zip(self._starts, self.segments, strict=False):
            if low == len(times):
                break
            if (last := time_in(segment, len(segment) - 1)) >= times[low]:
                inner, high = times.searchsorted([time_in(segment, 0), last], "right")
                inner = max(inner, low)
                counts[low:inner] = start
                counts[inner:high] = start + _counts_before(segment, times[inner:high])
                low = high
        return counts

    def _counts_before_few(self, times: list[int]) -> Int64s:
        counts, segments, place = [], self.segments, 0
        for time in times:
            # The samples before it end in the last segment that begins before it.
            while place + 1 < len(segments) and time_in(segments[place + 1], 0) < time:
                place += 1
            counts.append(self._starts[place] + _count_before(segments[place], time))
        return np.array(counts, np.int64)

    def slice(self, start: int, stop: int) -> "Timing":
        if start == 0 and stop == self.count:
            return self
        if len(self.segments) == 1 and start < stop:
            return Timing([cut_segment(self.segments[0], start, stop)])
        segments = []
        place = bisect_right(self._starts, start) - 1
        while start < stop:
            base, end = self._starts[place], min(stop, self._starts[place + 1])
            segments.append(cut_segment(self.segments[place], start - base, end - base))
            start, place = end, place + 1
        return Timing(segments)

    def to_array(self) -> Int64s:
        """A new array with the time of each sample."""
        parts = [_expand(each) if isinstance(each, Run) else each for each in self.segments]
        return np.concatenate(parts) if parts else np.empty(0, np.int64)

    def gaps(self) -> list[int]:
        """The index of the first sample after each gap between runs."""
        pairs = zip(self._starts[1:], pairwise(self.segments), strict=False)
        return [start for start, (before, after) in pairs if _is_gap(before, after)]

    def check(self, channel: str) -> None:
        """Refuse times that go back, or that int64 cannot hold."""
        last = MIN_TIME
        for segment in self.segments:
            first, final = time_in(segment, 0), time_in(segment, len(segment) - 1)
            if first < MIN_TIME or final > MAX_TIME:
                raise out_of_range(channel)
            if first < last:
                raise going_back(channel, first, last)
            if not isinstance(segment, Run) and len(segment) > 1:
                back = segment[1:] < segment[:-1]
                if back.any():
                    index = int(back.argmax())
                    raise going_back(channel, int(segment[index + 1]), int(segment[index]))
            last = final


def out_of_range(channel: str) -> InvalidFrame:
    return InvalidFrame(f"channel {channel!r}: a time is NaT, or outside the years 1678 to 2261")


def going_back(channel: str, time: int, last: int) -> InvalidFrame:
    return InvalidFrame(
        f"channel {channel!r}: time goes back, from {format_time(last)} to {format_time(time)}"
    )


def too_far_ahead(channel: str, time: int) -> InvalidFrame:
    cause = f"channel {channel!r}: time {format_time(time)} is over an hour ahead of the server"
    return with_hint(InvalidFrame(cause), "; pass allow_future=True if that is meant")


def _is_gap(before: Segment, after: Segment) -> bool:
    """Samples are missing from a run, or the step to the next is one and a half periods or more."""
    if not (isinstance(before, Run) and isinstance(after, Run)):
        return False
    if (before._anchor, before.rate) == (after._anchor, after.rate):
        return after.first > before.first + before.count
    step, rate = time_in(after, 0) - time_in(before, before.count - 1), before.rate
    # Times are rounded down to the nanosecond, and the period is too.
    return step >= max(3 * SECOND * rate.denominator // (2 * rate.numerator), 2)


def _continues(run: Run, following: Run) -> bool:
    return (
        run._anchor == following._anchor
        and run.first + run.count == following.first
        and (run.rate is following.rate or run.rate == following.rate)
    )
