"""Frames as they wait in the queue, and the one block that is made of a batch of them.

A frame is a tuple of pieces, and a piece has the samples of channels that share their times. These
are plain bytes and tuples, so that numpy is called once for a batch and not once for each frame.
A frame is queued by a single append, so Ctrl-C can never leave half of one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from operator import countOf, itemgetter
from typing import Any, TypeAlias

import numpy as np

from rbnb.client.source.slots import Chunk, Slot
from rbnb.client.source.stamping import Progress, Times
from rbnb.model.block import Block, Track
from rbnb.model.channel import (
    MAX_FRAME_BYTES,
    MAX_RUNS,
    NUMBER_DTYPES,
    SampleType,
    check_frame_size,
)
from rbnb.model.column import Column, Numbers, Strings, bounds_of
from rbnb.model.errors import InvalidFrame
from rbnb.model.layout import Layout
from rbnb.model.times import to_times
from rbnb.model.timing import Run, Segment, Timing

# What Python's objects take, so that `queue_bytes` bounds real memory.
RECORD_OVERHEAD = 64
_PIECE_OVERHEAD = 384
_CHUNK_OVERHEAD = 48
_RUN_OVERHEAD = 128
# A frame of samples alone may use the whole limit. Times and lengths beyond this count too.
_FREE_BYTES = 1 << 20


class RecordFormat:
    """Samples of several channels, packed as one record for each time: the rows of a 2-D array.

    With `timed`, each record starts with its time. Channels of one type lie side by side.
    """

    def __init__(self, slots: Sequence[Slot], *, timed: bool) -> None:
        kinds: dict[SampleType, list[Slot]] = {}
        for slot in slots:
            kinds.setdefault(slot.kind, []).append(slot)
        self.slots = [*chain(*kinds.values())]
        self._names = {kind: tuple(each.name for each in same) for kind, same in kinds.items()}
        fields: list[Any] = [("time", "<i8")] * timed
        for kind, names in self._names.items():
            fields.append((str(kind), NUMBER_DTYPES[kind.dtype], (len(names), *kind.shape)))
        self.dtype = np.dtype(fields)
        self.size = self.dtype.itemsize + RECORD_OVERHEAD  # of a record in the queue
        self._fields = [
            *zip(self._names.items(), (each[0] for each in fields[timed:]), strict=True)
        ]

    def columns(self, records: np.ndarray) -> tuple[Column, ...]:
        return tuple(
            [
                Numbers(names, kind, records[key].swapaxes(0, 1))
                for (kind, names), key in self._fields
            ]
        )


# Its channels, their samples, how many each has, and their times. The samples are a chunk for each
# slot, or else the records of a format.
Piece: TypeAlias = tuple[Sequence[Slot] | RecordFormat, Any, int, Times]
# Bare bytes are one timed record, in the format that their batch has for those.
Frame: TypeAlias = bytes | Sequence[Piece]

_COUNT, _TIMES = itemgetter(2), itemgetter(3)


def measure(pieces: Sequence[Piece]) -> int:
    """A frame's size in the queue. Refuses one that is too large."""
    samples = others = overhead = runs = 0
    for _, data, count, times in pieces:
        if type(data) is bytes:
            samples += len(data)
        else:
            overhead += _CHUNK_OVERHEAD * len(data)
            for chunk in data:
                if type(chunk) is bytes:
                    samples += len(chunk)
                else:
                    samples += sum(map(len, chunk))
                    others += 8 * count
                    overhead += _CHUNK_OVERHEAD * count
        if type(times) is Timing:
            runs += len(times.segments)
            others += times.nbytes
            overhead += _RUN_OVERHEAD * len(times.segments)
        elif type(times) is not Progress:
            others += 8 * count
    if runs > MAX_RUNS:
        raise InvalidFrame(f"a frame can have {MAX_RUNS:,} runs; flush it in parts")
    if samples + others > MAX_FRAME_BYTES:
        check_frame_size(samples + others * (others > _FREE_BYTES))
    return samples + others + overhead + _PIECE_OVERHEAD * len(pieces)


def record_as_piece(record: bytes, packing: RecordFormat) -> Piece:
    return packing, record, 1, int.from_bytes(record[:8], "little", signed=True)


def to_block(frames: Sequence[Any], packing: RecordFormat | None, first: int = 0) -> Block:
    count = len(frames)
    if packing and countOf(map(type, frames), bytes) == count:
        records = np.frombuffer(b"".join(frames), packing.dtype)
        timing = Timing([records["time"]])
        return Block(first, count, [Track(Layout.even(count, 1), timing, packing.columns(records))])
    if packing:
        frames = [[record_as_piece(f, packing)] if type(f) is bytes else f for f in frames]
    pieces = [*chain.from_iterable(frames)]
    frame_of: Sequence[int] = range(count)
    if len(pieces) > count:
        frame_of = [number for number, frame in enumerate(frames) for _ in frame]
    tracks = []
    for places, columns in _sort_by_channel(pieces):
        own = pieces if len(places) == len(pieces) else [pieces[each] for each in places]
        counts = [*map(_COUNT, own)]
        holding = range(count) if len(own) == count else np.array([frame_of[p] for p in places])
        if counts.count(each := counts[0]) == len(counts):
            layout = Layout(holding, range(0, each * len(counts) + 1, each))
        else:
            layout = Layout(holding, bounds_of(counts))
        tracks.append(Track(layout, Timing(_segments([*map(_TIMES, own)], counts)), columns))
    return Block(first, count, tracks)


