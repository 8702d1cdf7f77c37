"""Builds the replies of a Request, and merges answers from several inputs in order of time.

A piece is some consecutive samples of one channel, and a chunk is a list of pieces. Chunks go
forward in time across all channels, and a large one is split over several replies. A merge is
needed when a request has computed channels or several servers, since each answers at its own speed.
"""

from collections.abc import Awaitable, Callable, Sequence

from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.server.rpc.call import ServerCall
from rbnb.store import INSTANT_BYTES, Piece
from rbnb.system.coroutines import until_all
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import encode_piece
from rbnb.wire.zero_copy import Parts, field

_REPLY_BYTES = 2 << 20
_CHANNELS_PER_REPLY = 500
_CONTINUES = pb.WindowReply(continues=True).SerializeToString()


class MergeInput:
    """One of the answers that are merged, with the pieces that it has read ahead.

    `read` returns pieces that are no earlier than any before, and whether they are the last.
    """

    def __init__(self, read: Callable[[], Awaitable[tuple[list[Piece], bool]]]) -> None:
        self.pieces: list[Piece] = []
        self.reached = MIN_TIME  # no sample that is still to come is earlier
        self.ended = False
        self._read = read

    async def advance(self) -> None:
        pieces, self.ended = await self._read()
        self.pieces += pieces
        self.reached = max([self.reached, *(piece.timing.last for piece in pieces)])

    def take(self, before: int) -> list[Piece]:
        """Remove and return the samples that are earlier than `before`."""
        cuts = [(each, each.timing.count_before(before), each.timing.count) for each in self.pieces]
        self.pieces = [each.slice(cut, count) for each, cut, count in cuts if cut < count]
        return [each.slice(0, cut) for each, cut, _ in cuts if cut]


class Merger:
    """Merges its inputs into chunks that go forward in time across all of them."""

    def __init__(self, inputs: Sequence[MergeInput]) -> None:
        self._inputs = inputs

    @property
    def finished(self) -> bool:
        return all(each.ended and not each.pieces for each in self._inputs)

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for each in self._inputs for piece in each.pieces)

    async def next_chunk(self) -> list[Piece]:
        """Return the next chunk. Only the last one can be empty."""
        while not (chunk := await self._advance()) and not self.finished:
            pass
        return chunk

    async def _advance(self) -> list[Piece]:
        """Read on in the inputs that are furthest behind, and return what can now be sent."""
        edge = self._edge
        behind = [each for each in self._inputs if not each.ended and each.reached <= edge]
        await until_all(*(each.advance() for each in behind))
        # Samples at the edge wait for others with the same time, so that rows stay whole, unless
        # they take too much memory.
        edge = self._edge
        chunk = [piece for each in self._inputs for piece in each.take(edge)]
        waiting = (piece for each in self._inputs if each.reached <= edge for piece in each.pieces)
        if sum(piece.nbytes for piece in waiting) > INSTANT_BYTES:
            chunk += [piece for each in self._inputs for piece in each.take(edge + 1)]
        return chunk

    @property
    def _edge(self) -> int:
        """The time before which every input has given all of its samples."""
        return min((each.reached for each in self._inputs if not each.ended), default=MAX_TIME + 1)


async def send_merged(
    call: ServerCall,
    channels: list[pb.WindowChannel],
    merger: Merger,
    ahead: Callable[[], int] = lambda: 0,
) -> None:
    """Send the channels' descriptions, and then the merger's chunks.

    `ahead` returns how many bytes the inputs have read ahead elsewhere, to charge to the client.
    """
    replies = header_replies(channels)
    while True:
        await call.quota.room()
        chunk = await merger.next_chunk()
        with call.quota.holding(ahead() + merger.nbytes + sum(each.nbytes for each in chunk)):
            for reply in with_chunk(replies, chunk):
                await call.send(reply)
        if merger.finished:
            return
        replies = [[]]


def header_replies(channels: Sequence[pb.WindowChannel]) -> list[Parts]:
    """Encode the channels' descriptions, in as many replies as they need, and at least one."""
    starts = range(0, max(len(channels), 1), _CHANNELS_PER_REPLY)
    groups = (channels[start : start + _CHANNELS_PER_REPLY] for start in starts)
    return [[pb.WindowReply(channels=group).SerializeToString()] for group in groups]


def with_chunk(replies: list[Parts], chunk: list[Piece]) -> list[bytes]:
    """Add a chunk to the last of `replies`, start more replies as needed, and encode them all.

    All but the last are marked with `continues`.
    """
    size, (*full, last) = 0, replies
    for piece in chunk:
        if size >= _REPLY_BYTES:
            full, last, size = [*full, last], [], 0
        last += field(pb.WindowReply.PIECES_FIELD_NUMBER, *encode_piece(*piece))
        size += piece.nbytes
    return [*(b"".join([*parts, _CONTINUES]) for parts in full), b"".join(last)]
