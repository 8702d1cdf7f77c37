"""Checks one channel's values, and converts them to the bytes that are queued.

`rbnb.model.samples.to_column` has the rules and the error messages. The converters here give the
same bytes more quickly for the usual Python types, and fall back on `to_column` in all other cases.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from rbnb.model.channel import MAX_FRAME_BYTES, NUMBER_DTYPES, STRING_DTYPES, Channel, SampleType
from rbnb.model.column import Numbers
from rbnb.model.samples import EXACT_IN_FLOAT64, to_column
from rbnb.model.series import Series

# One channel's samples in a queued frame. A single number stays a Python object, since that is
# immutable. Several numbers, or an array, become their bytes. One text or blob becomes its bytes,
# and several become a list of those.
Chunk: TypeAlias = Any
Converter: TypeAlias = Callable[[Any], Chunk]

STRUCT_CODES = dict(zip(NUMBER_DTYPES, "?bhiqBHIQefd", strict=False))  # complex has none
_NATIVES = {"float64": float, "bool": bool, "complex128": complex}


class BringsTimes(Exception):
    """Raised for a value that has times of its own, such as a `Series`.

    It cannot share the times of the other channels, so the builder starts again with `to_parts`.
    """


def check_brings_no_times(given: type) -> None:
    if given is Series or hasattr(given, "iloc"):
        raise BringsTimes


class Encoder:
    """Converts the values of one channel, whose type is fixed, to chunks.

    `one[type(value)](value)` converts one sample, and `many[type(value)](value)` several.
    """

    __slots__ = ("is_string", "kind", "many", "name", "native", "one", "width")

    def __init__(self, name: str, kind: SampleType) -> None:
        self.name = name
        self.kind = kind
        self.is_string = kind.dtype in STRING_DTYPES
        # In a chunk of several samples, how much each sample adds to `len(chunk)`.
        self.width = 1 if self.is_string else kind.nbytes
        # The type of value that can be queued with no conversion. None unless a sample is one
        # number.
        self.native: type | None = None
        if not (self.is_string or kind.shape):
            self.native = _NATIVES.get(kind.dtype) or NUMBER_DTYPES[kind.dtype].type
        self.one = _Converters(partial(_for_one, name, kind))
        self.many = _Converters(partial(_for_many, name, kind))


Encoders: TypeAlias = Mapping[str, Encoder]  # by channel name


class _Converters(dict[type, Converter]):
    """The converter for each Python type, which is made when that type is first seen."""

    def __init__(self, make: Callable[[type], Converter]) -> None:
        self._make = make

    def __missing__(self, given: type) -> Converter:
        check_brings_no_times(given)
        converter = self[given] = self._make(given)
        return converter


def struct_code(kind: SampleType, given: type) -> str | None:
    """Return the `struct` code that packs any value of the type `given` exactly, if any does."""
    if kind.shape or kind.dtype not in STRUCT_CODES:
        return None
    natural = (given, kind.dtype) in ((float, "float64"), (bool, "bool"))
    return STRUCT_CODES[kind.dtype] if natural or given is NUMBER_DTYPES[kind.dtype].type else None


def _convert_slowly(name: str, kind: SampleType, many: bool, value: Any) -> Chunk:
    """Convert a value by the general rules. This is slow, and raises if the value does not fit."""
    column = to_column(name, value, Channel(*kind), many=many)
    if column is None:
        return b""
    if isinstance(column, Numbers):
        return column.array.tobytes() if many or kind.shape else column.array[0, 0]
    strings = [column.data[start:stop] for start, stop in pairwise(column.bounds.tolist())]
    return strings if many else strings[0]


def _for_one(name: str, kind: SampleType, given: type) -> Converter:
    """Return the quickest converter for one sample of the Python type `given`."""
    slowly = partial(_convert_slowly, name, kind, False)
    if (given, kind.dtype) == (str, "text"):
        return partial(_encoded, slowly)
    if (given, kind.dtype) == (bytes, "blob") or struct_code(kind, given):
        return _same
    if kind.dtype in STRING_DTYPES:
        return slowly
    if given is np.ndarray and kind.shape:
        return _for_arrays(kind, slowly, 0)
    if given in (list, tuple) and len(kind.shape) == 1:
        return _for_lists(kind, slowly, kind.shape[0])
    if not kind.shape and (limits := _packable(kind.dtype).get(given)):
        low, high = limits
        return lambda value: value if low <= value <= high else slowly(value)
    return slowly


def _for_many(name: str, kind: SampleType, given: type) -> Converter:
    """Return the quickest converter for several samples in a container of the type `given`."""
    slowly = partial(_convert_slowly, name, kind, True)
    if kind.dtype in STRING_DTYPES:
        return slowly
    if given is np.ndarray:
        return _for_arrays(kind, slowly, 1)
    return _for_lists(kind, slowly, None) if given in (list, tuple) and not kind.shape else slowly


def _for_arrays(kind: SampleType, slowly: Converter, axes: int) -> Converter:
    """Return a converter for numpy arrays. `axes` is 1 if the first axis is time, and else 0."""
    dtype, shape = NUMBER_DTYPES[kind.dtype], kind.shape
    # numpy shares one instance of each dtype, so `is` finds the arrays that need no cast.
    as_stored = None if kind.dtype == "bool" else np.dtype(dtype.str)
    dimensions, longest = axes + len(shape), MAX_FRAME_BYTES // dtype.itemsize

    def convert(array: np.ndarray) -> Chunk:
        is_misshapen = array.ndim != dimensions or (shape and array.shape[axes:] != shape)
        if is_misshapen or array.size > longest:
            return slowly(array)
        converted = array if array.dtype is as_stored else cast(array, dtype)
        return slowly(array) if converted is None else converted.tobytes()

    return convert


def cast(array: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray | None:
    """Return the array as `dtype`, or None unless a quick test shows that every value fits."""
    given = array.dtype
    if given == dtype:  # a true bool may be stored as a byte other than 1
        return array.view(np.uint8) != 0 if given.kind == "b" else array
    if given.kind not in "iuf" or dtype.kind not in "iuf" or given.itemsize > 8:
        return None
    if given.itemsize < dtype.itemsize and np.can_cast(given, dtype):
        return array.astype(dtype)
    limits = _packable(dtype).get(float if given.kind == "f" else int)
    if limits and array.size and limits[0] <= array.min().item() <= array.max().item() <= limits[1]:
        return array.astype(dtype)
    return None


def _for_lists(kind: SampleType, slowly: Converter, length: int | None) -> Converter:
    """Return a converter for flat lists of numbers, which must have `length` if that is given."""
    code, packable = STRUCT_CODES.get(kind.dtype), _packable(kind.dtype)
    natural = {each for each in (float, bool, np.float64) if struct_code(SampleType(kind[0]), each)}

    def convert(values: Sequence[Any]) -> Chunk:
        count = len(values)
        if not count or length not in (None, count):
            return slowly(values)
        others = set(map(type, values)) - natural
        if not others <= packable.keys():
            return slowly(values)
        for low, high in map(packable.__getitem__, others):
            if not low <= min(values) <= max(values) <= high:
                return slowly(values)
        return struct.pack(f"<{count}{code}", *values)

    return convert


@cache
def _packable(dtype: str | np.dtype[Any]) -> dict[type, tuple[float, float]]:
    """Return, for each Python type that `dtype` accepts, the range that `struct` may pack."""
    kind = np.dtype(dtype).kind
    if kind in "iu":
        return {int: (np.iinfo(dtype).min, np.iinfo(dtype).max)}
    if kind != "f":
        return {}
    info = np.finfo(dtype)
    exact = min(2 ** (info.nmant + 1), EXACT_IN_FLOAT64)
    floats = float(info.min), float(info.max)
    return {int: (-exact, exact), float: floats, np.float64: floats}


def _same(value: Any) -> Chunk:
    return value


def _encoded(slowly: Converter, text: str) -> Chunk:
    try:
        return text.encode()
    except UnicodeEncodeError:
        return slowly(text)
