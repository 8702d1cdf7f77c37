"""Samples as the bytes that a program reads, with what is needed to time its answers."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, groupby, pairwise, repeat
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

import rbnb
from rbnb.bridge.graph.payload_types import PayloadType
from rbnb.bridge.graph.spec import BYTE_ORDERS, Input, Module, matches
from rbnb.bridge.input.chunks import SeriesSlice, StdinChunk
from rbnb.bridge.output.ring_writer import PATH_ATTRIBUTE
from rbnb.bridge.taskbus.packets import CONTROL, HEADER, MAGIC
from rbnb.bridge.timing.input_log import PLAIN_INPUT, InputKey, InputLog
from rbnb.model.channel import STRING_DTYPES
from rbnb.model.column import Buffer, bytes_of
from rbnb.model.patterns import Selection
from rbnb.model.timing import Run

# The most in one portion. Text and packets take far more memory than the samples that they hold.
_RAW_NUMBERS, _ITEMS = 1 << 18, 1 << 12

Pins: TypeAlias = tuple[Input, ...]


class PlainEncoder:
    """Numbers go raw or as lines, text as lines, and blobs as they are."""

    sorts_frames = False  # so a batch must not hold two channels

    def __init__(self, module: Module) -> None:
        self._order = BYTE_ORDERS[module.byte_order]
        self._lines = module.lines
        self._timed = bool(module.outputs)
        self._guesses = module.timing == "auto" and not module.every
        self.first: PayloadType | None = None  # the type of the first input

    @property
    def feeds_lines(self) -> bool:
        return self.first is not None and self.first.is_lines(self._lines)

    def patterns(self, channels: Iterable[str]) -> list[str]:
        return list(channels)

    def encode(self, cuts: Sequence[SeriesSlice], pins: Pins) -> Iterator[StdinChunk]:
        for cut in cuts:
            values, dtype = cut.series.values, cut.series.dtype
            self.first = self.first or PayloadType(dtype, values.shape[1:])
            raw = not (self._lines or dtype in STRING_DTYPES)
            step = max((_RAW_NUMBERS if raw else _ITEMS) * len(values) // values.size, 1)
            end = cut.bounds.item(-1)
            for start in range(cut.bounds.item(0), end, step):
                stop = min(start + step, end)
                if not self._timed:
                    yield StdinChunk(*self._bytes(dtype, values[start:stop]))
                    continue
                at = start
                for segment in cut.timing.slice(start, stop).segments:
                    yield StdinChunk(*self._bytes(dtype, values[at : at + len(segment)]), segment)
                    at += len(segment)

    def enter(self, portion: StdinChunk, offset: int, ledgers: dict[InputKey, InputLog]) -> None:
        size, marks = len(portion.data), portion.marks
        ledger = ledgers.get(PLAIN_INPUT) or InputLog()
        if isinstance(marks, Run):
            ledger.add_samples(marks, offset + size, size)
        else:
            ledger.has_rate = False
            ledger.add(np.asarray(marks).tolist(), portion.ends_from(offset), size)
        if self._guesses and self.feeds_lines:
            data, bounds = bytes(portion.data), pairwise([0, *portion.ends_from(0)])
            ledger.add_lines(data[start:end] for start, end in bounds)
        ledgers[PLAIN_INPUT] = ledger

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
        self._routes: dict[tuple[str, Pins], list[tuple[int, InputKey]]] = {}
        self._paths: dict[str, dict[str, int]] = {}  # for each pin, of the channels that have none

    def patterns(self, channels: Iterable[str]) -> list[str]:
        return [each for channel in channels for each in (channel, f"{channel}/*")]

    def encode(self, cuts: Sequence[SeriesSlice], pins: Pins) -> Iterator[StdinChunk]:
        for group in _in_groups(cuts):
            packets = [each for cut in group for each in self._packets(cut, pins)]
            if packets:
                packets.sort(key=itemgetter(0))
                ends = [*accumulate([HEADER.size + len(each[2]) for each in packets])]
                data = b"".join(chain.from_iterable(map(itemgetter(1, 2), packets)))
                yield StdinChunk(data, ends, [each[3] for each in packets] if self._timed else None)

    def enter(self, portion: StdinChunk, offset: int, ledgers: dict[InputKey, InputLog]) -> None:
        assert isinstance(portion.marks, list)
        ends, done = portion.ends_from(offset), 0
        for lane, group in groupby(portion.marks, itemgetter(0)):
            _, times, runs, sizes = zip(*group, strict=True)
            if lane is not None:
                ledger = ledgers.get(lane) or InputLog()
                for run in chain.from_iterable(runs):
                    ledger.add_course(run)
                ledger.has_rate &= all(runs)
                ledger.add(times, ends[done : done + len(times)], sum(sizes))
                ledgers[lane] = ledger
            done += len(times)

    def _packets(self, cut: SeriesSlice, pins: Pins) -> Iterator[tuple[int, bytes, Buffer, Any]]:
        """Each one's frame, header, payload and mark."""
        key = cut.series.name, pins
        if key not in self._routes:
            self._routes[key] = self._route(cut.series, pins)
        payloads, timing = _payloads(cut), _timing(cut) if self._timed else None
        for subject, lane in self._routes[key]:
            control = subject == CONTROL
            own: Sequence[Buffer] = [b"%s\0" % each for each in payloads] if control else payloads
            sizes = [*map(len, own)]
            headers = [HEADER.pack(MAGIC, subject, lane[1], size) for size in sizes]
            marks: Iterable[Any] = repeat(None)
            if timing:
                marks = zip(repeat(None if control else lane), *timing, sizes, strict=False)
            yield from zip(cut.numbers.tolist(), headers, own, marks, strict=False)

    def _route(self, series: rbnb.Series, pins: Pins) -> list[tuple[int, InputKey]]:
        name, routes = series.name, list[tuple[int, InputKey]]()
        path: Any = series.attributes.get(PATH_ATTRIBUTE)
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


