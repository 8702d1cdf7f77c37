"""The times of a channel's samples, stored as runs at a steady rate or as explicit times.

A `Timing` is a sequence of segments, each a `Run` or an array of times. Slicing and joining keep a
run's anchor, so rounding gives a sample the same time however it is read.
"""

import math
import numbers
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from rbnb.model.errors import InvalidArgument, InvalidFrame, with_hint
from rbnb.model.times import MAX_TIME, MIN_TIME, SECOND, Int64s, as_datetime64, format_time

MAX_RATE_TERM = 2**53  # the largest numerator or denominator of a rate
_RUN_BYTES = 40  # the size that a run counts for: five numbers of 8 bytes
# If `Timing.take` cuts runs into more parts than `_FEW_CUTS`, the parts that are shorter than
# `_MIN_CUT_RUN` get explicit times.
_FEW_CUTS, _MIN_CUT_RUN = 256, 16
_TIMES_PER_CALL = 200  # numpy computes about this many times while Python computes one
_MIN_TIMES_PER_SEGMENT = 4  # with fewer times per segment, a Python loop is quicker than numpy


def to_rate(value: Any) -> Fraction:
    """Convert a rate in samples a second to a fraction.

    A float becomes the nearest fraction whose denominator is at most 10**6.
    """
    rate = Fraction(0)
    if isinstance(value, numbers.Rational) and not isinstance(value, bool | np.timedelta64):
        rate = Fraction(int(value.numerator), int(value.denominator))
    elif isinstance(value, float | np.floating | Decimal) and math.isfinite(value):
        rate = Fraction(float(value)).limit_denominator(10**6)
    if rate <= 0 or max(rate.numerator, rate.denominator) > MAX_RATE_TERM:
        raise InvalidArgument(f"rate {value!r} is not a usable number of samples a second")
    return rate


def plain_rate(rate: Fraction | float) -> float:
    """Return a whole rate as an int, which audio libraries insist on, and any other as a float."""
    return int(rate) if rate == int(rate) else float(rate)


@dataclass(frozen=True, slots=True, repr=False, init=False)
class Run:
    """Samples at a steady rate: sample `i` is at `anchor + floor(i * 10**9 / rate)` nanoseconds.

    Attributes
    ----------
    anchor : numpy.datetime64
        The time of sample 0, which may lie before the run's first sample.
    rate : fractions.Fraction
        Samples a second, exactly.
    first, count : int
        The run holds the samples `first` to `first + count - 1`.
    """

    _anchor: int
    rate: Fraction
    first: int
    count: int

    def __init__(self, _anchor: int, rate: Fraction, first: int, count: int) -> None:
        # Set the slots directly. A frozen dataclass's generated `__init__` takes twice as long, and
        # every flush may create a run.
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
    """Return a run's anchor in nanoseconds."""
    return run._anchor


