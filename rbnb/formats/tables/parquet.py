"""Reads a Parquet file as a table, in batches of bounded size.

Columns keep their types, and those of an export also their metadata.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from rbnb.formats.recording import NoRows, short_names
from rbnb.formats.tables.row_buffer import Samples
from rbnb.formats.tables.table import BadLine, Heading, TableRows, to_mask
from rbnb.formats.tables.value_column import drop_markers, numeric_markers, samples_of
from rbnb.model.channel import NUMBER_DTYPES, Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.limits import format_size
from rbnb.model.times import Int64s
from rbnb.model.timing import to_rate

# The size to aim for in a batch of up to 16 columns. Wider tables get up to eight times as much.
_BATCH_BYTES = 1 << 20
# The limit on a batch if every row should have its column's longest text.
_MAX_BATCH_BYTES = 32 << 20
# Data that must be decoded in one go may always be this large, which covers a row group of an
# export. Larger data must be within `_MAX_RATIO` times its size in the file.
MAX_WHOLE_BYTES = 100 << 20
_MAX_RATIO = 1000
_MAX_SLICE_BYTES = 16 << 20
# Small batches are joined until they have this many rows, or this many arrays.
_JOINED_ROWS = 4096
_MAX_JOINED_ARRAYS = 10_000  # each takes some hundred bytes, however short it is
# The decoded bytes of a value, by Parquet type. Any other type counts as 8.
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT96": 12}
_NARROW_WIDTHS = {"INT_8": 1, "UINT_8": 1, "INT_16": 2, "UINT_16": 2}


class ParquetTable:
    """A Parquet file as a `Table`. Its "line" numbers are row numbers."""

    has_header = point_is_decimal = True
    short_intervals = False

    def __init__(self, path: Path, progress: Callable[[int], object]) -> None:
        self._path, self._progress = path, progress
        self.titles: list[str] = []
        self.notes: list[str] = []
        with open_parquet(path) as file:
            self._batch_rows = [*map(BatchSizer(path, file).rows_in, range(file.num_row_groups))]
            first = next(file.iter_batches(1), None)
            self._fields = pa.Table.from_batches([], file.schema_arrow).flatten().schema
        if first is None:
            raise NoRows("it has no rows")
        self._described = [_export_metadata(field) for field in self._fields]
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
            for group, count in enumerate(self._batch_rows):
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
        self._stored = _dtype_of(kind) or ""  # the dtype of the values in the file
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


def _export_metadata(field: pa.Field) -> dict[str, Any]:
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


def open_parquet(path: Path, **options: Any) -> Any:
    return pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False, **options)


class BatchSizer:
    """Chooses how many rows to decode at a time, for each row group of one file.

    The size on disk says little. Dictionaries, run lengths and compression can each turn a few
    kilobytes into gigabytes, so the decoded size is first estimated from the footer.

    The footer does not say which rows have a long text, so one such text makes all batches of its
    row group small. `join_batches` joins them again once their real sizes are known.
    """

    def __init__(self, path: Path, file: Any) -> None:
        self._path, self._metadata = path, file.metadata
        self._leaves = list(file.schema)
        self._padding = sum(_padding(field.type) for field in file.schema_arrow)
        self._categories = {each.name for each in file.schema_arrow if _is_category(each.type)}

    def rows_in(self, group: int) -> int:
        """Return the batch size for a row group, or refuse one that would need too much memory."""
        about = self._metadata.row_group(group)
        rows = max(about.num_rows, 1)
        chunks = [about.column(index) for index in range(about.num_columns)]
        packed = sum(each.total_compressed_size for each in chunks)
        allowed = max(MAX_WHOLE_BYTES, _MAX_RATIO * packed)
        # A page is unpacked whole, and the footer does not say how many pages a column has.
        whole = pages = sum(each.total_uncompressed_size for each in chunks)
        _check_size(whole, allowed, group)
        # Three estimates of the bytes in one row: its average, its longest dictionary texts, and
        # the most that its delta-encoded texts can have.
        usual, longest, deltas = self._padding, 0, 0
        for index, (leaf, chunk) in enumerate(zip(self._leaves, chunks, strict=True)):
            text = self._longest_in_dictionary(group, index, chunk)
            decoded = chunk.num_values * (_width(leaf) + text * bool(leaf.max_repetition_level))
            usual += decoded // rows
            longest += text
            if chunk.num_values % rows:  # arrays differ in length, so one row may hold them all
                whole += decoded
            if "DELTA_BYTE_ARRAY" in chunk.encodings:  # each value may repeat the one before
                deltas += chunk.total_uncompressed_size
        _check_size(max(whole, usual), allowed, group)
        wanted = _BATCH_BYTES * min(max(len(chunks) / 16, 1), 8)
        count = wanted / max(pages / rows, usual, 8 * len(chunks), 1)
        return math.ceil(min(count, _MAX_BATCH_BYTES / (longest or 1), allowed / (deltas or 1)))

    def _longest_in_dictionary(self, group: int, index: int, chunk: Any) -> int:
        """Return an upper bound on the bytes of the longest value in a column's dictionary."""
        if chunk.physical_type != "BYTE_ARRAY" or "DICTIONARY" not in "".join(chunk.encodings):
            return 0
        if chunk.path_in_schema in self._categories:  # they stay codes until `slices_of` has run
            return 0
        if chunk.total_uncompressed_size * chunk.num_values <= _BATCH_BYTES:
            return int(chunk.total_uncompressed_size)
        with open_parquet(self._path, metadata=self._metadata, read_dictionary=[index]) as file:
            cells = next(file.reader.iter_batches(1, [group], [index], False)).column(0)
        while pa.types.is_nested(cells.type):
            cells = cells.field(0) if pa.types.is_struct(cells.type) else cells.values
        if not pa.types.is_dictionary(cells.type) or not len(cells.dictionary):
            return int(chunk.total_uncompressed_size)
        return int(pc.max(pc.binary_length(cells.dictionary)).as_py())


