"""Series as CSV: a row for each time, and an empty cell where a channel has no sample."""

import base64
import csv
from collections.abc import Callable, Iterable, Mapping
from typing import TextIO

import numpy as np

from rbnb.formats.cells import guard
from rbnb.formats.table import columns_of, outer_join
from rbnb.model.series import Series

_CELLS_AT_ONCE = 200_000


def write_csv(
    chunks: Iterable[Mapping[str, Series]], file: TextIO, escape: Callable[[str], str] = str
) -> None:
    """The chunks have the same channels, and go forward in time. `escape` is applied to text."""
    writer = csv.writer(file, lineterminator="\r\n")  # so that a lone \r in a text gets quotes
    for number, chunk in enumerate(chunks):
        series = dict(chunk)
        times, rows = outer_join(list(series.values()))
        columns = [
            (label, values, found)
            for (name, each), found in zip(series.items(), rows, strict=True)
            for label, values in columns_of(name, each)
        ]
        if number == 0:
            writer.writerow(["time", *(guard(label) for label, _, _ in columns)])
        step = max(_CELLS_AT_ONCE // (1 + len(columns)), 1)
        for start in range(0, len(times), step):
            moments = times[start : start + step].view("M8[ns]")
            cells = np.full((len(moments), 1 + len(columns)), "", object)
            cells[:, 0] = np.datetime_as_string(moments, timezone="UTC")
            for place, (_, values, found) in enumerate(columns, start=1):
                low, high = found.searchsorted([start, start + step])
                cells[found[low:high] - start, place] = _texts(values[low:high], escape)
            writer.writerows(cells.tolist())


def _texts(values: np.ndarray, escape: Callable[[str], str]) -> np.ndarray:
    if values.dtype.kind != "O":
        return values.astype(str)  # the shortest text that gives the same number back
    texts = (each if isinstance(each, str) else base64.b64encode(each).decode() for each in values)
    return np.array([escape(guard(text)) for text in texts], object)
