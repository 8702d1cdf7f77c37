"""Reads one computed channel from a plugin's workers, part by part, and checks what they send.

If a worker dies, the read starts again on another, and the samples that were already passed on are
skipped. If the new worker's samples differ from those, the read fails.
"""

import math
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import NamedTuple

import numpy as np

from rbnb.model.channel import Channel
from rbnb.model.column import Numbers
from rbnb.model.errors import InvalidArgument, InvalidFrame, NoResponse, Overrun
from rbnb.model.times import DAY, MAX_TIME, MIN_TIME, format_time
from rbnb.model.timing import going_back
from rbnb.server.bus.registry import Registry
from rbnb.server.bus.scheduler import WorkItem
from rbnb.server.computed.plan import MAX_CHAIN, ComputedChannel
from rbnb.server.rpc.call import ServerCall
from rbnb.store import CHUNK_BYTES, MAX_SHARE, Piece
from rbnb.system.coroutines import until_all
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.bus import malformed

# A read gives up after so many workers have died, since it may be the read that kills them.
MAX_DEATHS = 4
_MIN_PART_BYTES = 32 << 10
_FAR_FROM_WINDOW = 365 * DAY  # see `_check_near_window`


class ResultPart(NamedTuple):
    """One decoded part of a worker's answer to a read."""

    channel: Channel | None
    piece: Piece | None
    truncated: bool
    continues: bool


class _Progress(NamedTuple):
    """How far an answer has come, with a checksum that tells it from a different answer."""

    samples: int = 0
    time: int = MIN_TIME  # of the last sample
    checksum: float = 0.0

    def after(self, piece: Piece) -> "_Progress":
        """Return the progress once this piece has been added."""
        checksum: float = piece.column.nbytes
        if isinstance(piece.column, Numbers):
            with np.errstate(all="ignore"):
                sizes = np.abs(piece.column.array)
                checksum = float(sizes.sum(dtype=np.float64, where=np.isfinite(sizes)))
        timing = piece.timing
        return _Progress(self.samples + timing.count, timing.last, self.checksum + checksum)

    def differs(self, other: "_Progress") -> bool:
        """Compare two answers, allowing for rounding, which depends on their pieces' sizes."""
        is_close = math.isclose(self.checksum, other.checksum, rel_tol=1e-6)
        return self.time != other.time or not is_close


