"""Columns: the sample values in a block, kept in flat arrays.

`Numbers` holds channels of a number type, and `Strings` one channel of text or blobs. They have the
same methods, so most code need not know which it has. A `row` is a channel's index in its column.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rbnb.model.channel import NUMBER_DTYPES, STRING_DTYPES, SampleType
from rbnb.model.errors import InvalidFrame
from rbnb.model.times import Int64s

Buffer: TypeAlias = bytes | memoryview


@dataclass(slots=True, eq=False, repr=False)
class Numbers:
    """The values of one or more channels that have the same number type and the same times.

    The axes of `array` are the channel, the sample, and then the shape of one sample.
    """

    names: tuple[str, ...]
    type: SampleType
    array: NDArray[Any]

    def __len__(self) -> int:
        return int(self.array.shape[1])

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    def bytes_before(self, indices: Int64s) -> Int64s:
        """For each sample index, return the bytes of all earlier samples, in all channels."""
        return indices * (self.type.nbytes * len(self.names))

    def slice(self, start: int, stop: int) -> "Numbers":
        return Numbers(self.names, self.type, self.array[:, start:stop])

    def take(self, indices: Int64s) -> "Numbers":
        """Return a copy of the samples with these indices."""
        places = indices.astype(np.intp, copy=False)  # on 32 bits, `take` refuses int64
        return Numbers(self.names, self.type, self.array.take(places, axis=1))

    def pick(self, row: int, name: str) -> "Numbers":
        """Return one channel as a column of its own, under this name."""
        return Numbers((name,), self.type, self.array[row : row + 1])

    def values(self, row: int, start: int, stop: int) -> NDArray[Any]:
        """Return a copy of one channel's samples, which the user may keep and change."""
        return self.array[row, start:stop].copy()

    def to_bytes(self) -> tuple[Buffer, bytes]:
        """Return the data, and b"" in place of the samples' lengths, which only strings have."""
        return bytes_of(self.array), b""


class Strings:
    """The values of one text or blob channel. Sample `i` is `data[bounds[i] : bounds[i + 1]]`."""

    __slots__ = ("bounds", "data", "names", "type")

    def __init__(self, name: str, kind: SampleType, data: Buffer, bounds: Int64s) -> None:
        self.names = (name,)
        self.type = kind
        self.data = data
        self.bounds = bounds

    @classmethod
    def of(cls, name: str, kind: SampleType, samples: Sequence[Buffer]) -> "Strings":
        return cls(name, kind, b"".join(samples), bounds_of([len(each) for each in samples]))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def nbytes(self) -> int:
        return len(self.data)

    def bytes_before(self, indices: Int64s) -> Int64s:
        return self.bounds[indices]

    def slice(self, start: int, stop: int) -> "Strings":
        bounds = self.bounds[start : stop + 1]
        data = memoryview(self.data)[bounds[0] : bounds[-1]]
        return Strings(self.names[0], self.type, data, bounds - bounds[0])

    def take(self, indices: Int64s) -> "Strings":
        data = memoryview(self.data)
        spans = zip(self.bounds[indices].tolist(), self.bounds[indices + 1].tolist(), strict=True)
        return Strings.of(self.names[0], self.type, [data[start:stop] for start, stop in spans])

    def pick(self, row: int, name: str) -> "Strings":
        return Strings(name, self.type, self.data, self.bounds)

    def values(self, row: int, start: int, stop: int) -> NDArray[Any]:
        """Return the samples as an array of `str` or `bytes` objects."""
        spans = pairwise(self.bounds[start : stop + 1].tolist())
        samples = [bytes(self.data[begin:end]) for begin, end in spans]
        values = np.empty(len(samples), dtype=object)
        values[:] = [each.decode() for each in samples] if self.type.dtype == "text" else samples
        return values

    def to_bytes(self) -> tuple[Buffer, bytes]:
        """Return the data, and the length of each sample as uint32."""
        return self.data, np.diff(self.bounds).astype("<u4").tobytes()


Column: TypeAlias = Numbers | Strings


