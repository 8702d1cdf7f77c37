"""Reads a window twice, for formats such as npy and WAV that give their length first.

The first pass counts the samples, and the second yields them. The window's first chunks are kept
from the first pass, so that a full ring can drop some frames meanwhile without harm. A computed
channel's values may depend on its window, so for those the whole window is requested again.
"""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import TypeAlias

from rbnb.client.request_answer import AnswerDecoder
from rbnb.model.errors import InvalidArgument, Overrun
from rbnb.model.series import Series, cut, timing_of
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.web.web_client import WebClient
from rbnb.wire import rbnb_pb2 as pb

Chunk: TypeAlias = Mapping[str, Series]

KEPT_BYTES = 2 << 20


class TwoPassReader:
    """Reads channels that have the same times. Call `survey` first, and then `again`."""

    def __init__(self, client: WebClient, request: pb.WindowRequest) -> None:
        self.count = 0  # how many samples each channel has
        self._client = client
        self._request = request
        self._kept = deque[Chunk]()
        self._unkept = 0  # how many samples of each channel the second pass must fetch again
        # The seam is where the kept chunks end: at the time `_seam`, after `_at_seam` samples with
        # that time.
        self._seam, self._at_seam = MIN_TIME, 0
        # The request of the second pass, which `survey` completes.
        self._rest = pb.WindowRequest(reference="REFERENCE_ABSOLUTE")
        # Whether `_rest` repeats all the kept samples, and not just those at the seam.
        self._whole = False

    async def survey(self, check: Callable[[Chunk], object]) -> Chunk:
        """Make the first pass, and return an empty chunk that describes the channels.

        `check` is called with every chunk. It must refuse channels whose times differ.
        """
        room, decoder, first = KEPT_BYTES, AnswerDecoder(), MAX_TIME
        async with aclosing(self._client.chunks(self._request, decoder)) as chunks:
            async for chunk in chunks:
                check(chunk)
                if not (count := _count(chunk)):
                    continue
                timing = timing_of(next(iter(chunk.values())))
                self.count, self._rest.end = self.count + count, timing.last + 1
                first = min(first, timing.first)
                if room > 0:
                    room -= sum(each.values.nbytes + 8 * count for each in chunk.values())
                    self._kept.append(chunk)
                    self._at_seam *= timing.last == self._seam
                    self._at_seam += count - timing.count_before(timing.last)
                    self._seam = timing.last
                else:
                    self._unkept += count
        self._rest.start = self._seam
        self._rest.patterns.extend(chunk)
        if self._unkept and (windows := set(decoder.computed.values())):
            if len(windows) > 1:
                raise InvalidArgument(
                    "these computed channels differ in their windows: give a start"
                )
            # If the window has an open end, the plugin may give samples beyond those of its input.
            ((start, end),), self._whole = windows, True
            self._rest.start, self._rest.end = min(start, first), max(end, self._rest.end)
        return _cut(chunk, 0, 0)

    @asynccontextmanager
    async def again(self) -> AsyncIterator[AsyncIterator[Chunk]]:
        """Make the second pass, which gives exactly the samples that were surveyed.

        If the ring has already dropped some, entering the context raises, before any headers are
        sent.
        """
        async with aclosing(self._unkept_chunks()) as rest:
            if self._unkept:
                self._kept.append(await anext(rest))

            async def chunks() -> AsyncGenerator[Chunk]:
                while self._kept:
                    yield self._kept.popleft()
                async for chunk in rest:
                    yield chunk

            yield chunks()

    async def _unkept_chunks(self) -> AsyncGenerator[Chunk]:
        left = self._unkept
        repeated = self.count - left if self._whole else self._at_seam
        if not left:
            return
        async with aclosing(self._client.chunks(self._rest)) as chunks:
            async for chunk in chunks:
                start = min(repeated, _count(chunk))
                if self._has_moved(chunk, start if start == repeated else 0):
                    break
                stop = min(start + left, _count(chunk))  # newer samples may share the last time
                repeated, left = repeated - start, left - (stop - start)
                if start < stop:
                    yield _cut(chunk, start, stop)
                if not left:
                    return
        raise Overrun("the ring dropped the window's start while it was measured: start later")

    def _has_moved(self, chunk: Chunk, seam: int) -> bool:
        """Whether the second pass no longer continues the kept samples.

        `seam` is how many of the chunk's samples repeat kept ones, or 0 if those do not end here.
        """
        if not self._whole:
            return any(each.truncated for each in chunk.values())
        return bool(seam) and any(timing_of(s).at(seam - 1) != self._seam for s in chunk.values())


def _count(chunk: Chunk) -> int:
    return min(map(len, chunk.values()), default=0)


def _cut(chunk: Chunk, start: int, stop: int) -> Chunk:
    return {name: cut(each, start, stop) for name, each in chunk.items()}
