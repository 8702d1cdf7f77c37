"""Keeps a channel's samples that have the same time in one chunk, for a replay that is merged.

The server would take the later of two equal samples for a repeat, if it came in a later frame.
"""

from collections import deque
from collections.abc import Generator
from contextlib import closing

from rbnb.client.replay.replay import ChunkSource
from rbnb.client.replay.resumable_request import AHEAD_BYTES, Chunk
from rbnb.client.request_answer import size_of
from rbnb.model.series import cut, joined, timing_of
from rbnb.model.times import MAX_TIME, MIN_TIME


class WholeInstants:
    """A `ChunkSource` that holds back the last instant of each chunk, which the next may continue.

    An instant of over `AHEAD_BYTES` is parted all the same, so that it fits in frames.
    """

    def __init__(self, inner: ChunkSource) -> None:
        self.connection, self.patterns = inner.connection, inner.patterns
        self._inner = inner
        self._held: Chunk = {}
        self._time = MIN_TIME  # of the held samples
        self._ready = deque[Chunk]()  # kept here, since the caller may stop after any chunk

    def chunks(self) -> Generator[Chunk, None, None]:
        yield from self._drained()
        with closing(self._inner.chunks()) as chunks:
            for chunk in chunks:
                self._add(chunk)
                yield from self._drained()
        held, self._held = self._held, {}
        yield held

    def _drained(self) -> Generator[Chunk, None, None]:
        while self._ready:
            yield self._ready.popleft()

    def _add(self, chunk: Chunk) -> None:
        held, time = self._held, self._time
        for name, series in _between(chunk, MIN_TIME, time).items():
            held[name] = joined([held[name], series]) if name in held else series
        last = max([time, *(timing_of(each).last for each in chunk.values())])
        if last > time:
            self._ready += [held, _between(chunk, time + 1, last - 1)]
            self._held, self._time = _between(chunk, last, MAX_TIME), last
        elif size_of(held.values()) > AHEAD_BYTES:
            self._ready.append(held)
            self._held = {}


def _between(chunk: Chunk, low: int, high: int) -> Chunk:
    """Return the samples from `low` to `high`, both included."""
    part = {}
    for name, series in chunk.items():
        timing = timing_of(series)
        if (start := timing.count_before(low)) < (stop := timing.count_before(high + 1)):
            part[name] = cut(series, start, stop)
    return part
