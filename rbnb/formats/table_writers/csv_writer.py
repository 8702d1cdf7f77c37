"""Writes series as CSV: a row for each time, and an empty cell where a channel has no sample."""

import base64
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import BinaryIO

import numpy as np

from rbnb.formats.formula_escape import escape_formula
from rbnb.formats.table_writers import cell_text
from rbnb.formats.table_writers.cell_text import PLACEHOLDER, concat_cells, format_numbers
from rbnb.formats.table_writers.row_alignment import (
    AlignedSamples,
    labels_of,
    row_batches,
    split_chunks,
    spread_rows,
)
from rbnb.model.series import Series

_CELLS_AT_ONCE = 200_000
# A spreadsheet may also split a cell at a semicolon or a tab, and would then run a formula that
# follows it.
_NEEDS_QUOTES = re.compile(r'[,"\r\n]|[;\t] *[=+\-@]')


def write_csv(
    chunks: Iterable[Mapping[str, Series]],
    file: BinaryIO,
    *,
    units: bool = False,
    escape: Callable[[str], str] = str,
) -> None:
    """Write a header, then a row of units if `units` is set, and then the rows.

    `escape` is applied to text.
    """
    for number, chunk in enumerate(split_chunks(chunks)):
        if number == 0:
            file.write(csv_header(chunk, escape).encode())
            if units:
                cells = (
                    each.unit or ""
                    for each in chunk.values()
                    for _ in np.ndindex(each.values.shape[1:])
                )
                file.write(csv_line(["UTC", *cells], escape).encode())
        file.writelines(_rows(chunk, _CELLS_AT_ONCE, escape))


def csv_header(chunk: Mapping[str, Series], escape: Callable[[str], str] = str) -> str:
    labels = (
        text for name, each in chunk.items() for text in labels_of(name, each.values.shape[1:])
    )
    return csv_line(["time", *labels], escape)


def csv_rows(chunk: Mapping[str, Series], cells: int) -> Iterator[str]:
    """Yield a chunk's rows as text, about `cells` cells at a time."""
    return map(bytes.decode, _rows(chunk, cells, str))


def csv_line(texts: Iterable[str], escape: Callable[[str], str] = str) -> str:
    return ",".join(_cell(text, escape) for text in texts) + "\r\n"


def _rows(chunk: Mapping[str, Series], cells: int, escape: Callable[[str], str]) -> Iterator[bytes]:
    """Yield a chunk's rows as encoded CSV, about `cells` cells at a time."""
    for times, parts in row_batches(list(chunk.values()), cells):
        columns: list[np.ndarray | bytes] = [cell_text.format_times(times)]
        deferred = []
        formatted = cell_text.format_arrays([part.values for part in parts], format_numbers)
        for (rows, values), texts in zip(parts, formatted, strict=True):
            if not len(rows):
                columns.append(b"," * math.prod(values.shape[1:]))
                continue
            if texts is None:
                samples = [_text(each, escape) for each in values]
                deferred.append(AlignedSamples(rows, np.array(samples, object)))
                texts = np.full((len(rows), 1), ord(PLACEHOLDER), np.uint8)
            texts = spread_rows(texts, rows, len(times))
            if values.ndim == 1:
                columns += [b",", texts]
            else:
                columns.append(concat_cells(b",", texts).reshape(len(times), -1))
        yield cell_text.to_bytes(concat_cells(*columns, b"\r\n"), deferred)


def _text(sample: str | bytes, escape: Callable[[str], str]) -> bytes:
    """Return the cell for a sample of text, or for a blob in base64."""
    if not sample:
        return b'""'  # quoted, since an empty cell means that there is no sample
    if isinstance(sample, str):
        return _cell(sample, escape).encode()
    text = base64.b64encode(sample)
    return b"'" + text if text.startswith(b"+") else text  # as `escape_formula` would


def _cell(text: str, escape: Callable[[str], str]) -> str:
    text = escape(escape_formula(text))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
