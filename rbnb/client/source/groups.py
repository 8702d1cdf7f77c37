"""Channels that were last flushed together, and so stand at the same place in time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rbnb.client.source.frames import RecordFormat
from rbnb.client.source.rows import RowPacker, make_packer
from rbnb.client.source.slots import Slot, cast
from rbnb.client.source.stamping import Progress, State
from rbnb.model.channel import MAX_FRAME_BYTES, NUMBER_DTYPES
from rbnb.model.times import MIN_TIME

_MAX_PACKED_CHANNELS = 1000


class Group:
    """Their time is checked and kept once, however many they are.

    A group is `intact` until one of its channels is flushed in another group. It then stays as it
    is, and still tells where its other channels stand.
    """

    # These are in the class so that a group, which a frame may need anew, is quick to make.
    intact = False
    last = MIN_TIME
    state: State = None
    # Of its last frame: whether the clock gave its times, and whether they might be far ahead.
    stamped = allow_future = False
    takes_rows = False  # its next frame may bypass the builder, unless it is too early
    packing: RecordFormat | None = None  # for 2-D arrays
    _packer: RowPacker | None = None
    _types: list[type] | None = None  # of the values in its last frame

    def __init__(self, keys: tuple[Any, ...] = (), slots: Sequence[Slot] = ()) -> None:
        self.keys = keys  # the channels' names, as the user gave them
        self.slots = slots

    def end_run(self) -> None:
        """No further flush will tell about its run, so any verdict is due. That may move `last`."""
        if type(state := self.state) is Progress and state.run.doubt:
            state.run.doubt.decide(paused=True)
        self.note_verdict()

    def note_verdict(self) -> None:
        if type(state := self.state) is Progress and state.lag is not None:
            self.last = state.run.time_of(state.end - 1)

    def as_records(self, table: np.ndarray) -> bytes | None:
        """A 2-D array in the format `packing`. None if each column must be converted by itself."""
        kind = self.slots[0].kind
        if self.packing is None:
            if kind.shape or any(
                s.kind != kind or s.is_string or not s.is_typed for s in self.slots
            ):
                return None
            self.packing = RecordFormat(self.slots, timed=False)
        if not 0 < table.size * self.slots[0].width <= MAX_FRAME_BYTES:
            return None
        converted = cast(table, NUMBER_DTYPES[kind.dtype])
        return None if converted is None else converted.tobytes()

    def packer_for(self, values: list[Any]) -> RowPacker | None:
        """There is one once values of the same types have come twice in a row."""
        types, before = [*map(type, values)], self._types
        self._types = types
        if types == before and not (self._packer and self._packer.types == types):
            if len(types) > _MAX_PACKED_CHANNELS or any(slot.is_string for slot in self.slots):
                return None
            self._packer = make_packer(self, self.keys, self.slots, types)
        return self._packer
