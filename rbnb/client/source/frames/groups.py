"""Channels that are flushed together: their values as they are queued, and their place in time."""

from collections.abc import Collection
from typing import Any

import numpy as np

from rbnb.client.source.frames.encoders import Chunk, Encoder, cast
from rbnb.client.source.frames.queued_frame import CHUNK_OVERHEAD, RecordFormat
from rbnb.client.source.frames.rows import RowPacker, make_packer
from rbnb.client.source.timing.stamper import RunProgress, State
from rbnb.model.channel import MAX_FRAME_BYTES, NUMBER_DTYPES

_MAX_PACKED_CHANNELS = 1000
_REALS = frozenset([float, int, np.float64])


class ChannelGroup:
    """Its time is checked and kept once, however many its channels are.

    Only an `intact` group is used again. That ends when one of its channels is flushed in another
    group. It then stays as it is, and still tells where its other channels stand.
    """

    __slots__ = (
        *("keys", "names", "natives", "encoders", "reusable", "earlier", "packing"),
        *("_packer", "_types", "last", "state", "stamped", "allow_future", "takes_rows"),
    )

    # Set when a frame is accepted: where it then stands, whether the clock gave the frame's times,
    # whether they might be far ahead, and whether the next frame may bypass the builder.
    last: int
    state: State
    stamped: bool
    allow_future: bool
    takes_rows: bool

    def __init__(
        self,
        keys: tuple[Any, ...],
        names: tuple[str, ...],
        natives: list[type | None],
        encoders: dict[str, Encoder],
    ) -> None:
        """`keys` are the names as the user gave them. `natives` are as in their slots."""
        self.keys = keys
        self.names = names
        self.natives = natives
        self.encoders = encoders
        self.reusable = False
        # Until its first frame is accepted: the groups that its channels were last flushed in.
        self.earlier: Collection[ChannelGroup] = ()
        self.packing: RecordFormat | None = None  # for 2-D arrays
        self._packer: RowPacker | None = None
        self._types: list[type] | None = None  # of the values in its last frame

    def end_run(self) -> None:
        """No further flush will tell about its run, so any verdict is due. That may move `last`."""
        if type(state := self.state) is RunProgress and state.lag is not None:
            if state.run.jump:
                state.run.jump.conclude()
            self.note_verdict()

    def note_verdict(self) -> None:
        if type(state := self.state) is RunProgress and state.lag is not None:
            self.last = state.run.time_of(state.end - 1)

    def convert_one(self, values: tuple[Any, ...]) -> tuple[tuple[Chunk, ...], int]:
        """One sample for each channel. Also returns their size in the queue."""
        natives, size = self.natives, CHUNK_OVERHEAD * len(values)
        if (types := [*map(type, values)]) == natives:
            return values, size
        if _REALS.issuperset(types) and natives.count(float) == len(natives):
            try:
                if (floats := tuple(map(float, values))) == values:  # so no integer was rounded
                    return floats, size
            except OverflowError:  # its slot will say so
                pass
        chunks, encoders, names = [*values], self.encoders, self.names
        for place, value in enumerate(values):
            if type(value) is not natives[place]:
                chunks[place] = chunk = encoders[names[place]].one[type(value)](value)
                size += len(chunk) if type(chunk) is bytes else 0
        return tuple(chunks), size

    def convert_many(self, values: Any) -> tuple[tuple[Chunk, ...], int, int]:
        """Also returns their size, and how many samples each channel has, or -1 if that differs."""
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
        return [
            len(c) // self.encoders[name].width for name, c in zip(self.names, chunks, strict=True)
        ]

    def as_records(self, table: np.ndarray) -> bytes | None:
        """A 2-D array in the format `packing`. None if each column must be converted by itself."""
        if self.packing is None:
            encoders = [*map(self.encoders.__getitem__, self.names)]
            if any(each.kind != encoders[0].kind or each.native is None for each in encoders):
                return None
            self.packing = RecordFormat(encoders, timed=False)
        if not 0 < len(table) * self.packing.dtype.itemsize <= MAX_FRAME_BYTES:
            return None
        converted = cast(table, NUMBER_DTYPES[self.packing.encoders[0].kind.dtype])
        return None if converted is None else converted.tobytes()

    def packer_for(self, data: dict[Any, Any]) -> RowPacker | None:
        """There is one once values of the same types have come twice in a row."""
        types, before = [*map(type, data.values())], self._types
        self._types = types
        is_new = not (self._packer and self._packer.types == types)
        if types == before and is_new and len(types) == len(self.names) <= _MAX_PACKED_CHANNELS:
            encoders = [*map(self.encoders.__getitem__, self.names)]
            self._packer = make_packer(self, self.keys, encoders, types)
        return self._packer
