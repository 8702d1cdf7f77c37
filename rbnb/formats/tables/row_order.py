"""Sorts a table's rows by time, in bounded memory. Rows with equal times keep their order."""

from collections.abc import Iterable, Iterator

import numpy as np

from rbnb.formats.tables.row_buffer import ParsedRows, RowBuffer, Samples
from rbnb.model.times import Int64s


def sorted_rows(chunks: Iterable[ParsedRows]) -> RowBuffer:
    """Sort each chunk, and merge them in pairs, then those in pairs, and so on."""
    stack: list[RowBuffer] = []
    largest = 0

    def merge_top() -> None:
        later, earlier, both = stack.pop(), stack.pop(), RowBuffer()
        for rows in _merged(earlier.read(False), later.read(False)):
            order = rows.times.argsort(kind="stable")
            for part in np.array_split(order, len(order) // (2 * largest) + 1):
                both.add(_take(rows, part))
        stack.append(both)

    for number, rows in enumerate(chunks, 1):
        largest = max(largest, len(rows.times))
        stack.append(RowBuffer())
        stack[-1].add(_take(rows, rows.times.argsort(kind="stable")))
        while len(stack) > number.bit_count():
            merge_top()
    while len(stack) > 1:
        merge_top()
    return stack[0] if stack else RowBuffer()


def _merged(earlier: Iterator[ParsedRows], later: Iterator[ParsedRows]) -> Iterator[ParsedRows]:
    """Join two sorted sequences. Each chunk follows the last in time, but is yet to be sorted."""
    left, right = next(earlier, None), next(later, None)
    while left and right:
        if left.times[-1] <= right.times[-1]:
            due, right = _split(right, right.times.searchsorted(left.times[-1], "left"))
            yield _joined(left, due)
            left = next(earlier, None)
        else:
            due, left = _split(left, left.times.searchsorted(right.times[-1], "right"))
            yield _joined(due, right)
            right = next(later, None)
    yield from filter(None, [left, right])
    yield from earlier if left else later


def _split(rows: ParsedRows, count: np.intp) -> tuple[ParsedRows, ParsedRows]:
    return _take(rows, np.arange(count)), _take(rows, np.arange(count, len(rows.times)))


def _take(rows: ParsedRows, chosen: Int64s) -> ParsedRows:
    samples = {}
    for index, (present, values) in rows.samples.items():
        kept = None if present is None else present[chosen]
        places = chosen if present is None else present.cumsum()[chosen[kept]] - 1
        if len(places):
            samples[index] = Samples(kept, values[places])
    return ParsedRows(rows.lines[chosen], rows.times[chosen], rows.zoned[chosen], samples)


def _joined(*parts: ParsedRows) -> ParsedRows:
    samples = {}
    for index in sorted({index for rows in parts for index in rows.samples}):
        masks, values = [], []
        for rows in parts:
            own = rows.samples.get(index)
            mask = own.present if own else None
            masks.append(np.full(len(rows.times), bool(own)) if mask is None else mask)
            values += [own.values] if own else []
        present = np.concatenate(masks)
        samples[index] = Samples(None if present.all() else present, np.concatenate(values))
    lines, times, zoned = (np.concatenate([rows[at] for rows in parts]) for at in range(3))
    return ParsedRows(lines, times, zoned, samples)
