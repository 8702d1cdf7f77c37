"""`RingReader`: what an import asks of the ring that it is to write."""

import warnings
from bisect import bisect_left
from collections.abc import Collection, Iterator
from functools import cache

import rbnb
from rbnb.model.series import Series
from rbnb.model.times import Int64s, as_datetime64


class RingReader:
    """Reads windows of one ring. Channels have their names without the source."""

    def __init__(self, sink: rbnb.Sink, source: str) -> None:
        self._sink, self.source = sink, source

    def info(self) -> rbnb.SourceInfo | None:
        """Describe the ring, or return None if it does not exist."""
        return next(iter(self._sink.sources(self.source)), None)

    def channels(self) -> dict[str, rbnb.ChannelInfo]:
        listing = self._sink.channels(f"{self.source}/**")
        return {each.name.partition("/")[2]: each for each in listing}

    def pieces(
        self, names: Collection[str], low: int, high: int, *, hidden: bool = False
    ) -> Iterator[tuple[str, Series]]:
        """Yield the samples from `low` to `high`, and at least one series for each channel."""
        with warnings.catch_warnings(action="ignore", category=rbnb.DataWarning):  # of expiry
            chunks = self._sink.request_chunks(
                [f"{self.source}/{name}" for name in names],
                start=as_datetime64(low),
                end=as_datetime64(high + 1),
                hidden=hidden,
            )
        for chunk in chunks:
            yield from ((name.partition("/")[2], series) for name, series in chunk.items())

    def has_held(self, names: Collection[str], low: int, high: int) -> bool:
        """Whether the ring has any sample in a window, hidden or not, or has dropped any there."""
        pieces = self.pieces(names, low, high, hidden=True)
        return any(len(each) or each.truncated for _, each in pieces)

    def dropped(self, names: Collection[str], times: Int64s) -> dict[str, slice]:
        """For each channel, find which of some times lie among the samples that it has dropped."""

        @cache
        def truncated(start: int, last: int) -> set[str]:
            pieces = self.pieces(names, int(times[start]), int(times[last]))
            first_chunk = (piece for _, piece in zip(names, pieces, strict=False))
            return {name for name, each in first_chunk if each.truncated}

        def search(name: str) -> slice:
            places, end = range(len(times)), len(times) - 1
            start, stop = 0, len(times)
            if name not in truncated(0, 0):
                start = bisect_left(places, True, key=lambda at: name in truncated(0, at))
            if name not in truncated(end, end):
                stop = bisect_left(places, True, key=lambda at: name not in truncated(at, end))
            return slice(start, stop)

        return {name: search(name) for name in truncated(0, len(times) - 1)}
