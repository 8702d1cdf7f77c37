"""Queued frames, and their packing into a block.

Most frames hold one sample of the same channels as the last. Those are queued as packed rows,
and numpy meets them only once for a whole block. Any other frame is queued as a block of one.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from operator import countOf, itemgetter
from types import CodeType
from typing import Any, TypeAlias

import numpy as np

from rbnb.model.block import Block, Track, merge
from rbnb.model.channel import MAX_FRAME_BYTES, NUMBER_DTYPES, STRING_DTYPES, Channel, SampleType
from rbnb.model.column import Column, Numbers, Strings
from rbnb.model.layout import Indices, Layout
from rbnb.model.samples import EXACT_IN_FLOAT64, to_column
from rbnb.model.times import MIN_TIME
from rbnb.model.timing import Timing

# Its size in the queue, and then its form, its row and its strings; or None, b"" and a block.
# If it is alone in its batch and has no strings, it may hold the rows of many frames.
Queued: TypeAlias = tuple[int, "Form | None", bytes, Any]

# Takes the next frame of one form, with its time. For anything else it gives None.
Packer: TypeAlias = Callable[[Any, int], Queued | None]

_FORM, _ROW = itemgetter(1), itemgetter(2)

# What Python's objects take, so that `queue_bytes` bounds real memory.
ROW_OVERHEAD = 128
STRING_OVERHEAD = 64
BLOCK_OVERHEAD = 1024

_MAX_UNROLLED = 64
_TIME = SampleType("int64")
_STRUCT_CODES = dict(zip(NUMBER_DTYPES, "?bhiqBHIQefd", strict=False))  # complex has none


class Form:
    """Frames with one sample each of these channels, given as values of these Python types.

    A frame's row is its time and then its numbers, packed. Text and blobs go beside the row.
    """

    def __init__(self, keys: list[Any], types: list[type], channels: Mapping[str, Channel]) -> None:
        self.keys = keys
        self.types = types
        self.names = tuple(channels)
        converters = [
            _converter(name, channel, given)
            for (name, channel), given in zip(channels.items(), types, strict=True)
        ]
        # None if every value can be packed as it is.
        self.converters = [each or _same for each in converters] if any(converters) else None
        self._kinds = kinds = [channel.type for channel in channels.values()]
        self.strings = [place for place, kind in enumerate(kinds) if kind.dtype in STRING_DTYPES]
        self.numbers = [place for place, kind in enumerate(kinds) if kind.dtype in NUMBER_DTYPES]
        codes, self.sample_bytes = "<q", 0
        self._columns: dict[SampleType, dict[str, int]] = {}  # each channel's offset in the row
        for place in self.numbers:
            kind = kinds[place]
            codes += _struct_code(kind) or f"{kind.nbytes}s"
            self._columns.setdefault(kind, {})[self.names[place]] = 8 + self.sample_bytes
            self.sample_bytes += kind.nbytes
        self._dtypes = {
            kind: np.dtype((NUMBER_DTYPES[kind.dtype], kind.shape))
            for kind in (_TIME, *self._columns)
        }
        self.pack = struct.Struct(codes).pack
        self.size = ROW_OVERHEAD + self.sample_bytes + STRING_OVERHEAD * len(self.strings)
        self.last = MIN_TIME  # the time of its latest frame, while no other form follows that
        self.packer: Packer = no_packer
        if len(keys) <= _MAX_UNROLLED:
            self.packer = _unrolled(self, kinds, converters)

    def track(self, frames: Indices, queued: Sequence[Queued]) -> Track:
        count, rows = len(frames), b"".join(map(_ROW, queued))

        def field(kind: SampleType, offset: int) -> np.ndarray:
            return np.ndarray(count, self._dtypes[kind], rows, offset, (8 + self.sample_bytes,))

        columns: list[Column] = [
            Numbers(tuple(offsets), kind, np.array([field(kind, at) for at in offsets.values()]))
            for kind, offsets in self._columns.items()
        ]
        for index, place in enumerate(self.strings):
            samples = [each[3][index] for each in queued]
            columns.append(Strings.of(self.names[place], self._kinds[place], samples))
        timing = Timing([field(_TIME, 0).copy()])
        return Track(Layout(frames, range(count + 1)), timing, tuple(columns))


def pack(queued: Sequence[Queued], count: int) -> Block:
    form = queued[0][1]
    if form is not None and countOf(map(_FORM, queued), form) == len(queued):
        return Block(0, count, [form.track(range(count), queued)])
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


def _struct_code(kind: SampleType) -> str | None:
    """None for a sample that is packed as its bytes."""
    return None if kind.shape else _STRUCT_CODES.get(kind.dtype)


def _unrolled(
    form: Form, kinds: list[SampleType], converters: list[Callable[[Any], Any] | None]
) -> Any:
    """A packer with no loop, which would cost more than the packing. No user's text is in it."""
    names: dict[str, Any] = {"form": form, "pack": form.pack, "size": form.size}
    names["room"] = MAX_FRAME_BYTES - form.sample_bytes
    gets, tests, values, strings = [], [f"len(data) == {len(kinds)}"], [], list[str]()
    for at, (key, given, kind, convert) in enumerate(
        zip(form.keys, form.types, kinds, converters, strict=True)
    ):
        names |= {f"key{at}": key, f"type{at}": given, f"convert{at}": convert}
        gets.append(f"v{at} = data[key{at}]")
        tests.append(f"type(v{at}) is type{at}")
        if given is np.ndarray and kind.shape and kind.dtype != "bool":
            names |= {f"shape{at}": kind.shape, f"dtype{at}": NUMBER_DTYPES[kind.dtype]}
            tests.append(f"v{at}.shape == shape{at} and v{at}.dtype == dtype{at}")
            values.append(f"v{at}.tobytes()")
        else:
            value = f"convert{at}(v{at})" if convert else f"v{at}"
            (strings if at in form.strings else values).append(value)
    exec(_compiled("; ".join(gets), " and ".join(tests), ", ".join(values), *strings), names)
    return names.pop("row")


