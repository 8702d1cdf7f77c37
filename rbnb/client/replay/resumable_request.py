"""Reads a window over any number of calls, each of which resumes where the last one ended.

The server keeps a chunk in memory for as long as a request is open, and forgets the request when it
restarts. So the client fixes each channel's bounds itself, from a listing, and can end a call after
any chunk.

Chunks go forward in time across all channels, so one time says where to resume. Several samples may
have exactly that time, so each channel also counts how many of those were read already. A
late sample comes after those of its own time, so that count stays right. One that arrives for a
time that was read already is left out, like all that arrives for a time past the window's end.
"""

import math
from collections import Counter
from collections.abc import Generator, Mapping
from typing import NamedTuple, TypeAlias

from rbnb.client.connection import Connection, Replies, routing_source_of
from rbnb.client.request_answer import Answer, size_of
from rbnb.model.errors import InvalidArgument, NotFound, Overrun
from rbnb.model.names import not_held, source_of
from rbnb.model.patterns import Selection
from rbnb.model.series import Series, cut, timing_of
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.window import Span, Window
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import Endpoint
from rbnb.wire.messages import encode_window

# Part of a window, by channel name. No series is empty, and no sample is earlier than any sample of
# the previous chunk.
Chunk: TypeAlias = dict[str, Series]

# A replay stops fetching while this many bytes are waiting to be played.
AHEAD_BYTES = 16 << 20

_REFERENCES = ("absolute", "newest", "oldest", "aligned")


def replay_window(
    start: object, end: object, duration: object, last: object, reference: str | None, hidden: bool
) -> Window:
    """Parse a replay's window. It is as for a request, but has no end unless one is given."""
    if reference not in (None, *_REFERENCES):
        raise InvalidArgument(f"reference {reference!r} is not one of {', '.join(_REFERENCES)}")
    if end is None and last is None:
        duration = math.inf if duration is None else duration
        reference = reference or ("oldest" if start is None else None)
    window = Window.parse(
        start=start, end=end, duration=duration, last=last, reference=reference, hidden=hidden
    )
    if window.end is None and not window.duration:
        raise InvalidArgument("a replay needs a window that is longer than 0")
    return window


class _TimeRange(NamedTuple):
    """A channel's oldest and newest time, from a listing.

    It stands in for the `ChannelHistory` that `Window.span` takes. These two times are enough,
    since a replay's window is longer than 0.
    """

    oldest: int
    newest: int
    dropped_times: tuple[()] = ()

    def first_from(self, time: int) -> int:
        return self.oldest

    def last_until(self, time: int) -> int:
        return self.newest


