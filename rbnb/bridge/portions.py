"""Samples as the bytes that a program reads, with what is needed to time its answers."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import rbnb
from rbnb.bridge.graph import BYTE_ORDERS, Module, matches
from rbnb.bridge.ledger import Ledger
from rbnb.bridge.payloads import Payload
from rbnb.bridge.taskbus.packets import CONTROL, HEADER, MAGIC
from rbnb.model.channel import STRING_DTYPES
from rbnb.model.patterns import Selection
from rbnb.model.timing import Run, anchor_of, time_in

# The attribute by which a channel keeps its packets' path.
PATH = "taskbus_path"

ALL = slice(None)

# The samples of a series that are to be fed.
Cut: TypeAlias = tuple[rbnb.Series, slice]
# An input pin and a path. A plain program has one lane.
Lane: TypeAlias = tuple[str, int]
PLAIN: Lane = "", 0


class Portion(NamedTuple):
    """Whole items. `marks` is their run or has one element for each, unless no one asks."""

    data: bytes | memoryview
    ends: Sequence[int]  # of each item, counted from `start`
    marks: Run | list[Any] | None = None
    start: int = 0

    def split(self, nbytes: int) -> tuple["Portion", "Portion | None"]:
        """After the item that holds the last of so many bytes."""
        count = bisect_left(self.ends, self.start + nbytes) + 1
        if count >= len(self.ends):
            return self, None
        data, end, marks = memoryview(self.data), self.ends[count - 1], self.marks
        head = Portion(
            data[: end - self.start], self.ends[:count], _cut(marks, 0, count), self.start
        )
        rest = _cut(marks, count, len(self.ends))
        return head, Portion(data[end - self.start :], self.ends[count:], rest, end)

    def ends_from(self, offset: int) -> list[int]:
        shift = offset - self.start
        return [end + shift for end in self.ends]


class PlainEncoder:
    """Numbers go raw or as lines, text as lines, and blobs as they are."""

    def __init__(self, module: Module) -> None:
        self._order = BYTE_ORDERS[module.byte_order]
        self._lines = module.lines
        self._timed = bool(module.outputs)
        self.first: Payload | None = None  # the type of the first input

    def patterns(self, channels: Iterable[str]) -> list[str]:
        return list(channels)

    def encode(self, cuts: Iterable[Cut], pins: Any) -> list[Portion]:
        portions = []
        for series, part in cuts:
            values = series.values[part]
            self.first = self.first or Payload(series.dtype, values.shape[1:])
            marks: Sequence[Any] = [None]
            if self._timed:
                marks = _runs(series, part) or [series.times[part].view(np.int64).tolist()]
            for each in marks:
                count = len(values if each is None else each)
                portions.append(Portion(*self._bytes(series.dtype, values[:count]), each))
                values = values[count:]
        return portions

    def enter(self, portion: Portion, offset: int, ledgers: dict[Lane, Ledger]) -> None:
        size, marks = len(portion.data), portion.marks
        ledger = ledgers.get(PLAIN) or Ledger()
        if isinstance(marks, Run):
            ledger.add_samples(marks, offset + size, size)
        elif marks:
            ledger.add(marks, portion.ends_from(offset), size)
        ledgers[PLAIN] = ledger

    def _bytes(self, dtype: str, values: np.ndarray) -> tuple[bytes, Sequence[int]]:
        if dtype == "blob":
            items = values.tolist()
        elif dtype == "text":
            items = [f"{text}\n".encode() for text in values]
        elif self._lines:
            rows = (values.view(np.uint8) if dtype == "bool" else values).reshape(len(values), -1)
            items = [f"{' '.join(row)}\n".encode() for row in rows.astype(str).tolist()]
        else:
            data = values.astype(values.dtype.newbyteorder(self._order), copy=False).tobytes()
            size = len(data) // len(values)
            return data, range(size, len(data) + 1, size)
        return b"".join(items), list(accumulate(map(len, items)))


class PacketEncoder:
    """A channel's part of a frame is one packet, for each pin that reads the channel."""

    first = None

    def __init__(self, module: Module) -> None:
        self._timed = any(each.channel for each in module.outputs)
        self._routes: dict[tuple[str, int], list[tuple[int, Lane]]] = {}
        self._paths: dict[str, dict[str, int]] = {}  # for each pin, of the channels that have none

    def patterns(self, channels: Iterable[str]) -> list[str]:
        return [each for channel in channels for each in (channel, f"{channel}/*")]

    def encode(self, cuts: Iterable[Cut], pins: Any) -> list[Portion]:
        parts: list[bytes] = []
        ends, marks, size, which = [], [], 0, id(pins)
        for series, part in cuts:
            routes = self._routes.get((series.name, which))
            if routes is None:
                routes = self._routes[series.name, which] = self._route(series, pins)
            values, dtype = series.values if part is ALL else series.values[part], series.dtype
            if dtype not in STRING_DTYPES:
                payload = values.tobytes()
            else:
                payload = b"".join(values) if dtype == "blob" else "\n".join(values).encode()
            for subject, lane in routes:
                data = payload + b"\0" if subject == CONTROL else payload
                parts += HEADER.pack(MAGIC, subject, lane[1], len(data)), data
                size += HEADER.size + len(data)
                ends.append(size)
                if self._timed:
                    runs = () if dtype in STRING_DTYPES else _runs(series, part)
                    time = time_in(runs[0], 0) if runs else series.times.item(part.start or 0)
                    marks.append((None if subject == CONTROL else lane, time, len(data), runs))
        return [Portion(b"".join(parts), ends, marks or None)] if ends else []

    def enter(self, portion: Portion, offset: int, ledgers: dict[Lane, Ledger]) -> None:
        assert isinstance(portion.marks, list)
        ends, done = portion.ends_from(offset), 0
        for lane, group in groupby(portion.marks, itemgetter(0)):
            _, times, sizes, runs = zip(*group, strict=True)
            if lane is not None:
                ledger = ledgers.get(lane) or Ledger()
                for run in (run for each in runs for run in each):
                    ledger.add_course(run)
                ledger.add(times, ends[done : done + len(times)], sum(sizes))
                ledgers[lane] = ledger
            done += len(times)

    def _route(self, series: rbnb.Series, pins: Any) -> list[tuple[int, Lane]]:
        name, routes = series.name, list[tuple[int, Lane]]()
        path: Any = series.attributes.get(PATH)
        known = type(path) is int and 0 <= path <= CONTROL
        later_path = known and name.endswith(f"/{path}") and name.count("/") > 1
        names = [name, name.rpartition("/")[0]] if later_path else [name]
        for pin in pins:
            if any(matches(Selection(pin.channels), each) for each in names):
                given = self._paths.setdefault(pin.pin, {})
                own = path if known else given.setdefault(name, len(given))
                routes.append((pin.subject, (pin.pin, 0 if pin.subject == CONTROL else own)))
        return routes


Encoder: TypeAlias = PlainEncoder | PacketEncoder


def _runs(series: rbnb.Series, part: slice) -> list[Run]:
    """Empty unless every sample is in a run."""
    runs = series.runs
    if sum(map(len, runs)) < len(series):
        return []
    if part is ALL:
        return runs
    cut, offset = [], 0
    for run in runs:
        start, stop = max(part.start - offset, 0), min(part.stop - offset, run.count)
        if start < stop:
            cut.append(_cut(run, start, stop))
        offset += run.count
    return cut


def _cut(marks: Any, start: int, stop: int) -> Any:
    if isinstance(marks, Run):
        return Run(anchor_of(marks), marks.rate, marks.first + start, stop - start)
    return marks and marks[start:stop]