def slices_of(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Split a batch so that each slice is small, even once its categories are replaced by text."""
    categories = [each for each in batch.columns if _is_category(each.type)]
    if not categories and batch.get_total_buffer_size() <= _MAX_SLICE_BYTES:
        yield batch
        return
    sizes = np.full(len(batch), batch.nbytes / len(batch))
    for each in categories:
        sizes += pc.binary_length(each.dictionary).take(each.indices).fill_null(0).to_numpy()
    starts = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // _MAX_SLICE_BYTES, prepend=-1))
    for start, end in zip(starts, [*starts[1:], len(batch)], strict=True):
        yield batch.slice(start, end - start)


def join_batches(parts: Iterable[list[pa.Array]]) -> Iterator[list[pa.Array]]:
    """Join small batches, each a list of columns, since every batch has a high fixed cost later."""
    held: list[list[pa.Array]] = []
    rows = nbytes = 0
    for columns in parts:
        held.append(columns)
        rows += len(columns[0])
        nbytes += sum(each.get_total_buffer_size() for each in columns)
        arrays = len(held) * len(columns)
        if rows >= _JOINED_ROWS or nbytes >= _BATCH_BYTES or arrays >= _MAX_JOINED_ARRAYS:
            yield _concatenated(held)
            held, rows, nbytes = [], 0, 0
    if held:
        yield _concatenated(held)


def _concatenated(parts: list[list[pa.Array]]) -> list[pa.Array]:
    return parts[0] if len(parts) == 1 else [*map(pa.concat_arrays, zip(*parts, strict=True))]


def _is_category(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) and str(kind.value_type).endswith(("string", "binary"))


def _check_size(nbytes: int, allowed: int, group: int) -> None:
    if nbytes > allowed:
        raise InvalidArgument(
            f"row group {group + 1} unpacks to {format_size(nbytes)} at once, over {_MAX_RATIO:,}"
            " times its size in the file: write it with smaller row groups, or smaller values"
        )


def _width(leaf: Any) -> int:
    if leaf.physical_type == "FIXED_LEN_BYTE_ARRAY":
        return int(leaf.length)
    return _NARROW_WIDTHS.get(leaf.converted_type) or _WIDTHS.get(leaf.physical_type, 8)


def _padding(kind: pa.DataType, count: int = 1) -> int:
    """Return the bytes that a null in a fixed-size list takes in memory, but not on disk."""
    count *= getattr(kind, "list_size", 1)
    if kind.num_fields:
        return sum(_padding(kind.field(at).type, count) for at in range(kind.num_fields))
    return 0 if count == 1 else count * (kind.byte_width if pa.types.is_integer(kind) else 8)
