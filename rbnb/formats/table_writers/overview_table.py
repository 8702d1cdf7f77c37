"""Presents overviews as one table, with a row for each bucket of each channel or array element."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rbnb.formats.table_writers.row_alignment import labels_of
from rbnb.model.channel import Channel
from rbnb.model.overview import Overview
from rbnb.model.series import Series, empty_series
from rbnb.model.timing import Timing

_STATISTICS = {"min": "<f8", "max": "<f8", "mean": "<f8", "count": "<i8"}
_COLUMNS = ("channel", *_STATISTICS)
_LABEL_BYTES = 100  # the memory that one label, a channel's or element's name, is taken to need


class OverviewTable:
    """Overviews as a table with the columns channel, min, max, mean and count, for any writer."""

    def __init__(self, overviews: Sequence[Overview]) -> None:
        self._overviews = overviews
        self._labels = [labels_of(each.name, each.count.shape[1:]) for each in overviews]
        self.rows = sum(each.count.size for each in overviews)
        self.nbytes = 32 * self.rows + _LABEL_BYTES * sum(map(len, self._labels))
        self.truncated = any(each.truncated for each in overviews)
        width = max((len(labels[-1]) for labels in self._labels), default=1)
        self.dtype = np.dtype(
            [("time", "<M8[ns]"), ("channel", f"<U{width}"), *_STATISTICS.items()]
        )

    def chunks(self, rows: int) -> Iterator[Mapping[str, Series]]:
        """Yield the columns as series, about `rows` rows at a time.

        The first chunk is always empty, so that there is one even if there are no rows.
        """
        yield {name: empty_series(name, Channel(), self.truncated) for name in _COLUMNS}
        for overview, labels in zip(self._overviews, self._labels, strict=True):
            times, step = overview.times.view(np.int64), max(rows // len(labels), 1)
            for start in range(0, len(times), step):
                some = slice(start, start + step)
                timing = Timing([times[some].repeat(len(labels))])
                columns = [np.tile(np.array(labels, object), len(times[some]))]
                columns += [getattr(overview, name)[some].ravel() for name in _STATISTICS]
                yield {
                    name: Series(name, Channel(), timing, values)
                    for name, values in zip(_COLUMNS, columns, strict=True)
                }

    def records(self, chunk: Mapping[str, Series]) -> np.ndarray:
        """Return a chunk from `chunks` as a structured array, for npy."""
        records = np.empty(len(chunk["count"]), self.dtype)
        records["time"] = chunk["count"].times
        for name, series in chunk.items():
            records[name] = series.values
        return records