def bytes_of(array: NDArray[Any]) -> Buffer:
    """Return an array's bytes in row-major order. A small array is quicker to copy than to view."""
    if array.nbytes < 4096 or not array.flags.c_contiguous:
        return array.tobytes()
    return array.reshape(-1).view(np.uint8).data


def bounds_of(lengths: Sequence[int] | NDArray[Any]) -> Int64s:
    """Return the running totals of `lengths`, starting with 0."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=bounds[1:])
    return bounds


def fills_its_memory(column: Column) -> bool:
    """Whether the column is at least three quarters of the buffer that it keeps alive.

    If it is not, holding on to it wastes memory, and a copy is better.
    """
    owner: Any = column.array if isinstance(column, Numbers) else column.data
    while (base := getattr(owner, "base", getattr(owner, "obj", None))) is not None:
        owner = base
    return bool(4 * column.nbytes >= 3 * getattr(owner, "nbytes", len(owner)))


def join_columns(columns: Sequence[Column]) -> Column:
    """Concatenate the samples of columns that have the same channels and type."""
    head = columns[0]
    if isinstance(head, Numbers):
        arrays = [column.array for column in columns if isinstance(column, Numbers)]
        return Numbers(head.names, head.type, np.concatenate(arrays, axis=1))
    parts = [column for column in columns if isinstance(column, Strings)]
    bounds = bounds_of(np.concatenate([part.bounds[1:] - part.bounds[:-1] for part in parts]))
    return Strings(head.names[0], head.type, b"".join(part.data for part in parts), bounds)


def stack_columns(columns: Sequence[Column]) -> tuple[Column, ...]:
    """Combine the number columns of each type into one. All must share the same sample times."""
    groups: dict[object, list[Any]] = {}
    for column in columns:
        key = column.type if isinstance(column, Numbers) else column.names[0]
        groups.setdefault(key, []).append(column)
    return tuple(
        group[0]
        if len(group) == 1
        else Numbers(
            tuple(name for column in group for name in column.names),
            group[0].type,
            np.concatenate([column.array for column in group]),
        )
        for group in groups.values()
    )


def column_from_bytes(
    names: tuple[str, ...], kind: SampleType, count: int, data: Buffer, lengths: Buffer
) -> Column:
    """Build a column from the result of `to_bytes`, without copying the data.

    Raises `InvalidFrame` unless the bytes are exactly `count` valid samples for each channel.
    """
    where = f"channel {names[0]!r}"
    if kind.dtype not in STRING_DTYPES:
        expected = len(names) * count * kind.nbytes
        if len(data) != expected or len(lengths):
            raise InvalidFrame(
                f"{where}: {count} samples of {kind} need {expected} bytes, got {len(data)}"
            )
        if kind.dtype == "bool" and np.frombuffer(data, np.uint8).max(initial=0) > 1:
            raise InvalidFrame(f"{where}: a bool must be the byte 0 or 1")
        array = np.frombuffer(data, NUMBER_DTYPES[kind.dtype])
        return Numbers(names, kind, array.reshape(len(names), count, *kind.shape))
    if len(names) != 1 or len(lengths) != 4 * count:
        raise InvalidFrame(f"{where}: a {kind} column needs one channel and {count} lengths")
    bounds = bounds_of(np.frombuffer(lengths, "<u4"))
    if bounds[-1] != len(data):
        raise InvalidFrame(f"{where}: the lengths add up to {bounds[-1]}, not {len(data)} bytes")
    if kind.dtype == "text" and not _is_utf8(data, bounds):
        raise InvalidFrame(f"{where}: text must be UTF-8")
    return Strings(names[0], kind, data, bounds)


def _is_utf8(data: Buffer, bounds: Int64s) -> bool:
    """Whether every sample is UTF-8: the whole must be, and no sample may start mid-character."""
    try:
        str(data, "utf-8")
    except UnicodeDecodeError:
        return False
    first_bytes = np.frombuffer(data, np.uint8)[bounds[bounds < len(data)]]
    return not ((first_bytes & 0xC0) == 0x80).any()  # 10xxxxxx continues a character