class ResumableRequest:
    """A request for a window, which survives slow readers and restarts of the server.

    Only one thread at a time may use it. `fix_bounds` comes first, and `chunks` calls it if the
    caller has not.
    """

    def __init__(self, endpoint: Endpoint, selection: Selection, window: Window) -> None:
        self.connection = Connection(endpoint, routing_source=routing_source_of(selection.texts))
        self.patterns = selection.texts
        self.spans: dict[str, Span] = {}  # of the channels that may have samples in the window
        self.truncated: set[str] = set()  # the channels whose window's start has expired
        self._selection = selection
        self._window = window
        self._rings: dict[str, pb.SourceInfo] | None = None  # as `fix_bounds` found them
        self._asked: set[str] | None = None  # the channels requested so far; None before any call
        self._repeats = Counter[str]()  # samples at `_resume_at` that this call must skip
        self.rewind()

    def rewind(self) -> None:
        """Go back to the start of the window."""
        # The time to resume at, and how many samples at exactly that time each channel has given.
        self._resume_at, self._read_there = MIN_TIME, Counter[str]()

    def fix_bounds(self) -> None:
        """List the matching channels, and fix the span of time that is read of each."""
        self._rings = self._list_rings()
        listed = self._list_channels(self.patterns)
        if missing := self._selection.missing(self._rings, listed):
            known = self._list_channels(["**"])
            raise not_held(missing, dict.fromkeys(map(source_of, known)), known)
        ranges = {name: held for name, held in listed.items() if held}
        if self._window.hidden:  # a listing leaves hidden samples out
            oldest, newest_times = map(self._times_of, ("oldest", "newest"))
            both = (name for name in oldest if name in newest_times)
            ranges = {name: _TimeRange(oldest[name], newest_times[name]) for name in both}
        newest = max((held.newest for held in ranges.values()), default=None)
        for name, held in ranges.items():
            span = self._window.span(held, newest)
            # With no lower bound, one call serves all channels from their oldest samples, before a
            # full ring can drop those.
            is_whole_ring = self._window.reference == "oldest" and span.high == MAX_TIME
            low = MIN_TIME if is_whole_ring else span.low
            if max(low, held.oldest) <= (high := min(span.high, held.newest)):
                self.spans[name] = Span(low, high)

    def chunks(self) -> Generator[Chunk, None, None]:
        """Yield the rest of the window. Closing the generator ends its call."""
        if self._rings is None:
            self.fix_bounds()
        # The first `AHEAD_BYTES` are fetched without waiting for the reader. Samples that a ring
        # drops during that grace are not the reader's fault, so they raise no `Overrun`.
        grace_bytes = AHEAD_BYTES if self._asked is None else 0
        while (wanted := self._next_spans()) or self._asked is None:
            low, high = _bounds(wanted, self._resume_at)
            if self._asked is None and self._window.start is not None:
                patterns, window = self.patterns, self._window  # to learn of all that has expired
            elif wanted:
                patterns, window = list(wanted), self._between(low, high)
            else:
                return
            replies = self._request(patterns, window)
            self._repeats = self._read_there.copy()
            with replies:
                answer = Answer(replies)
                self._check_call(wanted, answer.truncated, grace_bytes > 0)
                for whole in answer.chunks():
                    chunk = self._unread(wanted, whole)
                    grace_bytes -= size_of(chunk.values())
                    yield chunk
            self._resume_at, self._read_there = high + 1, Counter()

    def _next_spans(self) -> dict[str, Span]:
        """Return the spans for the next call. Spans that lie apart get separate calls."""
        left = {name: span for name, span in self.spans.items() if span.high >= self._resume_at}
        high = _bounds(left, self._resume_at)[1]
        return {name: span for name, span in left.items() if span.low <= high}

    def _check_call(self, wanted: Mapping[str, Span], truncated: list[str], is_early: bool) -> None:
        """Raise `Overrun` unless a new call can give all that is left of the wanted spans.

        `truncated` names the channels of which the server has dropped samples. `is_early` is true
        during the grace at the start, see `chunks`. A channel that is requested for the first time
        then raises nothing, and may be added to `self.truncated`.
        """
        asked = self._asked or set()
        new = {name for name in truncated if is_early and name not in asked}
        if new and self._window.start is None:
            # The call may span more than a channel's own window does.
            self.truncated |= new & self._truncated_in(self.patterns, self._window)
        else:
            self.truncated |= new
        if not is_early or asked:
            self._check_overrun(wanted, [name for name in truncated if name not in new])
        self._asked = asked.union(wanted)

    def _check_overrun(self, wanted: Mapping[str, Span], suspects: list[str]) -> None:
        """Raise `Overrun` if a ring was replaced, or has dropped samples that are still unread.

        `suspects` are the channels that the server has reported as truncated.
        """
        assert self._rings is not None
        then, now = self._rings, self._list_rings()
        for source in {source_of(name) for name in wanted} & then.keys():
            if source not in now or now[source].ring_id != then[source].ring_id:
                raise Overrun(f"ring {source!r} was replaced during its replay", None, source)
        # It is no loss if the ring has dropped nothing since `fix_bounds`, or only samples outside
        # the channel's own span.
        firsts = {source: info.first_frame for source, info in then.items()}
        by_span: dict[tuple[int, int], list[str]] = {}
        for name in wanted.keys() & suspects:
            if (ring := now.get(source_of(name))) and ring.first_frame == firsts.get(ring.name, 0):
                continue
            low, high, *_ = wanted[name]
            by_span.setdefault((max(low, self._resume_at), high), []).append(name)
        for span, names in by_span.items():
            for name in sorted(self._truncated_in(names, self._between(*span))):
                text = f"the ring dropped samples of {name!r} before the replay had read them"
                raise Overrun(text, None, source_of(name))

    def _unread(self, wanted: Mapping[str, Span], whole: Mapping[str, Series]) -> Chunk:
        """Cut a chunk to the wanted samples that are new, and move the resume point past them."""
        chunk = {}
        for name, series in whole.items():
            if name in wanted and len(series):
                timing, (low, high, *_) = timing_of(series), wanted[name]
                start = timing.count_before(max(low, self._resume_at))
                at_resume = max(timing.count_before(self._resume_at + 1) - start, 0)
                repeated = min(self._repeats[name], at_resume)
                self._repeats[name] -= repeated
                start += repeated
                if start < (stop := timing.count_before(high + 1)):
                    chunk[name] = series = cut(series, start, stop)
                    series.truncated = name in self.truncated
        timings = {name: timing_of(series) for name, series in chunk.items()}
        latest = max((each.last for each in timings.values()), default=MIN_TIME)
        if latest > self._resume_at:
            self._resume_at, self._read_there, self._repeats = latest, Counter(), Counter()
        for name, timing in timings.items():
            self._read_there[name] += timing.count - timing.count_before(self._resume_at)
        return chunk

    def _between(self, low: int, high: int) -> Window:
        return Window("absolute", low, end=high + 1, hidden=self._window.hidden)

    def _request(self, patterns: list[str], window: Window) -> Replies:
        try:
            return self.connection.read("Request", encode_window(window, patterns, 0))
        except NotFound as error:
            text = f"a ring or a channel was removed or renamed during its replay: {error}"
            raise Overrun(text) from None

    def _truncated_in(self, patterns: list[str], window: Window) -> set[str]:
        """Ask the server which channels have dropped samples from a window."""
        with self._request(patterns, window) as replies:
            return set(Answer(replies).truncated)

    def _times_of(self, reference: str) -> dict[str, int]:
        """Return each channel's "oldest" or "newest" time, hidden or not."""
        with self._request(self.patterns, Window(reference, hidden=True)) as replies:
            found = (each for chunk in Answer(replies).chunks() for each in chunk.values() if each)
            return {each.name: timing_of(each).first for each in found}

    def _list_rings(self) -> dict[str, pb.SourceInfo]:
        request = pb.ListSourcesRequest(patterns=self.patterns)
        return {info.name: info for info in self.connection.read_all("ListSources", request)}

    def _list_channels(self, patterns: list[str]) -> dict[str, _TimeRange | None]:
        """Return the time range of each matching channel, or None for one that has no samples."""
        request = pb.ListChannelsRequest(patterns=patterns)
        listed = list(self.connection.read_all("ListChannels", request))
        if computed := next((info.channel.name for info in listed if info.computed), None):
            # Each call would compute the channel anew, and the results would not fit together.
            raise InvalidArgument(f"{computed!r} is computed: request it, or replay its input")
        return {info.channel.name: _time_range(info) for info in listed}


def _time_range(info: pb.ChannelInfo) -> _TimeRange | None:
    if not info.HasField("newest"):
        return None
    # The oldest time is missing if its block is damaged.
    return _TimeRange(info.oldest if info.HasField("oldest") else MIN_TIME, info.newest)


def _bounds(spans: Mapping[str, Span], resume_at: int) -> tuple[int, int]:
    """Return the first and the last time for the next call.

    The call starts at the earliest time that is still wanted. It ends with the longest of the spans
    that have begun by that time.
    """
    low = max(min((span.low for span in spans.values()), default=resume_at), resume_at)
    return low, max((span.high for span in spans.values() if span.low <= low), default=MAX_TIME)
