"""The window rules: which of a channel's samples a request asks for.

A `Window` is what the user asked for, and may be relative, as in "the last 5 seconds".
`Window.span` resolves it against one channel's history into a `Span` of absolute times.

With the duration d, a window that runs forward from a is [a, a + d), and one that runs backward
from b is (b - d, b]. With d = 0 it is the one last sample at or before a or b.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from rbnb.model.errors import InvalidArgument
from rbnb.model.times import FOREVER, MAX_TIME, MIN_TIME, format_time, to_duration, to_time

# In the order of the proto's enum.
REFERENCES = ("newest", "absolute", "oldest", "aligned", "after", "modified", "next", "previous")
_BY_OFFSET = ("newest", "oldest", "aligned")


class ChannelHistory(Protocol):
    """What the window rules need to know about the times of a channel's samples."""

    @property
    def newest(self) -> int | None:
        """The time of the channel's newest sample, even if the ring has dropped them all."""

    @property
    def dropped_times(self) -> Sequence[tuple[int, int]]:
        """The first and the last time of each range in which the ring has dropped samples."""

    def first_from(self, time: int) -> int | None:
        """Return the time of the first sample held that is at or after `time`."""

    def last_until(self, time: int) -> int | None:
        """Return the time of the last sample held that is at or before `time`."""


class Span(NamedTuple):
    """The samples with `low <= time <= high` or, if `single`, just the last of those.

    `truncated` says that the ring has dropped samples that may have belonged to the answer.
    """

    low: int
    high: int
    single: bool = False
    truncated: bool = False


_NOTHING = Span(MAX_TIME, MIN_TIME)


def overlaps(ranges: Sequence[tuple[int, int]], low: int, high: int) -> bool:
    """Return whether any time from `low` to `high` lies in one of these ranges."""
    return any(max(first, low) <= min(last, high) for first, last in ranges)


