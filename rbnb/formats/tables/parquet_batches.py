"""Decides how many rows of a Parquet file to decode at a time, so that memory stays bounded.

The size on disk says little. Dictionaries, run lengths and compression can each turn a few
kilobytes into gigabytes, so the decoded size is first estimated from the footer.

The footer does not say which rows have a long text, so one such text makes all batches of its row
group small. They are joined again once their real sizes are known.
"""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from rbnb.model.errors import InvalidArgument
from rbnb.model.limits import format_size

_BATCH_BYTES = 1 << 20  # for up to 16 columns, and up to eight times as much for more
_MAX_BATCH_BYTES = 32 << 20  # even if every row has its column's longest text
# Data that must be decoded in one go may be as large as a row group of an export. Beyond that, it
# must be within `_MAX_RATIO` times its size in the file.
MAX_WHOLE_BYTES = 100 << 20
_MAX_RATIO = 1000
_MAX_SLICE_BYTES = 16 << 20
_JOINED_ROWS = 4096
_MAX_JOINED_ARRAYS = 10_000  # each takes some hundred bytes, however short it is

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT96": 12}
_NARROW_WIDTHS = {"INT_8": 1, "UINT_8": 1, "INT_16": 2, "UINT_16": 2}


def open_parquet(path: Path, **options: Any) -> Any:
    return pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False, **options)


class BatchSizer:
    """Chooses the number of rows in a batch, for each row group of one file."""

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
        _check(whole, allowed, group)
        usual, longest, deltas = self._padding, 0, 0
        for index, (leaf, chunk) in enumerate(zip(self._leaves, chunks, strict=True)):
            text = self._longest_in_dictionary(group, index, chunk)
            decoded = chunk.num_values * (_width(leaf) + text * bool(leaf.max_repetition_level))
            usual += decoded // rows
            longest += text
            if chunk.num_values % rows:  # its arrays differ in length, so one row may have it all
                whole += decoded
            if "DELTA_BYTE_ARRAY" in chunk.encodings:  # each value may repeat the one before
                deltas += chunk.total_uncompressed_size
        _check(max(whole, usual), allowed, group)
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


def _check(nbytes: int, allowed: int, group: int) -> None:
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
    """Return the bytes that a null takes in memory among lists of a fixed size.

    On disk it has none.
    """
    count *= getattr(kind, "list_size", 1)
    if kind.num_fields:
        return sum(_padding(kind.field(at).type, count) for at in range(kind.num_fields))
    return 0 if count == 1 else count * (kind.byte_width if pa.types.is_integer(kind) else 8)
