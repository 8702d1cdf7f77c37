"""Numbers and times as text, a whole column at a time.

A column of text is an array of bytes with one more axis, along which each cell is padded with zero
bytes, anywhere in it. Columns are laid side by side, and the padding is dropped at the end.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from rbnb.formats.table_writers.row_alignment import AlignedSamples
from rbnb.model.times import SECOND, Int64s

# Stands for a cell of any length, which would make the padding of its column as long.
PLACEHOLDER = b"\x01"

_MIN_FOR_ARROW = 10_000  # fewer numbers do not repay loading pyarrow
# From 0.0001 up to this, neither numpy nor Arrow writes an exponent.
_PLAIN_BELOW = {"float32": 1e6, "float64": 1e10}
_FEW_TIMES = 200
_MILLIS = np.array([b"%03d" % number for number in range(1000)], "S4").view(np.uint32)
_SIXTIETHS = np.array([b":%02d" % number for number in range(60)], "S4").view(np.uint32)
_NAT = np.iinfo(np.int64).min


def format_times(times: Int64s) -> np.ndarray:
    """As `2025-03-01T12:00:00.000000000Z`."""
    if len(times) < _FEW_TIMES or times.min() == _NAT:
        return as_cells(np.datetime_as_string(times.view("M8[ns]"), timezone="UTC").astype("S30"))
    seconds = times // SECOND
    minutes = seconds // 60
    hours = minutes // 60
    nanos = (times - seconds * SECOND).astype(np.uint32)
    starts = np.flatnonzero(np.diff(hours, prepend=hours[0] - 1))
    dates = hours[starts].view("M8[h]").astype("S16").view(np.uint32).reshape(-1, 4)
    words = np.empty((len(times), 9), np.uint32)
    words[:, :4] = dates.repeat(np.diff(starts, append=len(times)), axis=0)
    words[:, 4] = _SIXTIETHS[minutes - hours * 60]
    words[:, 5] = _SIXTIETHS[seconds - minutes * 60]
    for place, group in enumerate((nanos // 1_000_000, nanos // 1000 % 1000, nanos % 1000), 6):
        words[:, place] = _MILLIS[group]
    cells = words.view(np.uint8)
    cells[:, 23], cells[:, 35] = b".Z"
    return cells


def format_numbers(values: np.ndarray) -> np.ndarray:
    """As numpy writes them: the shortest text that gives the same number back."""
    if values.dtype.kind == "b":
        return as_cells(np.where(values, b"True", b"False"))
    if values.size >= _MIN_FOR_ARROW and (
        values.dtype.kind in "iu" or values.dtype.name in _PLAIN_BELOW
    ):
        with suppress(ImportError):
            return _with_arrow(values.ravel()).reshape(*values.shape, -1)
    return as_cells(values.astype("S"))


def format_arrays(
    arrays: Sequence[np.ndarray], format_column: Callable[[np.ndarray], np.ndarray]
) -> list[np.ndarray | None]:
    """One call for each dtype, so that many short columns cost no more than a long one.

    None for an array that is empty, or holds no numbers.
    """
    places: dict[np.dtype, list[int]] = {}
    for place, values in enumerate(arrays):
        if len(values) and values.dtype.kind != "O":
            places.setdefault(values.dtype, []).append(place)
    columns: list[np.ndarray | None] = [None] * len(arrays)
    for alike in places.values():
        cells, start = format_column(np.concatenate([arrays[place].ravel() for place in alike])), 0
        for place in alike:
            values = arrays[place]
            columns[place] = cells[start : start + values.size].reshape(*values.shape, -1)
            start += values.size
    return columns


def as_cells(texts: np.ndarray) -> np.ndarray:
    return texts.view(np.uint8).reshape(*texts.shape, texts.itemsize)


def concat_cells(*columns: np.ndarray | bytes) -> np.ndarray:
    """Cell by cell, one after the other. Bytes are the same in every cell."""
    arrays = [
        np.frombuffer(each, np.uint8) if isinstance(each, bytes) else each for each in columns
    ]
    shape = max((each.shape[:-1] for each in arrays), key=len)
    cells, start = np.empty((*shape, sum(each.shape[-1] for each in arrays)), np.uint8), 0
    for each in arrays:
        cells[..., start : start + each.shape[-1]] = each
        start += each.shape[-1]
    return cells


def spread_rows(cells: np.ndarray, rows: Int64s, length: int) -> np.ndarray:
    """A column of this length, with nothing in its other rows."""
    if len(rows) == length:
        return cells
    column = np.zeros((length, *cells.shape[1:]), np.uint8)
    column[rows] = cells
    return column


def to_bytes(cells: np.ndarray, deferred: Sequence[AlignedSamples] = ()) -> bytes:
    """`marked` has the bytes for the columns of marks, from left to right."""
    text = cells.tobytes().translate(None, b"\0")
    if not deferred:
        return text
    order = np.concatenate([part.rows for part in deferred]).argsort(kind="stable")
    pieces = [b""] * (2 * len(order) + 1)
    pieces[::2] = text.split(PLACEHOLDER)
    pieces[1::2] = np.concatenate([part.values for part in deferred])[order].tolist()
    return b"".join(pieces)


def _with_arrow(values: np.ndarray) -> np.ndarray:
    import pyarrow as pa
    import pyarrow.compute as pc

    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    buffers = [None, pa.py_buffer(values)]  # `pyarrow.array` would load pandas
    texts = pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)
    texts = texts.cast(pa.large_string())
    width = int(np.diff(np.frombuffer(texts.buffers()[1], np.int64, len(values) + 1)).max())
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            size = np.abs(values)
            plain = (size > 1e-4) & (size < _PLAIN_BELOW[values.dtype.name]) | (size == 0)
            whole = plain & (values == np.trunc(values))
        odd = np.flatnonzero(~plain & np.isfinite(values))
        width = max(width + 2, 24 if len(odd) else 0)
    data = pc.ascii_rpad(texts, width, "\0").buffers()[2]
    cells = np.frombuffer(data, np.uint8, len(values) * width).reshape(-1, width).copy()
    if values.dtype.kind == "f":
        cells[:, -2], cells[:, -1] = whole * np.uint8(ord(".")), whole * np.uint8(ord("0"))
        cells[odd] = as_cells(values[odd].astype(f"S{width}"))
    return cells
