"""Decodes the replies to a request for a window, as chunks or as one `ChannelMap`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from rbnb.client.channel_map import ChannelMap, received
from rbnb.client.connection import Replies
from rbnb.model.channel import Channel
from rbnb.model.column import Column, Numbers
from rbnb.model.errors import Busy, Timeout, Unavailable, Unreachable
from rbnb.model.series import Series, empty_series, timing_of
from rbnb.model.timing import Timing
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import decode_piece
from rbnb.wire.messages import decode_channel
from rbnb.wire.zero_copy import SampleBytes

# Python's own memory for one text or blob, and for one `Series`. Counting it keeps many small
# objects within a limit on memory too.
_OBJECT_BYTES, _SERIES_BYTES = 64, 512

# The times and the values of the pieces that were received, by channel name.
Pieces = dict[str, list[tuple[Timing, Column]]]


class AnswerDecoder:
    """Decodes a request's replies one by one, and collects the pieces of each chunk.

    A chunk may span several replies.
    """

    def __init__(self) -> None:
        self._channels: dict[str, tuple[Channel, bool]] = {}  # each with whether it is truncated
        self._pieces: Pieces = {}
        # The start and the end of each computed channel's window.
        self.computed: dict[str, tuple[int, int]] = {}

    @property
    def truncated(self) -> list[str]:
        return [name for name, (_, truncated) in self._channels.items() if truncated]

    def add(self, reply: pb.WindowReply, sample_bytes: SampleBytes) -> Pieces | None:
        """Decode a reply. Returns the pieces of the chunk if it is now complete, or else None."""
        for each in reply.channels:
            self._channels[each.channel.name] = decode_channel(each.channel), each.truncated
            if each.HasField("start"):
                self.computed[each.channel.name] = each.start, each.end
        for piece in reply.pieces:
            timing, column = decode_piece(piece, sample_bytes)
            self._pieces.setdefault(column.names[0], []).append((timing, column))
        if reply.continues:
            return None
        pieces, self._pieces = self._pieces, {}
        return pieces

    def joined(self, pieces: Pieces) -> ChannelMap:
        """Join each channel's pieces into a `Series`. This consumes `pieces`."""
        series = {}
        for name, (channel, truncated) in self._channels.items():
            if parts := pieces.pop(name, None):
                values = np.concatenate([_values(column) for _, column in parts])
                timing = Timing.join(timing for timing, _ in parts)
                series[name] = Series(name, channel, timing, values, truncated)
            else:
                series[name] = empty_series(name, channel, truncated)
        return received(series)


class Answer:
    """The answer to one request, to be read once, with `chunks` or with `whole`.

    The constructor reads the first chunk, so that the window is fixed and errors are raised at
    once. An answer must stay out of reference cycles, so that its call is cancelled as soon as the
    program lets go of it.
    """

    def __init__(self, replies: Replies) -> None:
        self._decoder = AnswerDecoder()
        self._rest = _read(self._decoder, replies)
        self._first = [next(self._rest)]
        self.truncated = self._decoder.truncated

    def chunks(self) -> Iterator[ChannelMap]:
        yield self._decoder.joined(self._first.pop())
        for pieces in filter(None, self._rest):
            yield self._decoder.joined(pieces)

    def whole(self, check: Callable[[Pieces], object] = lambda pieces: None) -> ChannelMap:
        """Return all chunks as one map. `check` sees each chunk, and may stop this by raising."""
        gathered = self._first.pop()
        check(gathered)
        for pieces in self._rest:
            check(pieces)
            for name, parts in pieces.items():
                gathered.setdefault(name, []).extend(parts)
        return self._decoder.joined(gathered)


def _read(decoder: AnswerDecoder, replies: Replies) -> Iterator[Pieces]:
    """Yield the pieces of each chunk, as soon as the chunk is complete."""
    with replies, explain_lost_connection():
        for reply, sample_bytes in replies:
            if (pieces := decoder.add(reply, sample_bytes)) is not None:
                yield pieces


@contextmanager
def explain_lost_connection() -> Iterator[None]:
    """Reword the error of a connection that breaks in the middle of an answer."""
    try:
        yield
    except (Timeout, Busy, Unreachable):
        raise
    except Unavailable:
        raise Unavailable("the link to the server was lost before the answer was whole") from None


def bytes_in(values: np.ndarray) -> int:
    """Return roughly how many bytes of memory an array takes, with any texts or blobs in it."""
    if values.dtype != object:
        return values.nbytes
    return sum(map(len, values)) + _OBJECT_BYTES * len(values)


def size_of(series: Iterable[Series]) -> int:
    """Return roughly how many bytes of memory these series take."""
    return sum(bytes_in(each.values) + timing_of(each).nbytes + _SERIES_BYTES for each in series)


def _values(column: Column) -> np.ndarray:
    return column.array[0] if isinstance(column, Numbers) else column.values(0, 0, len(column))