def _sort_by_channel(pieces: list[Piece]) -> Iterator[tuple[Sequence[int], tuple[Column, ...]]]:
    """For each set of channels that share all their pieces: which those are, and the samples."""
    places = defaultdict[Any, list[int]](list)  # for each slot or format
    chunks = defaultdict[Slot, list[Chunk]](list)
    for place, (slots, data, _, _) in enumerate(pieces):
        if isinstance(slots, RecordFormat):
            places[slots].append(place)
        else:
            for slot, chunk in zip(slots, data, strict=True):
                places[slot].append(place)
                chunks[slot].append(chunk)
    if len(places) > len(chunks):
        packed = {key: places.pop(key) for key in [*places] if isinstance(key, RecordFormat)}
        yield from _unpack(pieces, packed, places, chunks)
    together = defaultdict[tuple[int, ...], list[Slot]](list)
    for slot, own in places.items():
        together[tuple(own)].append(slot)
    for shared, slots in together.items():
        yield shared, _columns(slots, chunks)


def _unpack(
    pieces: list[Piece],
    packed: dict[RecordFormat, list[int]],
    places: dict[Slot, list[int]],
    chunks: dict[Slot, list[Chunk]],
) -> Iterator[tuple[Sequence[int], tuple[Column, ...]]]:
    """Records stay whole, unless their channels are in other pieces too and must join those."""
    everywhere = [*places, *chain.from_iterable(packing.slots for packing in packed)]
    overlap = len(set(everywhere)) < len(everywhere)
    for packing, own in packed.items():
        records = np.frombuffer(b"".join([pieces[each][1] for each in own]), packing.dtype)
        columns = packing.columns(records)
        if not overlap:
            yield own, columns
            continue
        bounds = bounds_of([pieces[each][2] for each in own])
        rows = (row for column in columns for row in column.array)  # type: ignore[union-attr]
        for slot, row in zip(packing.slots, rows, strict=True):
            data, cuts = row.tobytes(), (bounds * slot.width).tolist()
            by_place = dict(
                zip(own, map(data.__getitem__, map(slice, cuts, cuts[1:])), strict=True)
            )
            by_place.update(zip(places[slot], chunks[slot], strict=True))
            places[slot] = sorted(by_place)
            chunks[slot] = [*map(by_place.__getitem__, places[slot])]


def _columns(slots: list[Slot], chunks: dict[Slot, list[Chunk]]) -> tuple[Column, ...]:
    kinds: dict[SampleType, list[Slot]] = {}
    columns: list[Column] = []
    for slot in slots:
        if slot.is_string:
            columns.append(Strings.of(slot.name, slot.kind, [*chain.from_iterable(chunks[slot])]))
        else:
            kinds.setdefault(slot.kind, []).append(slot)
    for kind, same in kinds.items():
        data = b"".join(chain.from_iterable([chunks[each] for each in same]))
        array = np.frombuffer(data, NUMBER_DTYPES[kind.dtype]).reshape(len(same), -1, *kind.shape)
        columns.append(Numbers(tuple([each.name for each in same]), kind, array))
    return tuple(columns)


def _segments(times: list[Any], counts: list[int]) -> Sequence[Segment]:
    """The times of consecutive pieces, in as few segments as they allow."""
    parts: list[Sequence[Segment]] = []
    start = 0
    for kind, same in groupby(map(type, times)):
        stop = start + len([*same])
        own, own_counts, start = times[start:stop], counts[start:stop], stop
        if kind is int:
            stamps = np.array(own, np.int64)
            parts.append([stamps if sum(own_counts) == len(own) else stamps.repeat(own_counts)])
        elif kind is Progress:
            parts.append(_runs(own, own_counts))
        elif kind is Timing:
            parts.append(Timing.join(own).segments)
        else:
            for dtype, alike in groupby(own, lambda array: array.dtype):
                joined = np.concatenate([*alike])
                parts.append([to_times(joined) if dtype.kind == "f" else joined])
    return parts[0] if len(parts) == 1 else Timing.join(map(Timing, parts)).segments


def _runs(progresses: list[Progress], counts: list[int]) -> list[Run]:
    runs: list[list[Any]] = []
    current, reached = None, 0
    for (run, end, _, _), count in zip(progresses, counts, strict=True):
        if end - count == reached and run is current:
            runs[-1][3] += count
        else:
            runs.append([run.likely_anchor, run.rate, end - count, count])
        current, reached = run, end
    return [Run(*fields) for fields in runs]
