"""One computed channel's answer, part by part, from as many workers as that takes."""

from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing

from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument, InvalidFrame, NoResponse, Overrun
from rbnb.model.times import MIN_TIME, format_time
from rbnb.model.timing import going_back
from rbnb.server.bus.board import Board
from rbnb.server.bus.crew import Job
from rbnb.server.bus.plan import MAX_CHAIN, Computed
from rbnb.server.bus.working import Part, malformed
from rbnb.server.call import Call
from rbnb.server.tasks import until_all
from rbnb.store.query import CHUNK_BYTES, MAX_SHARE
from rbnb.store.span_reader import Piece

# A read that itself kills workers must not kill them all.
MAX_DEATHS = 4
_MIN_PART_BYTES = 32 << 10


class Reader:
    """After `begin`, `channel` and `truncated` are known."""

    def __init__(self, board: Board, call: Call, wanted: Computed) -> None:
        self.wanted = wanted
        self.channel = Channel()
        self.truncated = wanted.span.truncated
        self._board = board
        self._call = call
        self._job: Job | None = None
        self._ahead: Piece | None = None
        self._described = self._ended = False
        self._deaths = 0  # since the last new sample
        # How many samples have come, and the time of the last: in all, and from this worker.
        self._seen = self._attempted = (0, MIN_TIME)

    @property
    def finished(self) -> bool:
        return self._ended and self._ahead is None

    async def begin(self) -> None:
        self._ahead = await self.next()
        while self.wanted.span.single and not self._ended:
            self._ahead = await self._read() or self._ahead

    async def next(self) -> Piece | None:
        """None at the end."""
        piece, self._ahead = self._ahead, None
        while piece is None and not self._ended:
            piece = await self._read()
        return piece

    def close(self) -> None:
        if self._job:
            self._job.close()

    async def _read(self) -> Piece | None:
        part = await self._step()
        try:
            piece = self._new_in(self._checked(part))
        except InvalidFrame as fault:
            raise malformed(self.wanted.context, fault) from None
        self._ended = not part.continues
        if self._ended and self._attempted[0] < self._seen[0]:
            raise self._diverged()
        return piece and self._trimmed(piece)

    async def _step(self) -> Part:
        while True:
            job = self._job = self._job or self._new_job()
            try:
                part = await job.step()
                assert isinstance(part, Part)
                return part
            except NoResponse:
                if not job.loss:
                    raise
                self._job, self._attempted = None, (0, MIN_TIME)
                self._deaths += 1
                job.close()
                if self._deaths >= MAX_DEATHS:
                    text = f"{MAX_DEATHS} workers in turn died of {self.wanted.name!r}"
                    raise NoResponse(text, "died") from None
                self._job = self._new_job()
                if not self._job.crew.candidates(self._job):
                    raise

    def _new_job(self) -> Job:
        call, crew = self._call, self._board.crew(self.wanted.context)
        return Job(crew, self.wanted.read, call.sender, call.deadline, parent=call.job)

    def _checked(self, part: Part) -> Piece | None:
        name, piece = self.wanted.name, part.piece
        if not self._described:
            if part.channel is None:
                raise InvalidFrame("the first part must describe the channel")
            self.channel, self._described = part.channel, True
            self.truncated |= part.truncated
        if piece and not self.channel.has_type(piece.column.type):
            raise InvalidFrame(f"{name!r} is {self.channel.type}, and then {piece.column.type}")
        if piece and piece.timing.first < self._attempted[1]:
            raise going_back(name, piece.timing.first, self._attempted[1])
        return piece

    def _new_in(self, piece: Piece | None) -> Piece | None:
        """Leave out what a worker that has died had given."""
        if piece is None:
            return None
        count, repeated = piece.timing.count, self._seen[0] - self._attempted[0]
        self._attempted = self._attempted[0] + count, piece.timing.last
        if 0 < repeated <= count and piece.timing.at(repeated - 1) != self._seen[1]:
            raise self._diverged()
        if repeated >= count:
            return None
        self._seen, self._deaths = self._attempted, 0
        return piece.slice(repeated, count)

    def _trimmed(self, piece: Piece) -> Piece | None:
        span, timing = self.wanted.span, piece.timing
        start, stop = timing.count_before(span.low), timing.count_before(span.high + 1)
        if stop < timing.count:
            self._ended = True
            self.close()
        if start >= stop:
            return None
        piece = piece.slice(stop - 1 if span.single else start, stop)
        return Piece(piece.timing, piece.column.pick(0, self.wanted.name))

    def _diverged(self) -> Overrun:
        return Overrun(
            f"the worker of {self.wanted.name!r} died at {format_time(self._seen[1])}, and the next"
            " has other samples up to there: the ring may have dropped the window's start"
        )


@asynccontextmanager
async def readers_of(
    board: Board, call: Call, channels: Sequence[Computed]
) -> AsyncIterator[list[Reader]]:
    """They have begun. Those that a wildcard has found are left out if declined, unless all are."""
    declined: dict[Reader, NoResponse] = {}

    async def begin(reader: Reader) -> None:
        try:
            await reader.begin()
        except NoResponse as refusal:
            if not (reader.wanted.optional and refusal.reason == "declined"):
                raise
            declined[reader] = refusal

    with ExitStack() as stack:
        readers = [stack.enter_context(closing(each)) for each in opened(board, call, channels)]
        if call.job and readers:
            stack.enter_context(call.job.lending())
        await until_all(*map(begin, readers))
        if readers and len(declined) == len(readers):
            raise declined[readers[0]]
        yield [reader for reader in readers if reader not in declined]


def opened(board: Board, call: Call, channels: Sequence[Computed]) -> list[Reader]:
    size = min(CHUNK_BYTES // max(len(channels), 1), MAX_SHARE) * call.pace.scale
    for channel in channels:
        _refuse_loop(call.job, channel.name)
        channel.read.part_bytes = max(int(size), _MIN_PART_BYTES)
    return [Reader(board, call, channel) for channel in channels]


def _refuse_loop(job: Job | None, name: str) -> None:
    path = [name]
    while job:
        if job.is_read:
            path.insert(0, job.task.channel)  # type: ignore[union-attr]
        job = job.parent
    if name in path[:-1]:
        loop = " needs ".join(map(repr, path[path.index(name) :]))
        raise InvalidArgument(f"a loop of plugins: {loop}")
    if len(path) > MAX_CHAIN:
        raise InvalidArgument(
            f"a chain can have {MAX_CHAIN} plugins, and {path[0]!r} needs more: it may be a loop"
        )
