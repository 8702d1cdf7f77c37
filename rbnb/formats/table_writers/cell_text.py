"""Formats numbers and times as text, a whole column at a time, for the speed of CSV and JSON.

A column of text is an array of bytes with one extra axis, along which each cell's characters lie.
Cells are padded to one width with zero bytes, which may be anywhere in them. Columns are laid side
by side by `concat_cells`, and `to_bytes` finally drops the padding.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from rbnb.formats.table_writers.row_alignment import AlignedSamples
from rbnb.model.times import SECOND, Int64s

# Stands in for a text or blob until `to_bytes`, since one long cell would widen its whole column.
PLACEHOLDER = b"\x01"

_MIN_FOR_ARROW = 10_000  # fewer numbers do not repay loading pyarrow
# From 0.0001 up to this, neither numpy nor Arrow writes an exponent.
_PLAIN_BELOW = {"float32": 1e6, "float64": 1e10}
_FEW_TIMES = 200  # for fewer times than this, numpy alone formats them
# Lookup tables of text, with the four bytes of each entry viewed as one uint32.
_DIGITS_000_TO_999 = np.array([b"%03d" % number for number in range(1000)], "S4").view(np.uint32)
_COLON_00_TO_59 = np.array([b":%02d" % number for number in range(60)], "S4").view(np.uint32)
_NAT = np.iinfo(np.int64).min


def format_times(times: Int64s) -> np.ndarray:
    """Format times like `2025-03-01T12:00:00.000000000Z`."""
    if len(times) < _FEW_TIMES or times.min() == _NAT:
        return as_cells(np.datetime_as_string(times.view("M8[ns]"), timezone="UTC").astype("S30"))
    # numpy formats only the date and hour, once for each hour. The rest is looked up, four bytes at
    # a time.
    seconds = times // SECOND
    minutes = seconds // 60
    hours = minutes // 60
    nanos = (times - seconds * SECOND).astype(np.uint32)
    starts = np.flatnonzero(np.diff(hours, prepend=hours[0] - 1))
    dates = hours[starts].view("M8[h]").astype("S16").view(np.uint32).reshape(-1, 4)
    # Nine groups of four bytes: four for the date and hour, then minute, second, and three for the
    # fraction.
    words = np.empty((len(times), 9), np.uint32)
    words[:, :4] = dates.repeat(np.diff(starts, append=len(times)), axis=0)
    words[:, 4] = _COLON_00_TO_59[minutes - hours * 60]
    words[:, 5] = _COLON_00_TO_59[seconds - minutes * 60]
    for place, group in enumerate((nanos // 1_000_000, nanos // 1000 % 1000, nanos % 1000), 6):
        words[:, place] = _DIGITS_000_TO_999[group]
    cells = words.view(np.uint8)
    cells[:, 23], cells[:, 35] = b".Z"
    return cells


def format_numbers(values: np.ndarray) -> np.ndarray:
    """Format numbers as numpy does: as the shortest text that reads back as the same number."""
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
    """Format several arrays with one call for each dtype, so that many short columns are cheap.

    The result has None for an array that is empty, or holds text or blobs.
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
    """View an array of byte strings as a column of text."""
    return texts.view(np.uint8).reshape(*texts.shape, texts.itemsize)


def concat_cells(*columns: np.ndarray | bytes) -> np.ndarray:
    """Concatenate columns of text, cell by cell.

    An argument of `bytes` is repeated in every cell.
    """
    arrays = [
        np.frombuffer(each, np.uint8) if isinstance(each, bytes) else each for each in columns
    ]
    shape = max((each.shape[:-1] for each in arrays), key=len)
    cells, start = np.empty((*shape, sum(each.shape[-1] for each in arrays)), np.uint8), 0
    for each in arrays:
        cells[..., start : start + each.shape[-1]] = each
        start += each.shape[-1]
    return cells


def to_bytes(cells: np.ndarray, deferred: Sequence[AlignedSamples] = ()) -> bytes:
    """Join all cells, drop their padding, and replace each `PLACEHOLDER`.

    `deferred` holds the replacements: one item for each column of placeholders, from left to right.
    """
    text = cells.tobytes().translate(None, b"\0")
    if not deferred:
        return text
    order = np.concatenate([part.rows for part in deferred]).argsort(kind="stable")
    pieces = [b""] * (2 * len(order) + 1)
    pieces[::2] = text.split(PLACEHOLDER)
    pieces[1::2] = np.concatenate([part.values for part in deferred])[order].tolist()
    return b"".join(pieces)


def _with_arrow(values: np.ndarray) -> np.ndarray:
    """Format numbers with pyarrow, which is faster, and correct its text to match numpy's."""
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
