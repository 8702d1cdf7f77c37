"""Answers that come at their own pace, as chunks that go forward in time across all of them."""

from collections.abc import Awaitable, Callable, Sequence

from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.server.bus.computed_reader import Reader
from rbnb.store.query.request import INSTANT_BYTES
from rbnb.store.query.span_reader import Piece
from rbnb.system.coroutines import until_all


class Strand:
    """`read` gives pieces, none earlier than any before, and whether they are the last."""

    def __init__(self, read: Callable[[], Awaitable[tuple[list[Piece], bool]]]) -> None:
        self.pieces: list[Piece] = []
        self.reached = MIN_TIME  # no sample that is still to come is earlier
        self.ended = False
        self._read = read

    @classmethod
    def of(cls, reader: Reader) -> "Strand":
        async def read() -> tuple[list[Piece], bool]:
            piece = await reader.next()
            return [piece] if piece else [], reader.finished

        return cls(read)

    async def advance(self) -> None:
        pieces, self.ended = await self._read()
        self.pieces += pieces
        self.reached = max([self.reached, *(piece.timing.last for piece in pieces)])

    def take(self, before: int) -> list[Piece]:
        cuts = [(each, each.timing.count_before(before), each.timing.count) for each in self.pieces]
        self.pieces = [each.slice(cut, count) for each, cut, count in cuts if cut < count]
        return [each.slice(0, cut) for each, cut, _ in cuts if cut]


class Merger:
    def __init__(self, strands: Sequence[Strand]) -> None:
        self._strands = strands

    @property
    def finished(self) -> bool:
        return all(strand.ended and not strand.pieces for strand in self._strands)

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for strand in self._strands for piece in strand.pieces)

    async def next_chunk(self) -> list[Piece]:
        """Only the last can be empty."""
        while not (chunk := await self._advance()) and not self.finished:
            pass
        return chunk

    async def _advance(self) -> list[Piece]:
        edge = self._edge
        behind = [each for each in self._strands if not each.ended and each.reached <= edge]
        await until_all(*(strand.advance() for strand in behind))
        # Samples at the edge wait for those of the same time, so that rows stay whole.
        edge = self._edge
        chunk = [piece for strand in self._strands for piece in strand.take(edge)]
        waiting = (piece for each in self._strands if each.reached <= edge for piece in each.pieces)
        if sum(piece.nbytes for piece in waiting) > INSTANT_BYTES:
            chunk += [piece for strand in self._strands for piece in strand.take(edge + 1)]
        return chunk

    @property
    def _edge(self) -> int:
        return min((each.reached for each in self._strands if not each.ended), default=MAX_TIME + 1)