def _in_groups(cuts: Sequence[SeriesSlice]) -> Iterator[Sequence[SeriesSlice]]:
    if sum(len(cut.numbers) for cut in cuts) <= _ITEMS:
        yield cuts
        return
    numbers = np.sort(np.concatenate([cut.numbers for cut in cuts]))
    for start, stop in pairwise([*numbers[::_ITEMS], numbers[-1] + 1]):
        yield [part for cut in cuts if (part := cut.of_frames(start, stop))]


def _payloads(cut: SeriesSlice) -> Sequence[Buffer]:
    values, dtype, bounds = cut.series.values, cut.series.dtype, cut.bounds.tolist()
    if dtype not in STRING_DTYPES:
        data, size = bytes_of(values), values.nbytes // len(values)
        return [data[start * size : stop * size] for start, stop in pairwise(bounds)]
    if dtype == "text":
        return ["\n".join(values[start:stop]).encode() for start, stop in pairwise(bounds)]
    if bounds[-1] - bounds[0] == len(cut.numbers):
        return list(values[bounds[0] : bounds[-1]])
    return [b"".join(values[start:stop]) for start, stop in pairwise(bounds)]


def _timing(cut: SeriesSlice) -> tuple[list[int], Sequence[Sequence[Run]]]:
    """Each frame's first time, and its runs."""
    timing = cut.timing
    if cut.series.dtype in STRING_DTYPES or not cut.series.runs:
        return cut.series.times.view(np.int64)[cut.bounds[:-1]].tolist(), [()] * len(cut.numbers)
    frames = [timing.slice(start, stop) for start, stop in pairwise(cut.bounds.tolist())]
    runs = [[each for each in frame.segments if isinstance(each, Run)] for frame in frames]
    return [frame.first for frame in frames], runs
