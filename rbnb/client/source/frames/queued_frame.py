"""The form in which a frame waits in the queue, and the check of its size.

A frame has one or more pieces, and each piece has the samples of channels that share their times.
Pieces are plain bytes and tuples, which the garbage collector soon stops tracking. They are turned
into a `Block` once for each batch, and not for each frame.

A frame is queued by a single `list.append`, so Ctrl-C can never leave half of one.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, Literal, TypeAlias

import numpy as np

from rbnb.client.source.frames.encoders import Encoder, Encoders
from rbnb.client.source.timing.stamper import Times
from rbnb.model.channel import MAX_RUNS, NUMBER_DTYPES, SampleType, check_frame_size
from rbnb.model.column import Numbers
from rbnb.model.errors import InvalidFrame, with_hint
from rbnb.model.timing import Timing

# What is done with a sample that is earlier than its channel's newest. "keep" is for the gateways
# alone. It merges, but like "refuse" it always stores a sample that is at the newest time.
LateMode: TypeAlias = Literal["refuse", "merge", "replace", "keep"]

# Python's own memory for each kind of object, in bytes. It is counted so that `queue_bytes` bounds
# real memory.
RECORD_OVERHEAD = 64
PIECE_OVERHEAD = 320
CHUNK_OVERHEAD = 48
RUN_OVERHEAD = 160
# A frame that takes less than this in the queue is within every limit.
SURELY_SMALL = MAX_RUNS * RUN_OVERHEAD
# A frame's samples may use the whole size limit. Its times and the lengths of its strings count
# towards the limit only if they take more than this.
_FREE_BYTES = 1 << 20


class RecordFormat:
    """A layout that packs the samples of several channels as one record for each time.

    Records suit the rows of a 2-D array, and repeated dicts. With `timed`, each record starts with
    its time. Channels of the same type lie side by side.
    """

    def __init__(self, encoders: Sequence[Encoder], *, timed: bool) -> None:
        kinds: dict[SampleType, list[Encoder]] = {}
        for encoder in encoders:
            kinds.setdefault(encoder.kind, []).append(encoder)
        self.encoders = [*chain(*kinds.values())]
        self.names = tuple(encoder.name for encoder in self.encoders)
        fields: list[Any] = [("time", "<i8")] * timed
        # For each type: its channels, the type, and the name of its field in `dtype`.
        self._columns = [(tuple(e.name for e in kinds[kind]), kind, str(kind)) for kind in kinds]
        for names, kind, key in self._columns:
            fields.append((key, NUMBER_DTYPES[kind.dtype], (len(names), *kind.shape)))
        self.dtype = np.dtype(fields)
        self.size = self.dtype.itemsize + RECORD_OVERHEAD  # of a record in the queue

    def columns(self, records: np.ndarray) -> tuple[Numbers, ...]:
        """Return views of an array of records, as one column for each type."""
        columns = [
            Numbers(names, kind, records[key].swapaxes(0, 1)) for names, kind, key in self._columns
        ]
        return tuple(columns)


# A piece of a frame: its channels, their samples, the number of samples of each, and their times.
# The first two fields are either a tuple of names and a chunk (see `encoders`) for each name, or a
# `RecordFormat` and records in that format.
FramePiece: TypeAlias = tuple[tuple[str, ...] | RecordFormat, Any, int, Times]
# A queued frame is a list of pieces, a single piece, or just the bytes of one timed record. All
# such records in a batch have the same `RecordFormat`.
Frame: TypeAlias = bytes | FramePiece | list[FramePiece]


def record_as_piece(record: bytes, packing: RecordFormat) -> FramePiece:
    return packing, record, 1, int.from_bytes(record[:8], "little", signed=True)


def check_limits(pieces: Sequence[FramePiece], encoders: Encoders) -> None:
    """Raise `InvalidFrame` if a frame has too many bytes or too many runs."""
    samples = others = runs = 0
    for names, data, count, times in pieces:
        if isinstance(names, RecordFormat):
            samples += len(data)
        for name, chunk in () if isinstance(names, RecordFormat) else zip(names, data, strict=True):
            if encoders[name].is_string:
                samples += sum(map(len, chunk)) if type(chunk) is list else len(chunk)
                others += 8 * count
            else:
                samples += encoders[name].width * count
        if type(times) is Timing:
            runs += len(times.segments)
            others += times.nbytes
        elif type(times) is not tuple:
            others += 8 * count
    if runs > MAX_RUNS:
        raise with_hint(InvalidFrame(f"a frame can have {MAX_RUNS:,} runs"), "; flush it in parts")
    check_frame_size(samples + others * (others > _FREE_BYTES))
