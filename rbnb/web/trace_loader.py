"""Loads one channel's window as a trace for the page: samples if they are few, else buckets."""

from collections import deque
from contextlib import aclosing
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument, NoPlugin, NotFound
from rbnb.model.overview import parts_of
from rbnb.model.patterns import Pattern
from rbnb.model.series import Series, channel_of, timing_of
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.timing import Timing
from rbnb.store import MAX_SUMMARIZED_NUMBERS
from rbnb.web import traces
from rbnb.web.arguments import Arguments
from rbnb.web.traces import Trace
from rbnb.web.web_client import MAX_OVERVIEW_NUMBERS, WebClient
from rbnb.wire import rbnb_pb2 as pb

# A window is sent as samples, and not as buckets, only within these two limits.
_SAMPLES_PER_POINT = 2
_MAX_SAMPLE_BYTES = 32 << 20
# To tell a gap from a normal interval, the page needs about so many samples, even if some have to
# come from outside the window.
_MIN_SAMPLES = 8

Nanoseconds = Annotated[int, Field(ge=MIN_TIME, le=MAX_TIME)]


class TraceWindow(Arguments):
    """The page's query for one trace. `points` is how many cells it wants across the window."""

    channel: str
    start: Nanoseconds
    end: Nanoseconds
    points: int = Field(ge=1, le=2 * traces.MAX_POINTS)
    numbers: int = Field(1, ge=1)  # how many numbers one sample has
    shown: Nanoseconds = MAX_TIME  # where the visible part ends; the rest is loaded for playback

    def request(self, start: int, end: int) -> pb.WindowRequest:
        reference = pb.REFERENCE_ABSOLUTE
        return pb.WindowRequest(patterns=[self.channel], reference=reference, start=start, end=end)


class LoadedTrace(NamedTuple):
    """A trace, with the description of its channel."""

    trace: Trace
    channel: Channel  # for a computed channel, this can differ from window to window


async def load_trace(client: WebClient, given: TraceWindow) -> LoadedTrace | None:
    """Load a trace, or return None if the channel does not exist yet."""
    if not Pattern(given.channel).exact:
        raise InvalidArgument(f"channel {given.channel!r} is a pattern, and not one name")
    client.settles = True  # or a close view of a filtered channel would show only the transient
    # Large samples have no summaries. An overview would read them all too, and give few buckets.
    load = _from_samples if given.numbers > MAX_SUMMARIZED_NUMBERS else _from_overview
    try:
        loaded = await load(client, given)
    except NoPlugin:
        raise
    except NotFound:
        return None
    return loaded and loaded._replace(trace=_with_hidden_marked(client, loaded.trace))


def _with_hidden_marked(client: WebClient, trace: Trace) -> Trace:
    """Mark the gaps that hiding has left, since irregular times alone would not show them.

    This reads the ring's mask, because listing up to 100,000 spans for each load would be slow.
    """
    source, _, name = trace.name.partition("/")
    ring = client.app_state.service.hub.rings.get(source)
    if not ring or name not in ring.catalog.numbers:
        return trace
    if (mask := ring.hidden.mask(ring.catalog.numbers[name])) is None:
        return trace
    hiding = np.flatnonzero(mask.befores[:-1])
    return traces.with_hidden_marked(trace, mask.edges[hiding], mask.edges[hiding + 1])


