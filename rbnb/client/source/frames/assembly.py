"""Turns a batch of queued frames into one `Block`.

A queued frame has one or more pieces, see `queued_frame`. Pieces that have the same channels become
one track. If a channel appears in pieces with different sets of channels, all samples are first
sorted by channel.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from operator import attrgetter, countOf, itemgetter
from typing import Any, TypeAlias

import numpy as np

from rbnb.client.source.frames.encoders import Chunk, Encoder, Encoders
from rbnb.client.source.frames.queued_frame import FramePiece, RecordFormat, record_as_piece
from rbnb.client.source.timing.pauses import exact_rate
from rbnb.model.block import Block, Track
from rbnb.model.channel import NUMBER_DTYPES, SampleType
from rbnb.model.column import Column, Numbers, Strings, bounds_of
from rbnb.model.frame_layout import FrameLayout, Indices
from rbnb.model.times import to_times
from rbnb.model.timing import Run, Segment, Timing

# What one track is made from: the indices of the pieces that hold its channels, and its columns.
_TrackData: TypeAlias = tuple[Any, tuple[Column, ...]]

# Getters for the four fields of a `FramePiece`.
_NAMES, _DATA, _COUNT, _TIMES = map(itemgetter, range(4))


def to_block(frames: list[Any], packing: RecordFormat | None, encoders: Encoders) -> Block:
    """Return the frames as a block, numbered from 0.

    A frame that is just `bytes` is one record, and `packing` is the format of those records.
    """
    count = len(frames)
    if packing and countOf(map(type, frames), bytes) == count:
        records = np.frombuffer(b"".join(frames), packing.dtype)
        layout, timing = FrameLayout.even(count, 1), Timing([records["time"]])
        return Block(0, count, [Track(layout, timing, packing.columns(records))])
    # `frame_of` gives each piece's frame. It stays None if every frame is a single piece.
    pieces, frame_of = frames, None
    if packing:
        pieces = [record_as_piece(f, packing) if type(f) is bytes else f for f in frames]
    if list in map(type, pieces):
        nested = [each if type(each) is list else [each] for each in pieces]
        pieces = [*chain.from_iterable(nested)]
        frame_of = np.arange(count).repeat([*map(len, nested)])
    times, counts = [*map(_TIMES, pieces)], [*map(_COUNT, pieces)]
    found = [*_by_channels(pieces, encoders)]
    # If each piece is one sample with one time, numpy can pick out each track's times quickly.
    are_stamps = len(found) > 1 and countOf(map(type, times), int) == sum(counts)
    stamps, tracks = np.array(times, np.int64) if are_stamps else None, []
    for places, columns in found:
        holding: Indices = range(count)
        if len(places) < count:
            holding = np.asarray(places) if frame_of is None else frame_of[places]
        if stamps is not None:
            layout, timing = FrameLayout(holding, range(len(places) + 1)), Timing([stamps[places]])
        elif len(places) == len(pieces):
            layout, timing = _layout(holding, counts), Timing(_segments(times, counts))
        else:
            own = [counts[each] for each in places]
            layout = _layout(holding, own)
            timing = Timing(_segments([times[each] for each in places], own))
        tracks.append(Track(layout, timing, columns))
    return Block(0, count, tracks)


def _layout(frames: Indices, counts: list[int]) -> FrameLayout:
    """Return the layout of a track that has `counts[i]` samples in the frame `frames[i]`."""
    if counts.count(each := counts[0]) == len(counts):
        return FrameLayout(frames, range(0, each * len(counts) + 1, each))
    return FrameLayout(frames, bounds_of(counts))


def _by_channels(pieces: list[FramePiece], encoders: Encoders) -> Iterator[_TrackData]:
    """Yield the piece indices and the columns of a track for each set of channels."""
    kinds: dict[Any, Any] = {}
    keys = [*map(_NAMES, pieces)]
    if keys.count(keys[0]) == len(keys):
        kinds[keys[0]] = range(len(keys))
    else:
        seen: set[str] = set()
        for place, key in enumerate(keys):
            if key not in kinds:
                names = key.names if isinstance(key, RecordFormat) else key
                if not seen.isdisjoint(names):
                    yield from _sorted_by_channel(pieces, encoders)
                    return
                seen.update(names)
                kinds[key] = []
            kinds[key].append(place)
    for key, places in kinds.items():
        data = [*map(_DATA, pieces if len(kinds) == 1 else map(pieces.__getitem__, places))]
        if isinstance(key, RecordFormat):
            yield places, key.columns(np.frombuffer(b"".join(data), key.dtype))
        else:
            flat, width = [*chain.from_iterable(data)], len(key)
            chunks: list[Sequence[Chunk]] = [flat[place::width] for place in range(width)]
            yield places, _columns([*map(encoders.__getitem__, key)], chunks)


def _sorted_by_channel(pieces: list[FramePiece], encoders: Encoders) -> Iterator[_TrackData]:
    """Yield the piece indices and the columns of each track, when sets of channels overlap.

    Channels that are in exactly the same pieces share a track.
    """
    keys, data = [*map(_NAMES, pieces)], [*map(_DATA, pieces)]
    if RecordFormat in map(type, keys):
        _unpack_records(keys, data)
    numbers = defaultdict[str, int](itertools.count().__next__)  # from 0, as the names turn up
    lengths = [*map(len, keys)]
    names = map(numbers.__getitem__, chain.from_iterable(keys))
    channels = np.fromiter(names, np.intp, sum(lengths)).astype(np.uint16)  # which sorts quickly
    order = channels.argsort(kind="stable")
    kinds = {encoders[name].kind for name in numbers}
    chunks = _as_array([*chain.from_iterable(data)], kinds)[order]
    places = np.arange(len(keys)).repeat(lengths)[order]
    bounds = bounds_of(np.bincount(channels)).tolist()
    together: dict[bytes, tuple[Any, list[Encoder], list[Any]]] = {}
    for name, start, stop in zip(numbers, bounds, bounds[1:], strict=False):
        own = places[start:stop]
        _, its_encoders, its_chunks = together.setdefault(own.tobytes(), (own, [], []))
        its_encoders.append(encoders[name])
        its_chunks.append(chunks[start:stop])
    for own, its_encoders, its_chunks in together.values():
        if chunks.dtype.hasobject:
            yield own, _columns(its_encoders, [each.tolist() for each in its_chunks])
        else:
            stacked = tuple([encoder.name for encoder in its_encoders]), its_encoders[0].kind
            yield own, (Numbers(*stacked, np.array(its_chunks)),)


def _as_array(chunks: list[Chunk], kinds: set[SampleType]) -> np.ndarray:
    """Return the chunks as an array of numbers if they are all of one type, or else of objects.

    Numbers are quicker to reorder.
    """
    dtype = NUMBER_DTYPES.get(kinds.pop().dtype) if len(kinds) == 1 else None
    are_numbers = dtype is not None and bytes not in set(map(type, chunks))
    return np.fromiter(chunks, dtype if are_numbers else object, len(chunks))


def _unpack_records(keys: list[Any], data: list[Any]) -> None:
    """Convert, in place, the pieces that are records to a name and a chunk for each channel."""
    packed: dict[RecordFormat, list[int]] = {}
    for place, key in enumerate(keys):
        if isinstance(key, RecordFormat):
            packed.setdefault(key, []).append(place)
    for packing, places in packed.items():
        parts = [data[place] for place in places]
        columns = packing.columns(np.frombuffer(b"".join(parts), packing.dtype))
        bounds = bounds_of([*map(len, parts)]) // packing.dtype.itemsize
        by_channel = []
        rows = chain(*(each.array for each in columns))
        for encoder, row in zip(packing.encoders, rows, strict=True):
            cuts = (bounds * encoder.width).tolist()
            by_channel.append(map(row.tobytes().__getitem__, map(slice, cuts, cuts[1:])))
        for place, chunks in zip(places, zip(*by_channel, strict=True), strict=True):
            keys[place], data[place] = packing.names, chunks


def _columns(encoders: list[Encoder], chunks: list[Sequence[Chunk]]) -> tuple[Column, ...]:
    """Join each channel's chunks, and stack channels of the same number type into one column.

    `chunks` has a sequence for each encoder. A new ring lists its channels in the resulting order.
    """
    stacks: dict[SampleType | Encoder, tuple[list[str], list[Chunk]]] = {}
    for encoder, own in zip(encoders, chunks, strict=True):
        names, flat = stacks.setdefault(encoder if encoder.is_string else encoder.kind, ([], []))
        names.append(encoder.name)
        flat += own
    columns: list[Column] = []
    for key, (names, flat) in stacks.items():
        if isinstance(key, Encoder):
            if list in map(type, flat):
                flat = [*chain.from_iterable(c if type(c) is list else [c] for c in flat)]
            columns.append(Strings.of(key.name, key.kind, flat))
        else:
            array = _numbers(flat, NUMBER_DTYPES[key.dtype]).reshape(len(names), -1, *key.shape)
            columns.append(Numbers(tuple(names), key, array))
    return tuple(columns)


def _numbers(chunks: list[Chunk], dtype: np.dtype[Any]) -> np.ndarray:
    """Join chunks into one flat array. Each chunk is a single number, or the bytes of several."""
    packed = countOf(map(type, chunks), bytes)
    if not packed:
        return np.fromiter(chunks, dtype, len(chunks))
    if packed < len(chunks):
        loose = np.fromiter((c for c in chunks if type(c) is not bytes), dtype).tobytes()
        cuts = range(0, len(loose) + 1, dtype.itemsize)
        singles = map(loose.__getitem__, map(slice, cuts, cuts[1:]))
        chunks = [chunk if type(chunk) is bytes else next(singles) for chunk in chunks]
    return np.frombuffer(b"".join(chunks), dtype)


def _segments(times: list[Any], counts: list[int]) -> Sequence[Segment]:
    """Return the times of consecutive pieces, in as few segments as possible."""
    parts: list[Sequence[Segment]] = []
    start = 0
    for kind, same in groupby(map(type, times)):
        stop = start + len([*same])
        own, own_counts, start = times[start:stop], counts[start:stop], stop
        if kind is int:
            stamps = np.array(own, np.int64)
            parts.append([stamps if sum(own_counts) == len(own) else stamps.repeat(own_counts)])
        elif kind is tuple:
            parts.append(_runs(own, own_counts))
        elif kind is Timing:
            parts.append(Timing.join(own).segments)
        else:
            for dtype, arrays in groupby(own, attrgetter("dtype")):
                joined = np.concatenate([*arrays])
                parts.append([to_times(joined) if dtype.kind == "f" else joined])
    return parts[0] if len(parts) == 1 else Timing.join(map(Timing, parts)).segments


def _runs(stretches: list[tuple[Any, Any, int]], counts: list[int]) -> list[Run]:
    """Convert the times of pieces with a rate to `Run`s, and join those that continue each other.

    Each of the `stretches` is the tuple form of `Times`: an anchor, a rate and an end index.
    """
    runs = []
    anchor, rate, reached = stretches[0]
    first, exact = reached - counts[0], exact_rate(rate)[0]
    following = zip([*stretches[1:], (None, rate, 0)], [*counts[1:], 0], strict=True)
    for (its_anchor, its_rate, end), count in following:
        if its_anchor != anchor or end - count != reached or its_rate != rate:
            time = anchor if type(anchor) is int else anchor.likely_anchor
            runs.append(Run(time, exact, first, reached - first))
            if its_rate is not rate:
                rate, exact = its_rate, exact_rate(its_rate)[0]
            anchor, first = its_anchor, end - count
        reached = end
    return runs