def time_in(segment: Segment, index: int) -> int:
    """Return the time of a segment's sample. For a run, `index` may lie beyond its end."""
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
    """Count a segment's samples before each time.

    Each time must be after the segment's first sample, and not after its last.
    """
    if not isinstance(segment, Run):
        return segment.searchsorted(times)
    # The period, in nanoseconds, as a fraction.
    numerator, denominator = SECOND * segment.rate.denominator, segment.rate.numerator
    fits = (segment.count + 1) * numerator + denominator < 2**63
    offsets = (times if fits else times.astype(object)) - time_in(segment, 0)
    carry = segment.first * numerator % denominator
    return np.asarray(-((carry - offsets * denominator) // numerator), np.int64)


def cut_segment(segment: Segment, start: int, stop: int) -> Segment:
    if isinstance(segment, Run):
        return Run(segment._anchor, segment.rate, segment.first + start, stop - start)
    return segment[start:stop]


def _expand(run: Run) -> Int64s:
    """Compute every time of a run, in steps short enough that no product overflows int64."""
    period = SECOND / run.rate
    whole, rest = divmod(period.numerator, period.denominator)
    at_once = max(1, 2**62 // max(period.denominator, whole + 1))
    times = np.empty(run.count, np.int64)
    for start in range(0, run.count, at_once):
        steps = np.arange(min(at_once, run.count - start), dtype=np.int64)
        part = times[start : start + at_once]
        part[:] = time_in(run, start)
        if len(steps) > 1:
            carry = (run.first + start) * period.numerator % period.denominator
            part += steps * whole + (carry + steps * rest) // period.denominator
    return times


class Timing:
    """The times of consecutive samples, as a sequence of segments, none of which is empty.

    The methods that count the samples before a time need the times to be sorted. They always are,
    except in a track with late frames.
    """

    __slots__ = ("_is_sorted", "_limits", "_starts", "count", "segments")

    def __init__(self, segments: Iterable[Segment] = ()) -> None:
        self.segments = segments = tuple(segments)
        self._starts = [0, *accumulate(map(len, segments))]
        self.count = self._starts[-1]
        self._is_sorted: bool | None = None
        self._limits: tuple[int, int] | None = None

    @classmethod
    def join(cls, timings: Iterable["Timing"]) -> "Timing":
        """Concatenate timings, merging adjacent arrays, and runs that continue each other."""
        groups: list[Run | list[Int64s]] = []
        for timing in timings:
            for segment in timing.segments:
                last = groups[-1] if groups else None
                if not isinstance(segment, Run):
                    if isinstance(last, list):
                        last.append(segment)
                    else:
                        groups.append([segment])
                elif isinstance(last, Run) and continues(last, segment):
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
        return sum([_RUN_BYTES if isinstance(each, Run) else each.nbytes for each in self.segments])

    @property
    def rate(self) -> Fraction | None:
        """The rate of the samples, or None unless all belong to runs with the same rate."""
        rates = {each.rate if isinstance(each, Run) else None for each in self.segments}
        return rates.pop() if len(rates) == 1 else None

    @property
    def is_sorted(self) -> bool:
        """Whether time never goes back."""
        if self._is_sorted is None:
            self._is_sorted = self.count <= 1 or not len(self.steps_back())
        return self._is_sorted

    @property
    def limits(self) -> tuple[int, int]:
        """The earliest and the latest time."""
        if self.is_sorted:
            return self.first, self.last
        if self._limits is None:
            times = [
                (time_in(each, 0), time_in(each, each.count - 1))
                if isinstance(each, Run)
                else (int(each.min()), int(each.max()))
                for each in self.segments
            ]
            self._limits = min(low for low, _ in times), max(high for _, high in times)
        return self._limits

    def steps_back(self) -> Sequence[int] | Int64s:
        """Return the index of each sample that is earlier than the one before it."""
        found: list[Any] = []
        last = None
        for start, segment in zip(self._starts, self.segments, strict=False):
            if last is not None and time_in(segment, 0) < last:
                found.append([start])
            if not isinstance(segment, Run) and (back := segment[1:] < segment[:-1]).any():
                found.append(np.flatnonzero(back) + start + 1)
            last = time_in(segment, len(segment) - 1)
        return np.concatenate(found) if found else ()

    def first_from(self, time: int) -> int:
        """Return the index of the first sample at or after `time`, or else `count`."""
        if self.is_sorted:
            return self.count_before(time)
        later = self.to_array() >= min(max(time, MIN_TIME), MAX_TIME + 1)
        return int(later.argmax()) if later.any() else self.count

    def times_at(self, indices: Int64s) -> Int64s:
        """Return the times of the samples with these indices."""
        if len(indices) * _TIMES_PER_CALL < self.count:
            return np.array([*map(self.at, indices.tolist())], np.int64)
        return self.times[indices]

    def take(self, indices: Int64s) -> "Timing":
        """Return the times of the samples with these indices. Runs stay runs where they can."""
        if not any(isinstance(each, Run) for each in self.segments):
            return Timing([self.times_at(indices)])
        is_run = np.array([isinstance(each, Run) for each in self.segments])
        # A part is samples that follow each other in one segment, both before and after.
        begins_segment = np.zeros(self.count + 1, bool)
        begins_segment[self._starts] = True
        cuts = (np.diff(indices) != 1) | begins_segment[indices[1:]]
        bounds = np.concatenate([[0], np.flatnonzero(cuts) + 1, [len(indices)]])
        starts, firsts, lengths = np.array(self._starts), indices[bounds[:-1]], np.diff(bounds)
        places = starts.searchsorted(firsts, "right") - 1
        stays_run = is_run[places]
        if (is_cut := stays_run & (lengths < np.diff(starts)[places])).sum() > _FEW_CUTS:
            stays_run &= ~is_cut | (lengths >= _MIN_CUT_RUN)
        times = self.times_at(indices) if not stays_run.all() else indices
        segments, done = list[Segment](), 0
        parts = (each[stays_run].tolist() for each in (bounds[:-1], places, firsts, lengths))
        for at, place, first, length in zip(*parts, strict=True):
            segments += [times[done:at]] if done < at else []
            first -= self._starts[place]
            segments.append(cut_segment(self.segments[place], first, first + length))
            done = at + length
        segments += [times[done:]] if done < len(indices) else []
        return Timing.join([Timing(segments)])

    def shifted(self, by: int) -> "Timing":
        """Return the same times, `by` nanoseconds later. Runs stay runs."""
        return Timing(
            Run(anchor_of(each) + by, each.rate, each.first, each.count)
            if isinstance(each, Run)
            else each + np.int64(by)
            for each in self.segments
        )

    def at(self, index: int) -> int:
        """Return the time of the sample with this index."""
        place = bisect_right(self._starts, index) - 1
        return time_in(self.segments[place], index - self._starts[place])

    def count_before(self, time: int) -> int:
        """Return how many samples are earlier than `time`, which may lie outside int64."""
        place = bisect_left(self.segments, time, key=lambda each: time_in(each, len(each) - 1))
        if place == len(self.segments):
            return self.count
        return self._starts[place] + _count_before(self.segments[place], max(time, MIN_TIME))

    def counts_before(self, times: Int64s) -> Int64s:
        """Return `count_before` for each of an array of rising times."""
        if len(times) < _MIN_TIMES_PER_SEGMENT * len(self.segments):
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
            # Move on to the last segment that begins before this time.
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

    @property
    def times(self) -> Int64s:
        """The time of each sample, in an array that may be shared, and must not be changed."""
        first, *others = self.segments
        return self.to_array() if others or isinstance(first, Run) else first

    def to_array(self) -> Int64s:
        """Return a new array with the time of each sample."""
        parts = [_expand(each) if isinstance(each, Run) else each for each in self.segments]
        return np.concatenate(parts) if parts else np.empty(0, np.int64)

    def gaps(self) -> list[int]:
        """Return the index of the first sample after each gap between runs."""
        pairs = zip(self._starts[1:], pairwise(self.segments), strict=False)
        return [start for start, (before, after) in pairs if _is_gap(before, after)]

    def check_range(self, channel: str) -> None:
        """Raise `InvalidFrame` if a time does not fit in int64."""
        low, high = self.limits
        if low < MIN_TIME or high > MAX_TIME:
            raise out_of_range(channel)

    def check(self, channel: str) -> None:
        """Raise `InvalidFrame` if the times go back, or do not fit in int64."""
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
    """Whether two runs have a gap: skipped indices, or a step of 1.5 periods or more."""
    if not (isinstance(before, Run) and isinstance(after, Run)):
        return False
    if (before._anchor, before.rate) == (after._anchor, after.rate):
        return after.first > before.first + before.count
    step, rate = time_in(after, 0) - time_in(before, before.count - 1), before.rate
    # Times are rounded down to the nanosecond, and the period is too.
    return step >= max(3 * SECOND * rate.denominator // (2 * rate.numerator), 2)


def continues(run: Run, following: Run) -> bool:
    """Whether `following` holds the very next samples of the same run."""
    return (
        run._anchor == following._anchor
        and run.first + run.count == following.first
        and (run.rate is following.rate or run.rate == following.rate)
    )
