"""Series as CSV: a row for each time, and an empty cell where a channel has no sample."""

import base64
import csv
import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TextIO

import numpy as np

from rbnb.formats.cells import guard
from rbnb.formats.table import in_stretches, labels_of
from rbnb.model.series import Series

_CELLS_AT_ONCE = 200_000


def write_csv(
    chunks: Iterable[Mapping[str, Series]], file: TextIO, escape: Callable[[str], str] = str
) -> None:
    """The chunks have the same channels, and go forward in time. `escape` is applied to text."""
    for number, chunk in enumerate(chunks):
        if number == 0:
            file.write(csv_header(chunk))
        file.writelines(csv_rows(chunk, _CELLS_AT_ONCE, escape))


def csv_header(chunk: Mapping[str, Series]) -> str:
    labels = (
        text for name, each in chunk.items() for text in labels_of(name, each.values.shape[1:])
    )
    return _lines([["time", *map(guard, labels)]])


def csv_rows(
    chunk: Mapping[str, Series], cells: int, escape: Callable[[str], str] = str
) -> Iterator[str]:
    """About so many cells at a time."""
    for times, parts in in_stretches(list(chunk.values()), cells):
        columns = [times[:, np.newaxis].astype(object)]
        for rows, values in parts:
            columns.append(np.full((len(times), math.prod(values.shape[1:])), "", object))
            columns[-1][rows] = _texts(values, escape).reshape(len(rows), columns[-1].shape[1])
        yield _lines(np.hstack(columns).tolist())


def _lines(rows: list[list[str]]) -> str:
    text = io.StringIO(newline="")
    csv.writer(text, lineterminator="\r\n").writerows(rows)  # so that a lone \r gets quotes
    return text.getvalue()


def _texts(values: np.ndarray, escape: Callable[[str], str]) -> np.ndarray:
    if values.dtype.kind != "O":
        return values.astype(str)  # the shortest text that gives the same number back
    texts = (each if isinstance(each, str) else base64.b64encode(each).decode() for each in values)
    return np.array([escape(guard(text)) for text in texts], object)
