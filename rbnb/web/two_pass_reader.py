"""Reads a window twice, for formats such as npy and WAV that give their length first.

The first pass counts the samples, and the second yields them. The window's first chunks are kept
from the first pass, so that a full ring can drop some frames meanwhile without harm. A computed
channel's values may depend on its window, so for those the whole window is requested again.

A late sample or a correction can change the window between the passes. If it then no longer has
the same count between the same times, the read fails.
"""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import TypeAlias

from rbnb.client.request_answer import AnswerDecoder
from rbnb.formats.metadata import with_one_version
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
        self._rest = pb.WindowRequest(reference="REFERENCE_ABSOLUTE", hidden=request.hidden)
        self._last = MIN_TIME  # the time of the window's last sample
        # Whether `_rest` repeats all the kept samples, and not just those at the seam.
        self._whole = False

    async def survey(self, check: Callable[[Chunk], object]) -> Chunk:
        """Make the first pass, and return an empty chunk that describes the channels.

        `check` is called with every chunk. It must refuse channels whose times differ.
        """
        room, decoder, first = KEPT_BYTES, AnswerDecoder(), MAX_TIME
        async with aclosing(self._client.chunks(self._request, decoder)) as chunks:
            async for given in chunks:
                check(chunk := with_one_version(given))
                if not (count := _count(chunk)):
                    continue
                timing = timing_of(next(iter(chunk.values())))
                self.count, self._last = self.count + count, timing.last
                first = min(first, timing.first)
                if room > 0:
                    room -= sum(each.values.nbytes + 8 * count for each in chunk.values())
                    self._kept.append(chunk)
                    self._at_seam *= timing.last == self._seam
                    self._at_seam += count - timing.count_before(timing.last)
                    self._seam = timing.last
                else:
                    self._unkept += count
        self._rest.start, self._rest.end = self._seam, self._last + 1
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
                if 0 < start == repeated and not _lies_at(chunk, start - 1, self._seam):
                    break
                stop = min(start + left, _count(chunk))  # newer samples may share the last time
                repeated, left = repeated - start, left - (stop - start)
                if not left and not _lies_at(chunk, stop - 1, self._last):
                    break
                if start < stop:
                    yield with_one_version(_cut(chunk, start, stop))
                if not left:
                    return
        raise changed_meanwhile()


def changed_meanwhile() -> Overrun:
    return Overrun(
        "the ring dropped the window's start, or its samples changed, while it was measured:"
        " ask again, or start later"
    )


def _lies_at(chunk: Chunk, index: int, time: int) -> bool:
    return all(timing_of(each).at(index) == time for each in chunk.values())


def _count(chunk: Chunk) -> int:
    return min(map(len, chunk.values()), default=0)


def _cut(chunk: Chunk, start: int, stop: int) -> Chunk:
    return {name: cut(each, start, stop) for name, each in chunk.items()}
