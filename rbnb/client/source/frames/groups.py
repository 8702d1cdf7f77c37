"""A group of channels that are flushed together: converts their values, and keeps their time."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from rbnb.client.source.frames.encoders import Chunk, Encoder, cast
from rbnb.client.source.frames.queued_frame import CHUNK_OVERHEAD, RecordFormat
from rbnb.client.source.frames.rows import RowPacker, make_packer
from rbnb.client.source.timing.stamper import RunProgress, State
from rbnb.model.channel import MAX_FRAME_BYTES, NUMBER_DTYPES
from rbnb.model.times import MIN_TIME

_MAX_PACKED_CHANNELS = 1000  # a larger group gets no generated fast path
_REALS = frozenset([float, int, np.float64])


@dataclass(slots=True, eq=False, repr=False)
class ChannelGroup:
    """Channels that share their times in a frame, so that time is checked once for them all.

    Only a `reusable` group serves further frames. It stops being reusable when one of its channels
    is flushed in another group. It then takes no more frames, but still holds the times of its
    other channels.
    """

    keys: tuple[Any, ...]  # the names as the user gave them
    names: tuple[str, ...]
    natives: list[type | None]  # each `Encoder.native`
    encoders: dict[str, Encoder]
    reusable: bool = False
    # Until its first frame is accepted: the groups that its channels were last flushed in.
    earlier: "Collection[ChannelGroup]" = ()
    packing: RecordFormat | None = None  # for 2-D arrays
    _packer: RowPacker | None = None
    _types: list[type] | None = None  # of the values in its last frame

    last: int = MIN_TIME  # the latest time in its own frames

    # `ChannelTimes` sets these from the channels' earlier groups, before the first frame.
    floor: int = MIN_TIME  # the newest time that any of its channels has had outside this group
    stamp: int = MIN_TIME  # the last time that the clock gave a single sample
    state: State = None  # how far its run has got
    stamped: bool = False  # true if the clock gave its last frame's times, and not the user

    allow_future: bool = False
    takes_rows: bool = False  # the next frame may take the fast path of `rows`

    @property
    def newest(self) -> int:
        """The newest time of any of its channels. A frame that begins before that is late."""
        return self.last if self.last > self.floor else self.floor

    def end_run(self) -> None:
        """End the group's run. If it has suddenly lagged, decide now whether that was a pause.

        A pause moves the run forward, and `last` with it. See `timing.pauses`.
        """
        if type(state := self.state) is RunProgress and state.lag is not None:
            if state.run.jump:
                state.run.jump.conclude()
            self.note_verdict()

    def note_verdict(self) -> None:
        """Update `last`, since the run has moved if a `LagJump` in it was found to be a pause."""
        if type(state := self.state) is RunProgress and state.lag is not None:
            self.last = max(self.last, state.run.time_of(state.end - 1))

    def convert_one(self, values: tuple[Any, ...]) -> tuple[tuple[Chunk, ...], int]:
        """Convert one sample for each channel. Returns the chunks, and their size in the queue."""
        natives, size = self.natives, CHUNK_OVERHEAD * len(values)
        if (types := [*map(type, values)]) == natives:
            return values, size
        if _REALS.issuperset(types) and natives.count(float) == len(natives):
            try:
                if (floats := tuple(map(float, values))) == values:  # so no integer was rounded
                    return floats, size
            except OverflowError:  # the channel's encoder will raise the error
                pass
        chunks, encoders, names = [*values], self.encoders, self.names
        for place, value in enumerate(values):
            if type(value) is not natives[place]:
                chunks[place] = chunk = encoders[names[place]].one[type(value)](value)
                size += len(chunk) if type(chunk) is bytes else 0
        return tuple(chunks), size

    def convert_many(self, values: Any) -> tuple[tuple[Chunk, ...], int, int]:
        """Convert several samples for each channel.

        Returns the chunks, their size in the queue, and the number of samples of each channel,
        which is -1 if the channels differ in that.
        """
        chunks: list[Chunk] = []
        size = count = 0
        for value in values:
            encoder = self.encoders[self.names[len(chunks)]]
            chunk = encoder.many[type(value)](value)
            own = len(chunk) // encoder.width
            count = own if own == count or not chunks else -1
            size += CHUNK_OVERHEAD + len(chunk)
            if encoder.is_string:
                size += CHUNK_OVERHEAD * own + sum(map(len, chunk))
            chunks.append(chunk)
        return tuple(chunks), size, count

    def counts_in(self, chunks: tuple[Chunk, ...]) -> list[int]:
        """Return the number of samples in each chunk from `convert_many`."""
        return [
            len(c) // self.encoders[name].width for name, c in zip(self.names, chunks, strict=True)
        ]

    def as_records(self, table: np.ndarray) -> bytes | None:
        """Convert a whole 2-D array to records in the format `packing`.

        Returns None if each column must be converted by itself.
        """
        if self.packing is None:
            encoders = [*map(self.encoders.__getitem__, self.names)]
            if any(each.kind != encoders[0].kind or each.native is None for each in encoders):
                return None
            self.packing = RecordFormat(encoders, timed=False)
        if not 0 < len(table) * self.packing.dtype.itemsize <= MAX_FRAME_BYTES:
            return None
        converted = cast(table, NUMBER_DTYPES[self.packing.encoders[0].kind.dtype])
        return None if converted is None else converted.tobytes()

    def packer_for(self, data: dict[Any, Any], *, stamps: bool) -> RowPacker | None:
        """Return the group's fast path for dicts, if it has one.

        A fast path is generated when values of the same types have come twice in a row. See
        `make_packer` for `stamps`.
        """
        types, before = [*map(type, data.values())], self._types
        self._types = types
        is_new = not (self._packer and self._packer.types == types)
        if types == before and is_new and len(types) == len(self.names) <= _MAX_PACKED_CHANNELS:
            encoders = [*map(self.encoders.__getitem__, self.names)]
            self._packer = make_packer(self, self.keys, encoders, types, stamps)
        return self._packer
