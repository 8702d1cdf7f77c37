"""What a handler returns or yields for a read, checked and cut into parts of bounded size."""

import time
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from rbnb.client.channel_map import is_dated
from rbnb.model.channel import NUMBER_DTYPES, Channel, SampleType
from rbnb.model.column import Column, join_columns
from rbnb.model.errors import InvalidArgument, Overrun
from rbnb.model.names import source_of
from rbnb.model.samples import as_array, to_column
from rbnb.model.series import Series, channel_of, timing_of
from rbnb.model.times import to_times
from rbnb.model.timing import Timing
from rbnb.plugins.handler_api import Request, metadata_of
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import encode_piece
from rbnb.wire.bus import malformed
from rbnb.wire.messages import encode_channel
from rbnb.wire.zero_copy import Parts, field

# A part that is this old leaves at the next yield, however small it is.
_GATHERING_SECONDS = 0.5
# The most that a sample's time can take: a run of its own.
_RUN_BYTES, _TIME_BYTES = 40, 8


class PartEncoder:
    """The handler's generator, if `answer` is one, runs only within `next_part`."""

    def __init__(self, request: Request, answer: object, part_bytes: int) -> None:
        self._request = request
        self._findings = metadata_of(request)
        self._name = request.channel
        self._part_bytes = part_bytes
        self._items: Iterator[Any] = answer if isinstance(answer, Iterator) else iter([answer])
        self._pieces = self._all_pieces()
        self._held: tuple[Timing, Column] | None = None
        self._typed = Channel()  # by the first samples
        self._described: Channel | None = None  # by the first series, even an empty one
        self._empty_type = SampleType("float64")
        self._begun = self._truncated = False

    def next_part(self) -> tuple[Parts, bool]:
        """A `Part` message, and whether more will follow."""
        pieces, size, began = list[tuple[Timing, Column]](), 0, time.monotonic()
        continues = False
        for piece in chain([self._held], self._pieces):
            self._held, nbytes = None, piece[0].nbytes + piece[1].nbytes if piece else 0
            if pieces and size + nbytes > self._part_bytes:
                self._held = piece
            elif piece:
                pieces.append(piece)
                size += nbytes
            if continues := bool(self._held) or time.monotonic() - began > _GATHERING_SECONDS:
                break
        head = pb.Part(continues=continues)
        if not self._begun and (pieces or not continues):
            self._begun = True
            self._describe(head)
        elif self._begun and self._findings.truncated and not self._truncated:
            # The sink has been told that the answer is whole.
            raise Overrun(f"a ring dropped samples for {self._name!r} before its plugin read them")
        parts: Parts = [head.SerializeToString()]
        if pieces:
            timings, columns = zip(*pieces, strict=True)
            column = join_columns(columns) if len(columns) > 1 else columns[0]
            parts += field(pb.Part.PIECE_FIELD_NUMBER, *encode_piece(Timing.join(timings), column))
        return parts, continues

    def close(self) -> None:
        if close := getattr(self._items, "close", None):
            close()

    def _describe(self, head: pb.Part) -> None:
        head.truncated = self._truncated = self._findings.truncated
        kind = self._typed.type if self._typed.dtype else self._empty_type
        given = (self._described or Channel()).retyped(kind)
        channel = given.updated(self._name, self._findings.registered)
        head.channel.CopyFrom(encode_channel(self._name, channel))

    def _all_pieces(self) -> Iterator[tuple[Timing, Column] | None]:
        """With None for each item that has no sample."""
        for item in self._items:
            if self._request.cancelled:
                return
            try:
                pieces = self._pieces_of(item)
                yield next(pieces, None)
                yield from pieces
            except (InvalidArgument, TypeError, ValueError) as fault:
                raise malformed(source_of(self._name), fault) from None

    def _pieces_of(self, item: object) -> Iterator[tuple[Timing, Column]]:
        if item is None:
            return
        times, given = self._unpacked(item)
        values = as_array(self._name, given)
        count = times.count if isinstance(times, Timing) else len(times)
        if values.ndim == 0 or len(values) != count:
            shown = "one value that is no sequence" if values.ndim == 0 else f"{len(values)} values"
            raise InvalidArgument(f"it has {count} times, and {shown}")
        if not count and values.dtype.name in NUMBER_DTYPES:
            self._empty_type = SampleType(values.dtype.name, values.shape[1:])
        # Times that are still those of a fetched series keep its runs, and so its rate and gaps.
        fetched = (each for each in reversed(self._findings.timings.copy()) if each.count == count)
        like = times if isinstance(times, Timing) else next(fetched, None)
        for start, stop in self._cuts(values, like):
            column = to_column(self._name, values[start:stop], self._typed, many=True)
            assert column is not None
            self._typed = Channel(*column.type)
            timing = like.slice(start, stop) if like else None
            if not isinstance(times, Timing):
                some = to_times(times[start:stop])
                if not (timing and np.array_equal(some, timing.to_array())):
                    timing = Timing([some])
            assert timing is not None
            timing.check(self._name)
            yield timing, column

    def _unpacked(self, item: Any) -> tuple[Any, Any]:
        if isinstance(item, Mapping) and len(item) == 1:
            (only,) = item.values()
            item = only if isinstance(only, Series) else item
            if isinstance(only, Series) and len(only) and not timing_of(only).count:
                raise InvalidArgument("its `put` needs time= or times=")
        if hasattr(item, "iloc"):
            if not is_dated(item):
                raise InvalidArgument("what comes from pandas needs a DatetimeIndex")
            return item.index, item.to_numpy()
        if isinstance(item, Series):
            if self._described is None:
                self._described, self._empty_type = channel_of(item), channel_of(item).type
            return timing_of(item), item.values
        if isinstance(item, tuple | list) and len(item) == 2:
            if isinstance(item[0], str) or not np.iterable(item[0]):
                raise InvalidArgument("its times must be a sequence, even of one")
            return item[0], item[1]
        raise InvalidArgument(
            "a handler gives (times, values), a Series, a ChannelMap of one channel or None,"
            f" not {type(item).__name__}"
        )

    def _cuts(self, values: np.ndarray, timing: Timing | None) -> Iterator[tuple[int, int]]:
        each = _RUN_BYTES if timing and len(timing.segments) > 1000 else _TIME_BYTES
        if values.dtype == object and isinstance(next(values.flat, None), str | bytes):
            return self._cuts_of_strings(values, each)
        growth = 2 if values.dtype == object else 1  # an object may become a complex128
        step = max(self._part_bytes // (each + growth * values[:1].nbytes), 1)
        return ((at, min(at + step, len(values))) for at in range(0, len(values), step))

    def _cuts_of_strings(self, values: np.ndarray, each: int) -> Iterator[tuple[int, int]]:
        start = size = 0
        for at, value in enumerate(values):
            nbytes = each + 4 * len(value) if isinstance(value, str | bytes) else each
            if size and size + nbytes > self._part_bytes:
                yield start, at
                start, size = at, 0
            size += nbytes
        yield start, len(values)
