"""Samples as the bytes that a program reads, with what is needed to time its answers."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, groupby, pairwise, repeat
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

import rbnb
from rbnb.bridge.graph import BYTE_ORDERS, Input, Module, matches
from rbnb.bridge.ledger import PLAIN, Lane, Ledger
from rbnb.bridge.payloads import Payload
from rbnb.bridge.portions import Cut, Portion
from rbnb.bridge.taskbus.packets import CONTROL, HEADER, MAGIC
from rbnb.model.channel import STRING_DTYPES
from rbnb.model.column import Buffer, bytes_of
from rbnb.model.patterns import Selection
from rbnb.model.timing import Run, time_in

# The attribute by which a channel keeps its packets' path.
PATH = "taskbus_path"


class PlainEncoder:
    """Numbers go raw or as lines, text as lines, and blobs as they are."""

    sorts_frames = False  # so a batch must not hold two channels

    def __init__(self, module: Module) -> None:
        self._order = BYTE_ORDERS[module.byte_order]
        self._lines = module.lines
        self._timed = bool(module.outputs)
        self.first: Payload | None = None  # the type of the first input

    def patterns(self, channels: Iterable[str]) -> list[str]:
        return list(channels)

    def encode(self, cuts: Iterable[Cut], pins: Sequence[Input]) -> list[Portion]:
        portions = []
        for cut in cuts:
            series, part = cut.series, cut.part
            values = series.values[part]
            self.first = self.first or Payload(series.dtype, values.shape[1:])
            marks: Sequence[Any] = [None]
            if self._timed:
                runs = cut.runs([part.start, part.stop])
                marks = runs[0] if runs else [series.times[part].view(np.int64).tolist()]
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
    sorts_frames = True

    def __init__(self, module: Module) -> None:
        self._timed = any(each.channel for each in module.outputs)
        self._routes: dict[tuple[str, int], list[tuple[int, Lane]]] = {}
        self._paths: dict[str, dict[str, int]] = {}  # for each pin, of the channels that have none

    def patterns(self, channels: Iterable[str]) -> list[str]:
        return [each for channel in channels for each in (channel, f"{channel}/*")]

    def encode(self, cuts: Iterable[Cut], pins: Sequence[Input]) -> list[Portion]:
        packets: list[tuple[int, bytes, Buffer, Any]] = []  # frame, header, payload and mark
        for cut in cuts:
            key = cut.series.name, id(pins)
            if key not in self._routes:
                self._routes[key] = self._route(cut.series, pins)
            payloads, timing = _payloads(cut), _timing(cut) if self._timed else None
            for subject, lane in self._routes[key]:
                control = subject == CONTROL
                own: Sequence[Buffer] = (
                    [b"%s\0" % each for each in payloads] if control else payloads
                )
                sizes = [*map(len, own)]
                headers = [HEADER.pack(MAGIC, subject, lane[1], size) for size in sizes]
                marks: Iterable[Any] = repeat(None)
                if timing:
                    marks = zip(repeat(None if control else lane), *timing, sizes, strict=False)
                packets += zip(cut.numbers, headers, own, marks, strict=False)
        if not packets:
            return []
        packets.sort(key=itemgetter(0))
        ends = [*accumulate([HEADER.size + len(each[2]) for each in packets])]
        data = b"".join(chain.from_iterable(map(itemgetter(1, 2), packets)))
        return [Portion(data, ends, [each[3] for each in packets] if self._timed else None)]

    def enter(self, portion: Portion, offset: int, ledgers: dict[Lane, Ledger]) -> None:
        assert isinstance(portion.marks, list)
        ends, done = portion.ends_from(offset), 0
        for lane, group in groupby(portion.marks, itemgetter(0)):
            _, times, runs, sizes = zip(*group, strict=True)
            if lane is not None:
                ledger = ledgers.get(lane) or Ledger()
                for run in chain.from_iterable(runs):
                    ledger.add_course(run)
                ledger.add(times, ends[done : done + len(times)], sum(sizes))
                ledgers[lane] = ledger
            done += len(times)

    def _route(self, series: rbnb.Series, pins: Sequence[Input]) -> list[tuple[int, Lane]]:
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


def _payloads(cut: Cut) -> Sequence[Buffer]:
    values, dtype, bounds = cut.series.values, cut.series.dtype, cut.bounds
    if dtype not in STRING_DTYPES:
        data, size = bytes_of(values), values.nbytes // len(values)
        return [data[start * size : stop * size] for start, stop in pairwise(bounds)]
    if dtype == "text":
        return ["\n".join(values[start:stop]).encode() for start, stop in pairwise(bounds)]
    if bounds[-1] - bounds[0] == len(cut.numbers):
        return list(values[cut.part])
    return [b"".join(values[start:stop]) for start, stop in pairwise(bounds)]


def _timing(cut: Cut) -> tuple[list[int], Iterable[Sequence[Run]]]:
    """Each frame's first time, and its runs."""
    if cut.series.dtype not in STRING_DTYPES and (runs := cut.runs(cut.bounds)):
        return [time_in(each[0], 0) for each in runs], runs
    return cut.series.times.view(np.int64)[cut.bounds[:-1]].tolist(), [()] * len(cut.numbers)
