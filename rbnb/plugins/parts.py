"""Checks what a handler returns or yields for a read, and encodes it in parts of bounded size."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from rbnb.client.channel_map import is_dated
from rbnb.model.channel import NUMBER_DTYPES, Channel, SampleType
from rbnb.model.column import Column, join_columns
from rbnb.model.errors import InvalidArgument, Overrun
from rbnb.model.names import source_of
from rbnb.model.samples import as_array, to_column
from rbnb.model.series import Series, channel_of, timing_of, whole_channel_of
from rbnb.model.times import to_times
from rbnb.model.timing import Timing
from rbnb.plugins.handler_api import Request, metadata_of
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import encode_piece
from rbnb.wire.bus import malformed
from rbnb.wire.messages import encode_channel
from rbnb.wire.zero_copy import Parts, field

# A part that has been filling for this long is sent when the handler next yields, however small it
# is.
_GATHERING_SECONDS = 0.5
# The most bytes that a sample's time can take: as a run of its own, or as an explicit time.
_RUN_BYTES, _TIME_BYTES = 40, 8
_MANY_SEGMENTS = 1000  # with more segments of times than this, each sample is sized as a run


class PartEncoder:
    """Turns the answer to one read into `Part` messages of about `part_bytes` at most.

    Each item that the handler gives is cut into batches of samples that fit a part, and batches are
    joined until a part is full. If `answer` is a generator, it runs only within `next_part`.
    """

    def __init__(self, request: Request, answer: object, part_bytes: int) -> None:
        self._request = request
        self._metadata = metadata_of(request)
        self._name = request.channel
        self._part_bytes = part_bytes
        self._items: Iterator[Any] = answer if isinstance(answer, Iterator) else iter([answer])
        self._batches = self._all_batches()
        self._next_batch: tuple[Timing, Column] | None = None  # it did not fit the last part
        self._typed = Channel()  # has the type of the first samples
        self._described: Channel | None = None  # from the first `Series`, even an empty one
        self._empty_type = SampleType("float64")  # the type to report if no samples come
        self._has_described = self._truncated = False

    def next_part(self) -> tuple[Parts, bool]:
        """Return the next serialized `Part`, and whether more will follow."""
        batches, size, began = list[tuple[Timing, Column]](), 0, time.monotonic()
        continues = False
        for batch in chain([self._next_batch], self._batches):
            self._next_batch, nbytes = None, batch[0].nbytes + batch[1].nbytes if batch else 0
            if batches and size + nbytes > self._part_bytes:
                self._next_batch = batch
            elif batch:
                batches.append(batch)
                size += nbytes
            if continues := bool(self._next_batch) or time.monotonic() - began > _GATHERING_SECONDS:
                break
        head = pb.Part(continues=continues)
        if not self._has_described and (batches or not continues):
            self._has_described = True
            self._describe(head)
        elif self._has_described and self._metadata.truncated and not self._truncated:
            # The first part has already told the sink that the answer is not truncated.
            raise Overrun(f"a ring dropped samples for {self._name!r} before its plugin read them")
        parts: Parts = [head.SerializeToString()]
        if batches:
            timings, columns = zip(*batches, strict=True)
            column = join_columns(columns) if len(columns) > 1 else columns[0]
            parts += field(pb.Part.PIECE_FIELD_NUMBER, *encode_piece(Timing.join(timings), column))
        return parts, continues

    def close(self) -> None:
        if close := getattr(self._items, "close", None):
            close()

    def _describe(self, head: pb.Part) -> None:
        """Put the channel's description in the first part that has samples, or in the last."""
        head.truncated = self._truncated = self._metadata.truncated
        kind = self._typed.type if self._typed.dtype else self._empty_type
        given = (self._described or Channel()).retyped(kind)
        registered = self._metadata.registered
        versions = [(until, each.updated(self._name, registered)) for until, each in given.versions]
        channel = given.with_versions(versions)
        if self._metadata.mixes_units and len(channel.units) == 1:
            # The handler has overlooked the change, so its unit is wrong for some of its samples.
            channel = channel.with_versions([(t, replace(each, unit=None)) for t, each in versions])
        head.channel.CopyFrom(encode_channel(self._name, channel))

    def _all_batches(self) -> Iterator[tuple[Timing, Column] | None]:
        """Yield the batches of all items, and None for each item that has no samples."""
        for item in self._items:
            if self._request.cancelled:
                return
            try:
                batches = self._batches_of(item)
                yield next(batches, None)
                yield from batches
            except (InvalidArgument, TypeError, ValueError) as fault:
                raise malformed(source_of(self._name), fault) from None

    def _batches_of(self, item: object) -> Iterator[tuple[Timing, Column]]:
        """Check one item of the handler's, and yield it in batches that each fit a part."""
        if item is None:
            return
        times, given = self._times_and_values(item)
        values = as_array(self._name, given)
        count = times.count if isinstance(times, Timing) else len(times)
        if values.ndim == 0 or len(values) != count:
            shown = "one value that is no sequence" if values.ndim == 0 else f"{len(values)} values"
            raise InvalidArgument(f"it has {count} times, and {shown}")
        if not count and values.dtype.name in NUMBER_DTYPES:
            self._empty_type = SampleType(values.dtype.name, values.shape[1:])
        # If the times are still those of a fetched series, keep its runs, and so its rate and gaps.
        fetched = (each for each in reversed(self._metadata.timings.copy()) if each.count == count)
        like = times if isinstance(times, Timing) else next(fetched, None)
        for start, stop in self._slice_bounds(values, like):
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

    def _times_and_values(self, item: Any) -> tuple[Any, Any]:
        """Return the times and the values of an item, in any form that a handler may give."""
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
                # A chunk's channel covers the whole fetch, and so also the chunks that follow.
                self._described, self._empty_type = whole_channel_of(item), channel_of(item).type
            else:
                self._check_units(self._described, item)
            return timing_of(item), item.values
        if isinstance(item, tuple | list) and len(item) == 2:
            if isinstance(item[0], str) or not np.iterable(item[0]):
                raise InvalidArgument("its times must be a sequence, even of one")
            return item[0], item[1]
        raise InvalidArgument(
            "a handler gives (times, values), a Series, a ChannelMap of one channel or None,"
            f" not {type(item).__name__}"
        )

    def _check_units(self, described: Channel, series: Series) -> None:
        """Refuse a further `Series` whose unit is not the one that the answer has for its times."""
        timing = timing_of(series)
        if timing.count and series.units and self._metadata.registered.unit is None:
            known = described.during(timing.first, timing.last).units
            if known and (new := [unit for unit in series.units if unit not in known]):
                raise InvalidArgument(f"its unit is {known[-1]!r}, and then {new[0]!r}")

    def _slice_bounds(self, values: np.ndarray, timing: Timing | None) -> Iterator[tuple[int, int]]:
        """Yield ranges of samples that each fit a part."""
        time_bytes = _RUN_BYTES if timing and len(timing.segments) > _MANY_SEGMENTS else _TIME_BYTES
        if values.dtype == object and isinstance(next(values.flat, None), str | bytes):
            return self._slice_bounds_of_strings(values, time_bytes)
        growth = 2 if values.dtype == object else 1  # an object may become a complex128
        step = max(self._part_bytes // (time_bytes + growth * values[:1].nbytes), 1)
        return ((at, min(at + step, len(values))) for at in range(0, len(values), step))

    def _slice_bounds_of_strings(
        self, values: np.ndarray, time_bytes: int
    ) -> Iterator[tuple[int, int]]:
        start = size = 0
        for at, value in enumerate(values):
            nbytes = time_bytes + 4 * len(value) if isinstance(value, str | bytes) else time_bytes
            if size and size + nbytes > self._part_bytes:
                yield start, at
                start, size = at, 0
            size += nbytes
        yield start, len(values)
