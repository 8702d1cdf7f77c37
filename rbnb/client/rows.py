"""Queued frames, and their packing into a block.

Most frames hold one sample of the same channels as the last. Those are queued as plain tuples,
and numpy meets them only once for a whole block. Any other frame is queued as a block of one.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from rbnb.model.block import Block, Track, merge
from rbnb.model.channel import NUMBER_DTYPES, STRING_DTYPES, Channel, SampleType
from rbnb.model.column import Column, Numbers, Strings
from rbnb.model.layout import Indices, Layout
from rbnb.model.samples import EXACT_IN_FLOAT64, to_column
from rbnb.model.timing import Timing

# Its size in the queue, and then its form, time and values; or None, 0 and a block.
Queued: TypeAlias = tuple[int, "Form | None", int, Any]

# What Python's objects take, so that `queue_bytes` bounds real memory.
ROW_OVERHEAD = 160
VALUE_OVERHEAD = 40
BLOCK_OVERHEAD = 1024


class Form:
    """Frames with one sample each of these channels, given as values of these Python types."""

    def __init__(
        self, keys: tuple[Any, ...], types: tuple[type, ...], channels: Mapping[str, Channel]
    ) -> None:
        self.keys = keys
        self.types = types
        self.names = tuple(channels)
        kinds = [channel.type for channel in channels.values()]
        converters = [
            _converter(name, channel, given)
            for (name, channel), given in zip(channels.items(), types, strict=True)
        ]
        # None if every value can be queued as it is: immutable, and of its channel's type.
        self.converters = [each or _same for each in converters] if any(converters) else None
        self.strings = [place for place, kind in enumerate(kinds) if kind.dtype in STRING_DTYPES]
        self.fixed_bytes = sum(kind.nbytes for kind in kinds if kind.dtype not in STRING_DTYPES)
        self.overhead = ROW_OVERHEAD + VALUE_OVERHEAD * len(kinds)
        self._columns: dict[tuple[SampleType, int], list[int]] = {}
        for place, kind in enumerate(kinds):
            own = place if kind.dtype in STRING_DTYPES else -1
            self._columns.setdefault((kind, own), []).append(place)

    def track(self, frames: Indices, queued: Sequence[Queued]) -> Track:
        count = len(queued)
        _, _, times, rows = zip(*queued, strict=True)
        by_channel = list(zip(*rows, strict=True))
        columns: list[Column] = []
        for (kind, _), places in self._columns.items():
            names = tuple([self.names[place] for place in places])
            if kind.dtype in STRING_DTYPES:
                columns.append(Strings.of(names[0], kind, by_channel[places[0]]))
                continue
            values = chain.from_iterable([by_channel[place] for place in places])
            dtype = NUMBER_DTYPES[kind.dtype]
            if kind.shape:
                array = np.frombuffer(b"".join(values), dtype)
            else:
                array = np.fromiter(values, dtype, count * len(names))
            columns.append(Numbers(names, kind, array.reshape(len(names), count, *kind.shape)))
        timing = Timing([np.array(times, np.int64)])
        return Track(Layout(frames, range(count + 1)), timing, tuple(columns))


def pack(queued: Sequence[Queued]) -> Block:
    form = queued[0][1]
    if form is not None and len({each[1] for each in queued}) == 1:
        return Block(0, len(queued), [form.track(range(len(queued)), queued)])
    # Rows of several forms share a block, as long as no channel is in two of the forms.
    blocks: list[Block] = []
    places: dict[Form, list[int]] = {}
    taken: set[str] = set()

    def close(end: int) -> None:
        if places:
            start = blocks[-1].end if blocks else 0
            tracks = [
                form.track(np.array(found, np.int64) - start, [queued[each] for each in found])
                for form, found in places.items()
            ]
            blocks.append(Block(start, end - start, tracks))
            places.clear()
            taken.clear()

    for place, (_, form, _, content) in enumerate(queued):
        if form is None:
            close(place)
            blocks.append(content.renumbered(place))
        elif form in places:
            places[form].append(place)
        else:
            if not taken.isdisjoint(form.names):
                close(place)
            places[form] = [place]
            taken.update(form.names)
    close(len(queued))
    return merge(blocks)


def _same(value: Any) -> Any:
    return value


def _converter(name: str, channel: Channel, given: type) -> Callable[[Any], Any] | None:
    """A quick way from a value to what is queued. When in doubt, each falls back on `checked`."""
    kind = channel.type

    def checked(value: Any) -> Any:
        column = to_column(name, value, channel, many=False)
        assert column is not None
        if isinstance(column, Numbers) and not kind.shape:
            return column.array[0, 0]
        return column.to_bytes()[0]

    def within(low: float, high: float) -> Callable[[Any], Any]:
        return lambda value: value if low <= value <= high else checked(value)

    if kind.dtype in STRING_DTYPES:
        if (given, kind.dtype) == (str, "text"):
            return lambda value: value.encode() if value.isascii() else checked(value)
        return None if (given, kind.dtype) == (bytes, "blob") else checked
    dtype = NUMBER_DTYPES[kind.dtype]
    if kind.shape:
        if given is not np.ndarray or dtype.kind == "b":
            return checked
        return lambda value: (
            value.tobytes()
            if value.shape == kind.shape and value.dtype == dtype
            else checked(value)
        )
    if given is dtype.type or (given, kind.dtype) in ((float, "float64"), (bool, "bool")):
        return None
    if given is int and dtype.kind in "iu":
        return within(np.iinfo(dtype).min, np.iinfo(dtype).max)
    if given is int and kind.dtype == "float64":
        return within(-EXACT_IN_FLOAT64, EXACT_IN_FLOAT64)
    if given is float and dtype.kind == "f":
        return within(float(np.finfo(dtype).min), float(np.finfo(dtype).max))
    return checked
