"""Writes series as Parquet: a row for each time, and null where a channel has no sample.

Arrays are built from their buffers, since `pyarrow.array` would load pandas if it is installed.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from fractions import Fraction
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rbnb.formats.metadata import metadata_of
from rbnb.formats.table_writers.row_alignment import (
    AlignedSamples,
    as_pairs,
    row_batches,
    split_chunks,
    spread_rows,
)
from rbnb.model.column import bounds_of
from rbnb.model.series import Series, timing_of
from rbnb.model.timing import Run

# The size of a row group is a compromise: it is held in memory until it is written, but the footer
# grows with each column of each group.
_GROUP_BYTES = 32 << 20
_CELLS_AT_ONCE = 2 << 20
_LEVEL_BYTES = 4  # what Parquet's writer takes for each element of an array, besides its value
_ARRAY_OVERHEAD_BYTES = 1000
_TIME = pa.timestamp("ns", "UTC")


def write_parquet(chunks: Iterable[Mapping[str, Series]], file: BinaryIO) -> None:
    """Write chunks to `file`, a row group at a time."""
    with ExitStack() as stack:
        writer = None
        for table in _RowGroups().tables_of(chunks):
            writer = writer or stack.enter_context(pq.ParquetWriter(file, table.schema))
            writer.write_table(table, max(len(table), 1))
            del table


class _RowGroups:
    """Collects chunks into Arrow tables, each the size of a row group."""

    def __init__(self) -> None:
        self._metadata: dict[str, dict[str, Any]] = {}
        self._rates: dict[str, Fraction | None] = {}  # at each channel's first sample
        self._schema: Any = None
        self._held: list[list[Any]] = []

    def tables_of(self, chunks: Iterable[Mapping[str, Series]]) -> Iterator[Any]:
        """Yield at least one table. All have the same schema."""
        size = 0
        for chunk in split_chunks(chunks):
            if self._schema is None:
                self._note_metadata(chunk)
            kinds = [each["dtype"] for each in self._metadata.values()]
            for times, parts in row_batches(list(chunk.values()), _CELLS_AT_ONCE, nested=True):
                arrays = [_array(_TIME, len(times), None, times)]
                arrays += map(_column, parts, kinds, [len(times)] * len(parts))
                self._held.append(arrays)
                size += sum(each.nbytes + _ARRAY_OVERHEAD_BYTES for each in arrays)
                size += sum(_LEVEL_BYTES * each.size for _, each in parts if each.ndim > 1)
                if size >= _GROUP_BYTES:
                    yield self._table()
                    size = 0
        if self._held or self._schema is None:
            yield self._table()

    def _note_metadata(self, chunk: Mapping[str, Series]) -> None:
        """Note each channel's metadata and first rate, until the first table fixes the schema."""
        self._metadata = self._metadata or {name: metadata_of(chunk[name]) for name in chunk}
        for name, series in chunk.items():
            for first in timing_of(series).segments[:1]:
                self._rates.setdefault(name, first.rate if isinstance(first, Run) else None)

    def _table(self) -> Any:
        if self._schema is None:
            self._schema = pa.schema([("time", _TIME), *map(self._field, self._metadata)])
        held, self._held = self._held, []
        return pa.Table.from_batches(
            [pa.RecordBatch.from_arrays(each, schema=self._schema) for each in held], self._schema
        )

    def _field(self, name: str) -> Any:
        """Return a channel's column. Its metadata is kept under the keys `unit` and `rbnb`."""
        about = dict(self._metadata[name])
        unit = about.pop("unit")
        if rate := self._rates.get(name):
            about["rate"] = str(rate)
        metadata = {"unit": unit} if unit else {}
        metadata["rbnb"] = json.dumps(about, ensure_ascii=False)
        kind = _element(about["dtype"])
        for _ in range(len(about["shape"]) + about["dtype"].startswith("complex")):
            kind = pa.list_(kind)
        return pa.field(name, kind, metadata=metadata)


def _element(dtype: str) -> Any:
    if dtype in ("text", "blob"):
        return pa.string() if dtype == "text" else pa.binary()
    return pa.from_numpy_dtype(np.empty(0, dtype).real.dtype)


def _column(part: AlignedSamples, dtype: str, length: int) -> Any:
    """Return a series' samples as an Arrow array of `length` rows, with null in the other rows."""
    rows, values = part
    kind = _element(dtype)

    spread = partial(spread_rows, rows=rows, length=length)
    valid = None if len(rows) == length else spread(np.ones(len(rows), bool))
    if values.dtype.kind == "O":
        samples = [each.encode() for each in values] if dtype == "text" else values.tolist()
        sizes = np.fromiter(map(len, samples), np.int64, len(samples))
        data = np.frombuffer(b"".join(samples), np.uint8)
        return _array(kind, length, valid, _offsets(spread(sizes)), data)
    values = as_pairs(values)
    if values.ndim == 1:
        return _array(kind, length, valid, spread(values))
    # Lists of a fixed size are avoided, since readers of Parquet fail on a null among them.
    array = _array(kind, values.size, None, values.ravel())
    for axis in reversed(range(1, values.ndim)):
        sizes = np.full(math.prod(values.shape[:axis]), values.shape[axis])
        sizes, mask = (spread(sizes), valid) if axis == 1 else (sizes, None)
        array = _array(pa.list_(array.type), len(sizes), mask, _offsets(sizes), child=array)
    return array


def _offsets(sizes: np.ndarray) -> np.ndarray:
    return bounds_of(sizes).astype(np.int32)


def _array(kind: Any, length: int, *parts: np.ndarray | None, child: Any = None) -> Any:
    """Build an Arrow array from its buffers: the validity mask, then any offsets and values."""
    buffers = [None if each is None else _buffer(each) for each in parts]
    children = None if child is None else [child]
    return pa.Array.from_buffers(kind, length, buffers, children=children)


def _buffer(values: np.ndarray) -> Any:
    if values.dtype.kind == "b":
        values = np.packbits(values, bitorder="little")
    return pa.py_buffer(np.ascontiguousarray(values, values.dtype.newbyteorder("=")))
