"""Writes series as JSON objects, one for each time, which JavaScript can read without loss.

A channel is left out of a row in which it has no sample.
"""

import base64
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import BinaryIO

import numpy as np

from rbnb.formats.table_writers import cell_text
from rbnb.formats.table_writers.cell_text import PLACEHOLDER, as_cells, concat_cells
from rbnb.formats.table_writers.row_alignment import (
    AlignedSamples,
    as_pairs,
    row_batches,
    split_chunks,
    spread_rows,
)
from rbnb.model.samples import EXACT_IN_FLOAT64
from rbnb.model.series import Series

_CELLS_AT_ONCE = 200_000
_NOT_FINITE = np.array([b"null", b'"Infinity"', b'"-Infinity"'])
_quoted = json.JSONEncoder(ensure_ascii=False).encode


def write_json_lines(
    chunks: Iterable[Mapping[str, Series]], file: BinaryIO, *, escape: Callable[[str], str] = str
) -> None:
    """Write one object on each line. `escape` is applied to text."""
    for chunk in split_chunks(chunks):
        file.writelines(_rows(chunk, _CELLS_AT_ONCE, b"}\n", escape))


def json_rows(chunk: Mapping[str, Series], cells: int) -> Iterator[str]:
    """Yield a chunk's rows, about `cells` cells at a time, as objects with commas between them."""
    return (text[:-2].decode() for text in _rows(chunk, cells, b"},\n", str))


def _rows(
    chunk: Mapping[str, Series], cells: int, end: bytes, escape: Callable[[str], str]
) -> Iterator[bytes]:
    """Yield a chunk's rows as JSON objects, about `cells` cells at a time.

    `end` closes each object. Text, blobs, and arrays that only some rows have are first written as
    placeholders, which `cell_text.to_bytes` replaces.
    """
    keys = [f",{escape(_quoted(name))}:".encode() for name in chunk]
    for times, parts in row_batches(list(chunk.values()), cells, nested=True):
        columns: list[np.ndarray | bytes] = [b'{"time":"', cell_text.format_times(times), b'"']
        deferred = []
        formatted = cell_text.format_arrays([as_pairs(part.values) for part in parts], _numbers)
        for key, (rows, values), texts in zip(keys, parts, formatted, strict=True):
            if not len(rows):
                continue
            if texts is None:
                samples = [_text(each, escape) for each in values]
            elif len(rows) == len(times):
                columns += [key, _lists(texts)]
                continue
            elif texts.ndim == 2:
                columns.append(spread_rows(concat_cells(key, texts), rows, len(times)))
                continue
            else:
                lists = cell_text.to_bytes(concat_cells(_lists(texts), PLACEHOLDER))
                samples = lists.split(PLACEHOLDER)[:-1]
            deferred.append(AlignedSamples(rows, np.array(samples, object)))
            placeholders = as_cells(np.full(len(rows), key + PLACEHOLDER))
            columns.append(spread_rows(placeholders, rows, len(times)))
        yield cell_text.to_bytes(concat_cells(*columns, end), deferred)


def _lists(texts: np.ndarray) -> np.ndarray:
    """Combine the cells of each sample's elements into one cell, as nested JSON lists."""
    while texts.ndim > 2:
        items = concat_cells(b",", texts).reshape(*texts.shape[:-2], -1)
        texts = concat_cells(b"[", items[..., 1:], b"]")
    return texts


def _numbers(values: np.ndarray) -> np.ndarray:
    """Format numbers for JSON. NaN is null, and infinities and very large integers are quoted."""
    if values.dtype.kind == "b":
        return as_cells(np.where(values, b"true", b"false"))
    texts = cell_text.format_numbers(values)
    if values.dtype.kind == "f":
        if (odd := ~np.isfinite(values)).any():
            texts = concat_cells(texts, bytes(max(_NOT_FINITE.itemsize - texts.shape[1], 0)))
            words = _NOT_FINITE[np.isposinf(values[odd]) + 2 * np.isneginf(values[odd])]
            texts[odd] = as_cells(words.astype(f"S{texts.shape[1]}"))
    elif (large := np.abs(values.astype(np.float64)) >= EXACT_IN_FLOAT64).any():
        quotes = large[:, np.newaxis] * np.uint8(ord('"'))
        texts = concat_cells(quotes, texts, quotes)
    return texts


def _text(sample: str | bytes, escape: Callable[[str], str]) -> bytes:
    if isinstance(sample, str):
        return escape(_quoted(sample)).encode()
    return b'"%b"' % base64.b64encode(sample)