@dataclass(frozen=True, slots=True)
class Window:
    """The stretch of time that a request asks for, in nanoseconds. `reference` anchors it:

    - absolute: forward from `start`, for `duration` or up to `end`.
    - newest: backward from the channel's newest time minus `offset`.
    - oldest: forward from the channel's oldest time plus `offset`.
    - aligned: like newest, but from the newest time of all requested channels.
    - after: backward from the newest time, with only the samples later than `start`.
    - modified: backward from the newest time, if that is later than `start`.
    - next: forward from the first sample later than `start`.
    - previous: backward from the last sample earlier than `start`.
    """

    reference: str
    start: int | None = None
    duration: int = 0
    offset: int = 0
    end: int | None = None
    hidden: bool = False  # whether hidden samples count

    def __post_init__(self) -> None:
        name = f"reference {self.reference!r}"
        if self.reference not in REFERENCES:
            raise InvalidArgument(f"{name} is not one of {', '.join(REFERENCES)}")
        if self.duration < 0 or self.offset < 0:
            raise InvalidArgument("a duration or an offset cannot be negative")
        if self.reference in _BY_OFFSET:
            if self.start is not None:
                raise InvalidArgument(f"{name} takes an offset, not a start or an end")
        elif self.start is None:
            raise InvalidArgument(f"{name} needs a start")
        elif self.offset:
            raise InvalidArgument(f"{name} takes a start, not an offset")
        if self.end is not None:
            if self.start is None or self.reference != "absolute" or self.duration:
                raise InvalidArgument("an end goes only with reference 'absolute', and no duration")
            if self.end < self.start:
                raise InvalidArgument(
                    f"end {format_time(self.end)} is before start {format_time(self.start)}"
                )

    @classmethod
    def parse(
        cls,
        *,
        start: object = None,
        end: object = None,
        duration: object = None,
        last: object = None,
        reference: str | None = None,
        offset: object = 0,
        hidden: bool = False,
    ) -> "Window":
        """Return the window that the arguments of `Sink.request` describe."""
        if last is not None:
            if any(each is not None for each in (start, end, duration)):
                raise InvalidArgument("last cannot be combined with start, end or duration")
            if reference not in (None, "newest", "aligned"):
                raise InvalidArgument(f"last cannot be combined with reference {reference!r}")
            duration = last
        length = to_duration(0 if duration is None else duration, "last" if last else "duration")
        begin = None if start is None else to_time(start)
        stop = None if end is None else to_time(end)
        if stop is not None:
            if begin is not None and duration is not None:
                raise InvalidArgument("give two of start, end and duration, not all three")
            if begin is None:
                open_ended = duration is None or length == FOREVER
                begin = MIN_TIME if open_ended else max(stop - length, MIN_TIME)
            length = 0
        if reference is None:
            reference = "newest" if begin is None else "absolute"
        return cls(reference, begin, length, to_duration(offset, "offset"), stop, bool(hidden))

    def span(
        self, history: ChannelHistory, aligned_to: int | None = None, present: int | None = None
    ) -> Span:
        """Resolve the window for one channel.

        `aligned_to` is the newest time of all requested channels, for the reference "aligned".

        `present` is given if the newest time is a stray one in the future. A window that ends there
        then reaches back from `present`, so that it still has the latest readings.
        """
        if history.newest is None:
            return self._from_start() if self.reference == "absolute" else _NOTHING
        span = self._untruncated(history, history.newest, aligned_to)
        if present is not None and span.low <= span.high and self._ends_at_newest:
            floor = (
                self.start + 1 if self.reference == "after" and self.start is not None else MIN_TIME
            )
            span = span._replace(low=min(span.low, max(self._backward(present).low, floor)))
        if not (dropped := history.dropped_times):
            return span
        if self._is_open_ended and overlaps(dropped, span.low, MAX_TIME):
            return span._replace(truncated=True)
        if span.low > span.high:
            return span
        low = span.low
        if span.single and (held := history.last_until(span.high)) is not None and held >= low:
            low = held + 1  # only a later sample could have been the answer instead
        return span._replace(truncated=span.truncated or overlaps(dropped, low, span.high))

    def first_time(self, newest: int | None) -> int | None:
        """Return where an "absolute" or "newest" window begins, given a channel's newest time.

        Unlike `span`, this needs no `ChannelHistory`, so a client can use it. The result is None
        for a "newest" window of a channel that has no samples.
        """
        if self.start is not None or newest is None:
            return self.start
        span = self._backward(newest - self.offset)
        return max(span.high if span.single else span.low, MIN_TIME)

    def aligned_at(self, newest: int | None) -> "Window":
        """Turn an "aligned" window into an absolute one, given the newest time of its channels."""
        if newest is None or (span := self._backward(newest - self.offset)).high < MIN_TIME:
            return Window("absolute", 0, end=0)
        if span.single:
            return Window("absolute", span.high, hidden=self.hidden)
        start, end = max(span.low, MIN_TIME), min(span.high + 1, MAX_TIME)
        return Window("absolute", start, end=end, hidden=self.hidden)

    def due(self, history: ChannelHistory) -> int:
        """Return the time that a channel must reach before a waiting request is answered."""
        if self.reference in ("absolute", "oldest", "next"):
            span = self.span(history)
            return MAX_TIME if span == _NOTHING else span.high
        if self.start is None:
            return MIN_TIME
        return self.start if self.reference == "previous" else self.start + 1

    @property
    def _is_open_ended(self) -> bool:
        """Whether it asks for all samples up to the newest.

        With late data, the ring may have dropped samples that were later than all that it holds.
        """
        is_all = self.duration == FOREVER and not self.offset
        return is_all and self.reference in ("newest", "aligned", "after")

    @property
    def _ends_at_newest(self) -> bool:
        backward = self.reference in ("newest", "aligned", "after", "modified")
        return backward and self.duration > 0 and not self.offset

    def _untruncated(self, history: ChannelHistory, newest: int, aligned_to: int | None) -> Span:
        """Resolve the window, before checking whether it overlaps the dropped samples."""
        start = MIN_TIME if self.start is None else self.start
        dropped = history.dropped_times
        match self.reference:
            case "absolute":
                return self._from_start()
            case "oldest":
                oldest = history.first_from(MIN_TIME)
                if oldest is None:
                    return _NOTHING._replace(truncated=bool(dropped))  # else all are hidden
                return self._forward(oldest + self.offset)
            case "aligned" if aligned_to is not None:
                return self._backward(aligned_to - self.offset)
            case "after":
                span = self._backward(newest)
                return span._replace(low=max(span.low, start + 1))
            case "modified":
                return self._backward(newest) if newest > start else _NOTHING
            case "next":
                found = history.first_from(start + 1)
                span = _NOTHING if found is None else self._forward(found)
                passed = overlaps(dropped, start + 1, MAX_TIME if found is None else found)
                return span._replace(truncated=passed)
            case "previous":
                found = history.last_until(start - 1)
                span = _NOTHING if found is None else self._backward(found)
                passed = overlaps(dropped, MIN_TIME if found is None else found + 1, start - 1)
                return span._replace(truncated=passed)
        return self._backward(newest - self.offset)

    def _from_start(self) -> Span:
        assert self.start is not None
        return self._forward(self.start) if self.end is None else Span(self.start, self.end - 1)

    def _forward(self, time: int) -> Span:
        if self.duration == 0:
            return Span(MIN_TIME, time, single=True)
        return Span(time, MAX_TIME if self.duration == FOREVER else time + self.duration - 1)

    def _backward(self, time: int) -> Span:
        if self.duration == 0:
            return Span(MIN_TIME, time, single=True)
        return Span(MIN_TIME if self.duration == FOREVER else time - self.duration + 1, time)