class ComputedReader:
    """Yields the samples of one computed channel, as pieces.

    Call `begin` first, after which `channel` and `truncated` are known. Call `close` in the end.
    """

    def __init__(self, registry: Registry, call: ServerCall, spec: ComputedChannel) -> None:
        self.spec = spec
        self.channel = Channel()
        self.truncated = spec.span.truncated
        self._registry = registry
        self._call = call
        self._item: WorkItem | None = None
        self._ahead: Piece | None = None  # the piece that `begin` has read
        self._described = self._ended = False
        self._deaths = 0  # of workers, since the last new sample
        # `_seen` covers all samples so far, from any worker. `_attempted` covers those from the
        # present worker, so it lags while that worker repeats a dead one's samples.
        self._seen = self._attempted = _Progress()
        self._kept = False  # whether any sample lay in the window
        self._first = MAX_TIME  # the time of the earliest sample seen

    async def begin(self) -> None:
        """Read the first piece ahead. If a single sample is wanted, read on to the last one."""
        self._ahead = await self.next()
        while self.spec.span.single and not self._ended:
            self._ahead = await self._read() or self._ahead
        # A plugin that has fetched margins may describe more than the window.
        low, high = self.spec.read.start, self.spec.read.end - 1
        if self._ahead:
            low = self._ahead.timing.first
        self.channel = self.channel.during(low, low if self.spec.span.single else high)

    async def next(self) -> Piece | None:
        """Return the next piece, or None at the end."""
        piece, self._ahead = self._ahead, None
        while piece is None and not self._ended:
            piece = await self._read()
        return piece

    async def pieces(self) -> tuple[list[Piece], bool]:
        """Return the next piece in a list, and whether the read is over, as `MergeInput` needs."""
        piece = await self.next()
        return [piece] if piece else [], self._ended

    def close(self) -> None:
        if self._item:
            self._item.close()

    async def _read(self) -> Piece | None:
        """Read one part, and return its new samples within the window, or None if it has none."""
        part = await self._step()
        try:
            piece = self._without_repeats(self._checked(part))
        except InvalidFrame as fault:
            raise malformed(self.spec.context, fault) from None
        self._ended = not part.continues
        if self._ended and self._attempted.samples < self._seen.samples:
            raise self._diverged()
        piece = piece and self._cut_to_window(piece)
        self._kept |= piece is not None
        if self._ended and not self._kept:
            self._check_near_window()
        return piece

    async def _step(self) -> ResultPart:
        """Get the next part. If the worker dies, start again with a new work item."""
        while True:
            item = self._item = self._item or self._new_item()
            try:
                part = await item.step()
                assert isinstance(part, ResultPart)
                return part
            except NoResponse:
                if not item.loss:
                    raise
                self._item, self._attempted = None, _Progress()
                self._deaths += 1
                item.close()
                if self._deaths >= MAX_DEATHS:
                    text = f"{MAX_DEATHS} workers in turn died of {self.spec.name!r}"
                    raise NoResponse(text, "died") from None
                self._item = self._new_item()
                if not self._item.scheduler.candidates(self._item):
                    raise

    def _new_item(self) -> WorkItem:
        call, scheduler = self._call, self._registry.scheduler(self.spec.context)
        return WorkItem(
            scheduler, self.spec.read, call.requester, call.deadline, parent=call.work_item
        )

    def _checked(self, part: ResultPart) -> Piece | None:
        """Return a part's piece, which must have the channel's type and not go back in time.

        The first part with samples, or else the last part, also sets `channel` and `truncated`.
        """
        name, piece = self.spec.name, part.piece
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

    def _without_repeats(self, piece: Piece | None) -> Piece | None:
        """Leave out the samples that a worker which has died had already given."""
        if piece is None:
            return None
        count = piece.timing.count
        if repeated := min(self._seen.samples - self._attempted.samples, count):
            self._attempted = self._attempted.after(piece.slice(0, repeated))
            has_caught_up = self._attempted.samples == self._seen.samples
            if has_caught_up and self._attempted.differs(self._seen):
                raise self._diverged()
        if repeated == count:
            return None
        piece = piece.slice(repeated, count)
        self._seen = self._attempted = self._attempted.after(piece)
        self._deaths, self._first = 0, min(self._first, piece.timing.first)
        return piece

    def _cut_to_window(self, piece: Piece) -> Piece | None:
        """Keep only the samples in the window, and end the read once they pass its end."""
        span, timing = self.spec.span, piece.timing
        high = max(span.high, time.time_ns()) if self.spec.to_now else span.high
        start, stop = timing.count_before(span.low), timing.count_before(high + 1)
        if stop < timing.count:
            self._ended = True
            self.close()
        if start >= stop:
            return None
        piece = piece.slice(stop - 1 if span.single else start, stop)
        return Piece(piece.timing, piece.column.pick(0, self.spec.name))

    def _check_near_window(self) -> None:
        """Raise if the whole answer lies far from the window, which suggests times in a wrong unit.

        Samples in a margin around the window are normal, and are dropped silently.
        """
        read, time = self.spec.read, self._seen.time
        if self._seen.samples and max(read.start - time, self._first - read.end) > _FAR_FROM_WINDOW:
            raise malformed(
                self.spec.context,
                f"its samples lie at {format_time(time)}, and the window at"
                f" {format_time(read.start)}; times are datetime64, or seconds since 1970",
            )

    def _diverged(self) -> Overrun:
        return Overrun(
            f"the worker of {self.spec.name!r} left at {format_time(self._seen.time)}, and the"
            " next has other samples up to there: it may be another version, or the ring may have"
            " dropped the window's start, or the window may have been corrected"
        )


@asynccontextmanager
async def started_readers(
    registry: Registry, call: ServerCall, channels: Sequence[ComputedChannel]
) -> AsyncIterator[list[ComputedReader]]:
    """Start a reader for each channel, and close them all when the context ends.

    A channel that a wildcard has found is left out if its plugin declines it, unless all are
    declined.
    """
    declined: dict[ComputedReader, NoResponse] = {}

    async def begin(reader: ComputedReader) -> None:
        try:
            await reader.begin()
        except NoResponse as refusal:
            if not (reader.spec.optional and refusal.reason == "declined"):
                raise
            declined[reader] = refusal

    with ExitStack() as stack:
        readers = create_readers(registry, call, channels)
        for reader in readers:
            stack.callback(reader.close)
        if call.work_item and readers:
            stack.enter_context(call.work_item.lending())
        await until_all(*map(begin, readers))
        if readers and len(declined) == len(readers):
            raise declined[readers[0]]
        yield [reader for reader in readers if reader not in declined]


def create_readers(
    registry: Registry, call: ServerCall, channels: Sequence[ComputedChannel]
) -> list[ComputedReader]:
    """Create a reader for each channel. The more channels there are, the smaller their parts."""
    size = min(CHUNK_BYTES // max(len(channels), 1), MAX_SHARE) * call.quota.scale
    for channel in channels:
        channel.read.settle = call.settles
        _refuse_loop(call.work_item, channel.name)
        channel.read.part_bytes = max(int(size), _MIN_PART_BYTES)
    return [ComputedReader(registry, call, channel) for channel in channels]


def _refuse_loop(item: WorkItem | None, name: str) -> None:
    """Raise if this channel is needed to compute itself, or if the chain is too long."""
    path = [name]
    while item:
        if isinstance(item.request, pb.Read):
            path.insert(0, item.request.channel)
        item = item.parent
    if name in path[:-1]:
        loop = " needs ".join(map(repr, path[path.index(name) :]))
        raise InvalidArgument(f"a loop of plugins: {loop}")
    if len(path) > MAX_CHAIN:
        raise InvalidArgument(
            f"a chain can have {MAX_CHAIN} plugins, and {path[0]!r} needs more: it may be a loop"
        )