@lru_cache(maxsize=256)
def _compiled(gets: str, tests: str, values: str, *strings: str) -> CodeType:
    packing = [f"queued = size, form, pack(time, {values}), None"]
    if strings:
        packing = [
            f"strings = {', '.join(strings)},",
            f"extra = {' + '.join(f'len(strings[{at}])' for at in range(len(strings)))}",
            "if extra > room: return None",
            f"queued = size + extra, form, pack(time, {values}), strings",
        ]
    lines = (
        "def row(data, time):",
        "    if type(data) is not dict or time < form.last: return None",
        f"    try: {gets}",
        "    except KeyError: return None",
        f"    if {tests}:",
        *(f"        {line}" for line in packing),
        "        form.last = time",
        "        return queued",
    )
    return compile("\n".join(lines), "<row>", "exec")


def no_packer(data: Any, time: int) -> None:
    return None


def _same(value: Any) -> Any:
    return value


def _converter(name: str, channel: Channel, given: type) -> Callable[[Any], Any] | None:
    """A quick way from a value to what is queued. When in doubt, each falls back on `checked`."""
    kind = channel.type

    def checked(value: Any) -> Any:
        column = to_column(name, value, channel, many=False)
        assert column is not None
        if isinstance(column, Numbers) and _struct_code(kind):
            return column.array[0, 0]
        return bytes(column.to_bytes()[0])

    def within(low: float, high: float) -> Callable[[Any], Any]:
        return lambda value: value if low <= value <= high else checked(value)

    if kind.dtype in STRING_DTYPES:
        if (given, kind.dtype) == (str, "text"):
            return lambda value: value.encode() if value.isascii() else checked(value)
        return None if (given, kind.dtype) == (bytes, "blob") else checked
    dtype = NUMBER_DTYPES[kind.dtype]
    if not _struct_code(kind):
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
