"""One computed channel's answer, part by part, from as many workers as that takes."""

import math
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from typing import NamedTuple

import numpy as np

from rbnb.model.channel import Channel
from rbnb.model.column import Numbers
from rbnb.model.errors import InvalidArgument, InvalidFrame, NoResponse, Overrun
from rbnb.model.times import DAY, MAX_TIME, MIN_TIME, format_time
from rbnb.model.timing import going_back
from rbnb.server.bus.registry import Board
from rbnb.server.bus.request_plan import MAX_CHAIN, Computed
from rbnb.server.bus.scheduler import Job
from rbnb.server.bus.worker_session import Part
from rbnb.server.rpc.call import Call
from rbnb.store.query.request import CHUNK_BYTES, MAX_SHARE
from rbnb.store.query.span_reader import Piece
from rbnb.system.coroutines import until_all
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.bus import malformed

# A read that itself kills workers must not kill them all.
MAX_DEATHS = 4
_MIN_PART_BYTES = 32 << 10
_ASTRAY = 365 * DAY


class _Mark(NamedTuple):
    """How far an answer has come, and enough of it to tell it from another."""

    samples: int = 0
    time: int = MIN_TIME
    weight: float = 0.0

    def after(self, piece: Piece) -> "_Mark":
        weight: float = piece.column.nbytes
        if isinstance(piece.column, Numbers):
            with np.errstate(all="ignore"):
                sizes = np.abs(piece.column.array)
                weight = float(sizes.sum(dtype=np.float64, where=np.isfinite(sizes)))
        return _Mark(self.samples + piece.timing.count, piece.timing.last, self.weight + weight)

    def differs(self, other: "_Mark") -> bool:
        """Not by rounding, which depends on how the samples were cut into pieces."""
        return self.time != other.time or not math.isclose(self.weight, other.weight, rel_tol=1e-6)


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
        self._seen = self._attempted = _Mark()  # in all, and from this worker
        self._kept = False  # any sample
        self._first = MAX_TIME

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
        if self._ended and self._attempted.samples < self._seen.samples:
            raise self._diverged()
        piece = piece and self._trimmed(piece)
        self._kept |= piece is not None
        if self._ended and not self._kept:
            self._check_astray()
        return piece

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
                self._job, self._attempted = None, _Mark()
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
        if not self._described and (piece or not part.continues):
            if part.channel is None:
                raise InvalidFrame("the first samples must describe the channel")
            self.channel, self._described = part.channel, True
            self.truncated |= part.truncated
        if piece and not self.channel.has_type(piece.column.type):
            raise InvalidFrame(f"{name!r} is {self.channel.type}, and then {piece.column.type}")
        if piece and piece.timing.first < self._attempted.time:
            raise going_back(name, piece.timing.first, self._attempted.time)
        return piece

    def _new_in(self, piece: Piece | None) -> Piece | None:
        """Leave out what a worker that has died had given."""
        if piece is None:
            return None
        count = piece.timing.count
        if repeated := min(self._seen.samples - self._attempted.samples, count):
            self._attempted = self._attempted.after(piece.slice(0, repeated))
            if self._attempted.samples == self._seen.samples and self._attempted.differs(
                self._seen
            ):
                raise self._diverged()
        if repeated == count:
            return None
        piece = piece.slice(repeated, count)
        self._seen = self._attempted = self._attempted.after(piece)
        self._deaths, self._first = 0, min(self._first, piece.timing.first)
        return piece

    def _trimmed(self, piece: Piece) -> Piece | None:
        span, timing = self.wanted.span, piece.timing
        high = max(span.high, time.time_ns()) if self.wanted.to_now else span.high
        start, stop = timing.count_before(span.low), timing.count_before(high + 1)
        if stop < timing.count:
            self._ended = True
            self.close()
        if start >= stop:
            return None
        piece = piece.slice(stop - 1 if span.single else start, stop)
        return Piece(piece.timing, piece.column.pick(0, self.wanted.name))

    def _check_astray(self) -> None:
        """A margin is left out in silence, but not an answer that has missed its window by far."""
        read, time = self.wanted.read, self._seen.time
        if self._seen.samples and max(read.start - time, self._first - read.end) > _ASTRAY:
            raise malformed(
                self.wanted.context,
                f"its samples lie at {format_time(time)}, and the window at"
                f" {format_time(read.start)}; times are datetime64, or seconds since 1970",
            )

    def _diverged(self) -> Overrun:
        return Overrun(
            f"the worker of {self.wanted.name!r} left at {format_time(self._seen.time)}, and the"
            " next has other samples up to there: it may be another version, or the ring may have"
            " dropped the window's start"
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
        channel.read.settle = call.settles
        _refuse_loop(call.job, channel.name)
        channel.read.part_bytes = max(int(size), _MIN_PART_BYTES)
    return [Reader(board, call, channel) for channel in channels]


def _refuse_loop(job: Job | None, name: str) -> None:
    path = [name]
    while job:
        if isinstance(job.task, pb.Read):
            path.insert(0, job.task.channel)
        job = job.parent
    if name in path[:-1]:
        loop = " needs ".join(map(repr, path[path.index(name) :]))
        raise InvalidArgument(f"a loop of plugins: {loop}")
    if len(path) > MAX_CHAIN:
        raise InvalidArgument(
            f"a chain can have {MAX_CHAIN} plugins, and {path[0]!r} needs more: it may be a loop"
        )
