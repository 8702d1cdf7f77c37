"""Reads a Parquet file as a table.

Columns keep their types, and an export's also their metadata.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rbnb.formats.recording import NoRows, short_names
from rbnb.formats.tables.parquet_batches import BatchSizer, join_batches, open_parquet, slices_of
from rbnb.formats.tables.table import BadLine, Heading, Samples, TableRows, to_mask
from rbnb.formats.tables.value_column import drop_markers, numeric_markers, samples_of
from rbnb.model.channel import NUMBER_DTYPES, Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.times import Int64s
from rbnb.model.timing import to_rate


class ParquetTable:
    """A Parquet file as a `Table`. Its "line" numbers are row numbers."""

    has_header = point_is_decimal = True
    short_intervals = False

    def __init__(self, path: Path, progress: Callable[[int], object]) -> None:
        self._path, self._progress = path, progress
        self.titles: list[str] = []
        self.notes: list[str] = []
        with open_parquet(path) as file:
            self._counts = [*map(BatchSizer(path, file).rows_in, range(file.num_row_groups))]
            first = next(file.iter_batches(1), None)
            self._fields = pa.Table.from_batches([], file.schema_arrow).flatten().schema
        if first is None:
            raise NoRows("it has no rows")
        self._described = [_description(field) for field in self._fields]
        pairs = list(zip(self._fields, self._described, strict=True))
        names = short_names(field.name for field, described in pairs if described)
        self.headings = [_heading(*pair, names) for pair in pairs]
        self.first_row = [_first_text(each) for each in _columns(first)]

    def has_only_grown(self) -> bool:
        return False

    def column(self, index: int, missing: Sequence[str]) -> "TypedColumn":
        return TypedColumn(self._fields[index], self._described[index], missing)

    def chunks(self, *, resume: bool = False) -> Iterator[TableRows]:
        done, size = 0, self._path.stat().st_size
        with open_parquet(self._path) as file:
            for group, count in enumerate(self._counts):
                about = file.metadata.row_group(group)
                batches = file.iter_batches(count, [group], use_threads=False)
                parts = (_columns(part) for batch in batches for part in slices_of(batch))
                for columns in join_batches(parts):
                    lines = np.arange(done + 1, (done := done + len(columns[0])) + 1)
                    yield TableRows(lines, dict(enumerate(columns)))
                self._progress(size * about.num_rows // file.metadata.num_rows)


class TypedColumn:
    """A `Column` whose type is given by the Parquet schema, and need not be inferred."""

    needs_reread = False

    def __init__(self, field: pa.Field, described: dict[str, Any], missing: Sequence[str]) -> None:
        self._label, self._missing = field.name, missing
        kind, self._depth = field.type, 0
        while hasattr(kind, "value_type"):
            kind, self._depth = kind.value_type, self._depth + (not pa.types.is_dictionary(kind))
        self._stored = _dtype_of(kind) or ""
        if not self._stored or (self._depth and self._stored not in NUMBER_DTYPES):
            raise InvalidArgument(
                f"column {field.name!r} is of type {field.type}, which no channel holds:"
                " choose the others with --columns"
            )
        self._dtype = described.get("dtype") or self._stored
        self._shape = tuple(described["shape"]) if described.get("shape") else None
        self._metadata = Channel(
            mime=described.get("mime"), attributes=described.get("attributes", {})
        )

    @property
    def channel(self) -> Channel:
        shape = self._shape if self._shape or self._depth > self._dtype.startswith("c") else ()
        return self._metadata.updated(self._label, Channel(self._dtype, shape))

    def notes(self, name: str) -> list[str]:
        return []

    def read(self, cells: pa.Array, lines: Int64s) -> Samples:
        if self._stored in ("text", "blob"):
            cells = cells.cast(pa.large_string() if self._stored == "text" else pa.large_binary())
            marked = pc.is_in(cells, pa.array(self._missing, cells.type))
            return samples_of(pc.if_else(marked, None, cells))
        present = to_mask(cells.is_valid())
        cells, shape = cells.drop_null(), []
        for _ in range(self._depth):
            lengths = pc.list_value_length(cells).fill_null(-1).to_numpy()
            shape.append(int(lengths[0]) if (lengths == lengths[0]).all() else -1)
            cells = cells.flatten()
        kind = pa.from_numpy_dtype(NUMBER_DTYPES[self._stored])
        values = cells.cast(kind, safe=False).to_numpy(zero_copy_only=False)
        if self._dtype.startswith("complex") and shape[-1:] == [2]:
            values, shape = values.view(self._dtype), shape[:-1]
        self._shape = self._shape or tuple(shape)
        if self._shape != tuple(shape) or min(shape, default=1) < 1 or values.dtype == object:
            raise BadLine(lines[0], f"from here on, arrays in {self._label!r} differ in shape")
        samples = Samples(None if present.all() else present, values.reshape(-1, *shape))
        if shape:
            return samples
        return drop_markers(samples, numeric_markers(self._missing))


def _columns(batch: pa.RecordBatch) -> list[pa.Array]:
    """Return a batch's columns, with structs flattened and categories replaced by their values."""
    columns = (each.combine_chunks() for each in pa.Table.from_batches([batch]).flatten().columns)
    return [
        each.dictionary_decode() if pa.types.is_dictionary(each.type) else each for each in columns
    ]


def _dtype_of(kind: pa.DataType) -> str | None:
    """Return the channel dtype for an Arrow type, or None if no channel can hold it."""
    types = pa.types
    if types.is_integer(kind) or types.is_boolean(kind):
        return str(kind)
    if types.is_floating(kind):
        return f"float{kind.bit_width}"
    if types.is_decimal(kind) or types.is_null(kind):
        return "float64"
    if types.is_nested(kind):
        return None
    if "binary" in str(kind):
        return "blob"
    return "text" if "string" in str(kind) or types.is_temporal(kind) else None


def _description(field: pa.Field) -> dict[str, Any]:
    """Return the checked metadata that an export gave this column. Other files have none."""
    try:
        described = json.loads((field.metadata or {}).get(b"rbnb", b"{}"))
        if described.get("rate"):
            described["rate"] = to_rate(Fraction(described["rate"]))
        if any(type(size) is not int for size in described.get("shape") or ()):
            raise TypeError
        for key, kind in {"dtype": str, "attributes": dict}.items():
            if not isinstance(described.get(key, kind()), kind):
                raise TypeError
    except (ArithmeticError, AttributeError, RecursionError, TypeError, ValueError):
        raise InvalidArgument(f"the metadata of column {field.name!r} is damaged") from None
    return dict(described)


def _heading(field: pa.Field, described: dict[str, Any], names: dict[str, str]) -> Heading:
    heading = Heading(field.name, names[field.name]) if described else Heading.of(field.name)
    metadata = {key: each.decode(errors="replace") for key, each in (field.metadata or {}).items()}
    heading.unit = metadata.get(b"unit") or metadata.get(b"units") or heading.unit
    heading.description, heading.rate = described.get("description"), described.get("rate")
    heading.is_time = pa.types.is_timestamp(field.type)
    if pa.types.is_duration(field.type):
        heading.unit = field.type.unit
    heading.wanted = not field.name.startswith("__index_level_")
    return heading


def _first_text(cells: pa.Array) -> str:
    """Return a column's first cell as text, for the search for the time column."""
    if pa.types.is_timestamp(cells.type):
        return "1970-01-01 00:00"  # only its kind matters, and it may be null
    if cells.type.num_fields or "binary" in str(cells.type):
        return ""
    return str(cells.cast(pa.string())[0].as_py() or "")