async def _from_overview(client: WebClient, given: TraceWindow) -> LoadedTrace:
    """Load the window's overview, and use the samples instead if it shows that they are few."""
    points = min(given.points, MAX_OVERVIEW_NUMBERS // given.numbers)
    request = pb.OverviewRequest(window=given.request(given.start, given.end), points=points)
    (overview,) = await client.overviews(request)
    buckets, channel = traces.of_overview(overview), parts_of(overview)[0]
    if channel.dtype == "text":
        return LoadedTrace(buckets._replace(events=await _events(client, given, buckets)), channel)
    most = given.points * (1 if traces.is_waterfall(channel) else _SAMPLES_PER_POINT)
    if channel.dtype == "blob" or buckets.arrays["count"].sum() > most:
        if "level" in buckets.arrays:
            buckets = await _with_levels(client, given, buckets)
        return LoadedTrace(buckets, channel)
    parts: list[Series] = []
    async with aclosing(client.chunks(request.window)) as chunks:
        async for chunk in chunks:
            parts += chunk.values()
            nbytes = sum(each.values.nbytes for each in parts)
            if sum(map(len, parts)) > most or nbytes > _MAX_SAMPLE_BYTES:
                return LoadedTrace(buckets, channel)  # the overview had not counted NaN
    beyond = _MIN_SAMPLES // 2 if sum(map(len, parts)) < _MIN_SAMPLES else 1
    before = await _neighbours(client, given.channel, pb.REFERENCE_PREVIOUS, given.start, beyond)
    after = await _neighbours(client, given.channel, pb.REFERENCE_NEXT, given.end - 1, beyond)
    parts = [*reversed(before), *parts, *after]
    timing, values = Timing.join(map(timing_of, parts)), [each.values for each in parts]
    series = Series(overview.name, channel_of(parts[0]), timing, np.concatenate(values))
    return LoadedTrace(traces.of_series(series)._replace(truncated=overview.truncated), channel)


async def _with_levels(client: WebClient, given: TraceWindow, buckets: Trace) -> Trace:
    """Complete a bool channel's buckets with the values that the page needs to draw its line.

    It adds the samples just outside the window. It also looks up the last value of each bucket that
    has both True and False and is followed by an empty one.
    """
    name, levels = given.channel, buckets.arrays["level"]
    before_a_pause = np.append(buckets.first[1:] - 1 > buckets.last[:-1], True)
    for index in np.flatnonzero(before_a_pause & np.isnan(levels).any(axis=1)):
        end = min(int(buckets.last[index]) + 1, given.end)
        for series in await _neighbours(client, name, pb.REFERENCE_PREVIOUS, end, 1):
            levels[index] = series.values[-1].ravel()
    before = await _neighbours(client, name, pb.REFERENCE_PREVIOUS, given.start, 1)
    after = await _neighbours(client, name, pb.REFERENCE_NEXT, given.end - 1, 1)
    # The outer buckets may reach beyond the window, and so past these neighbours.
    inside = buckets._replace(
        first=np.maximum(buckets.first, given.start), last=np.minimum(buckets.last, given.end - 1)
    )
    parts = [*map(traces.of_series, before), inside, *map(traces.of_series, after)]
    return traces.chained(parts)._replace(truncated=buckets.truncated)


async def _from_samples(client: WebClient, given: TraceWindow) -> LoadedTrace | None:
    """Reduce the samples to cells chunk by chunk, since large ones do not all fit in memory."""
    listed, newest = pb.ListChannelsRequest(patterns=[given.channel]), []
    if not client.is_computed(given.channel):  # listing it would make the plugin run again
        newest = [each.newest async for each in client.replies("ListChannels", listed)]
    width = max(min([given.end, *newest]) - given.start, 0) // given.points + 1
    parts: list[Trace] = []
    channel = Channel()

    def add(series: Series) -> None:
        nonlocal channel
        if len(series):
            channel = channel_of(series)
            parts.append(traces.of_series(series, width))
        if len(parts) > 100:
            parts[:] = [traces.joined(parts, width)]

    for series in await _neighbours(client, given.channel, pb.REFERENCE_PREVIOUS, given.start, 1):
        add(series)
    async with aclosing(client.chunks(given.request(given.start, given.end))) as chunks:
        async for chunk in chunks:
            await client.work(partial(add, *chunk.values()))
    for series in await _neighbours(client, given.channel, pb.REFERENCE_NEXT, given.end - 1, 1):
        add(series)
    return LoadedTrace(traces.joined(parts, width), channel) if parts else None


async def _neighbours(
    client: WebClient, name: str, reference: "pb.Reference", time: int, most: int
) -> list[Series]:
    """Return up to `most` samples before or after a time, the nearest first.

    They let the page draw a line to the window's edges, however far it is zoomed in.
    """
    found: list[Series] = []
    if client.is_computed(name):  # values from another window may not match these
        return found
    while len(found) < most and not (found and found[-1].runs):  # with a rate, one is enough
        request = pb.WindowRequest(patterns=[name], reference=reference, start=time)
        chunks = [chunk async for chunk in client.chunks(request)]
        if not (samples := [each for chunk in chunks for each in chunk.values() if len(each)]):
            break
        found += samples
        time = timing_of(found[-1]).first
    return found


async def _events(client: WebClient, given: TraceWindow, buckets: Trace) -> list[tuple[str, str]]:
    """Return the newest texts in the visible part of the window.

    The texts after `given.shown` are included only if there are at most `MAX_EVENTS` of them.
    """
    shown = min(max(given.shown, given.start), given.end)
    counts, is_shown = buckets.arrays["count"], buckets.last < shown
    from_the_end = counts[is_shown][::-1].cumsum()
    start = given.start
    if (enough := from_the_end.searchsorted(traces.MAX_EVENTS)) < len(from_the_end):
        start = max(start, int(buckets.first[is_shown][-1 - enough]))
    ahead_too = shown < given.end and int(counts[~is_shown].sum()) <= traces.MAX_EVENTS
    events = deque[tuple[str, str]](maxlen=traces.MAX_EVENTS * (1 + ahead_too))
    request = given.request(start, given.end if ahead_too else shown)
    async with aclosing(client.chunks(request)) as chunks:
        async for chunk in chunks:
            events += traces.events_of(chunk[buckets.name])
    return list(events)
