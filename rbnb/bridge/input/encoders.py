"""Encodes samples as the bytes that a program reads, and logs their times.

There is one encoder for plain programs and one for Taskbus modules, with the same methods. An
`InputReader` calls `encode`. The `StdinFeeder` calls `log_chunk` just before it writes a chunk, so
that a process's input log holds only what that process was really fed.
"""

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

# The most numbers in a chunk of raw samples, and the most items in any other chunk. The second is
# lower, since lines and packets take far more memory than the samples that they hold.
_MAX_RAW_NUMBERS, _MAX_ITEMS = 1 << 18, 1 << 12

Pins: TypeAlias = tuple[Input, ...]


class PlainEncoder:
    """Encodes for a plain program: numbers raw or as lines, text as lines, blobs unchanged."""

    def __init__(self, module: Module) -> None:
        self._order = BYTE_ORDERS[module.byte_order]
        self._lines = module.lines
        self._timed = bool(module.outputs)  # only output needs the input's times
        self._may_match_lines = module.timing == "auto" and not module.every
        self.first_type: PayloadType | None = None  # the type of the first input

    def encode(self, slices: Sequence[SeriesSlice], pins: Pins) -> Iterator[StdinChunk]:
        """Yield the slices as chunks. A chunk's `time_info` is one run, or one array of times."""
        for part in slices:
            values, dtype = part.series.values, part.series.dtype
            self.first_type = self.first_type or PayloadType(dtype, values.shape[1:])
            raw = not (self._lines or dtype in STRING_DTYPES)
            step = max((_MAX_RAW_NUMBERS if raw else _MAX_ITEMS) * len(values) // values.size, 1)
            end = part.bounds.item(-1)
            for start in range(part.bounds.item(0), end, step):
                stop = min(start + step, end)
                if not self._timed:
                    yield StdinChunk(*self._bytes(dtype, values[start:stop]))
                    continue
                at = start
                for segment in part.timing.slice(start, stop).segments:
                    yield StdinChunk(*self._bytes(dtype, values[at : at + len(segment)]), segment)
                    at += len(segment)

    def log_chunk(self, chunk: StdinChunk, offset: int, logs: dict[InputKey, InputLog]) -> None:
        """Log the times of a chunk's items. `offset` is where it begins in stdin."""
        size, time_info = len(chunk.data), chunk.time_info
        log = logs.get(PLAIN_INPUT) or InputLog()
        if isinstance(time_info, Run):
            log.add_samples(time_info, offset + size, size)
        else:
            log.has_rate = False
            log.add(np.asarray(time_info).tolist(), chunk.ends_from(offset), size)
        if self._may_match_lines and self.first_type and self.first_type.is_lines(self._lines):
            data, bounds = bytes(chunk.data), pairwise([0, *chunk.ends_from(0)])
            log.add_lines(data[start:end] for start, end in bounds)
        logs[PLAIN_INPUT] = log

    def _bytes(self, dtype: str, values: np.ndarray) -> tuple[bytes, Sequence[int]]:
        """Return the bytes of some samples, and the offset at which each sample ends."""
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
    """Encodes for a Taskbus module.

    Each frame of each channel becomes one packet for every input pin that reads the channel.
    """

    first_type = None  # a Taskbus module's outputs never take their type from an input

    def __init__(self, module: Module) -> None:
        self._timed = any(each.channel for each in module.outputs)
        self._routes: dict[tuple[str, Pins], list[tuple[int, InputKey]]] = {}
        # For each pin, the path number assigned to each channel that has no path attribute.
        self._assigned_paths: dict[str, dict[str, int]] = {}

    def encode(self, slices: Sequence[SeriesSlice], pins: Pins) -> Iterator[StdinChunk]:
        """Yield the slices as chunks of packets, in the order of their frames."""
        for group in _in_groups(slices):
            packets = [each for part in group for each in self._packets(part, pins)]
            if packets:
                packets.sort(key=itemgetter(0))
                ends = [*accumulate([HEADER.size + len(each[2]) for each in packets])]
                data = b"".join(chain.from_iterable(map(itemgetter(1, 2), packets)))
                yield StdinChunk(data, ends, [each[3] for each in packets] if self._timed else None)

    def log_chunk(self, chunk: StdinChunk, offset: int, logs: dict[InputKey, InputLog]) -> None:
        """Log each packet's time under its pin and path. Commands are not logged."""
        assert isinstance(chunk.time_info, list)
        ends, done = chunk.ends_from(offset), 0
        for key, group in groupby(chunk.time_info, itemgetter(0)):
            _, times, runs, sizes = zip(*group, strict=True)
            if key is not None:
                log = logs.get(key) or InputLog()
                for run in chain.from_iterable(runs):
                    log.note_run(run)
                log.has_rate &= all(runs)
                log.add(times, ends[done : done + len(times)], sum(sizes))
                logs[key] = log
            done += len(times)

    def _packets(self, part: SeriesSlice, pins: Pins) -> Iterator[tuple[int, bytes, Buffer, Any]]:
        """Yield each packet's frame number, header, payload and time info.

        The time info is the packet's input key, first time, runs and size.
        """
        if (routes := self._routes.get((part.series.name, pins))) is None:
            routes = self._routes[part.series.name, pins] = self._route(part.series, pins)
        payloads, timing = _payloads(part), _frame_times(part) if self._timed else None
        for subject, key in routes:
            control = subject == CONTROL
            own: Sequence[Buffer] = [b"%s\0" % each for each in payloads] if control else payloads
            sizes = [*map(len, own)]
            headers = [HEADER.pack(MAGIC, subject, key[1], size) for size in sizes]
            time_info: Iterable[Any] = repeat(None)
            if timing:
                time_info = zip(repeat(None if control else key), *timing, sizes, strict=False)
            yield from zip(part.numbers.tolist(), headers, own, time_info, strict=False)

    def _route(self, series: rbnb.Series, pins: Pins) -> list[tuple[int, InputKey]]:
        """Return the subject and the input key of each pin that reads this series.

        An input key is a pin's name and a path number. A channel that a Taskbus module wrote keeps
        the path that it was written on. Other channels get paths from 0 up, on each pin.
        """
        name, routes = series.name, list[tuple[int, InputKey]]()
        path: Any = series.attributes.get(PATH_ATTRIBUTE)
        known = type(path) is int and 0 <= path <= CONTROL
        # A pin that reads CHANNEL also reads CHANNEL/PATH.
        is_extra_path = known and name.endswith(f"/{path}") and name.count("/") > 1
        names = [name, name.rpartition("/")[0]] if is_extra_path else [name]
        for pin in pins:
            if any(matches(Selection(pin.channels), each) for each in names):
                given = self._assigned_paths.setdefault(pin.pin, {})
                own = path if known else given.setdefault(name, len(given))
                routes.append((pin.subject, (pin.pin, 0 if pin.subject == CONTROL else own)))
        return routes


Encoder: TypeAlias = PlainEncoder | PacketEncoder


def _in_groups(slices: Sequence[SeriesSlice]) -> Iterator[Sequence[SeriesSlice]]:
    """Split slices by frame number into groups of about `_MAX_ITEMS` packets at most."""
    if sum(len(part.numbers) for part in slices) <= _MAX_ITEMS:
        yield slices
        return
    numbers = np.sort(np.concatenate([part.numbers for part in slices]))
    for start, stop in pairwise([*numbers[::_MAX_ITEMS], numbers[-1] + 1]):
        yield [part for each in slices if (part := each.of_frames(start, stop))]


def _payloads(part: SeriesSlice) -> Sequence[Buffer]:
    """Return the payload of each frame in a slice."""
    values, dtype, bounds = part.series.values, part.series.dtype, part.bounds.tolist()
    if dtype not in STRING_DTYPES:
        data, size = bytes_of(values), values.nbytes // len(values)
        return [data[start * size : stop * size] for start, stop in pairwise(bounds)]
    if dtype == "text":
        return ["\n".join(values[start:stop]).encode() for start, stop in pairwise(bounds)]
    if bounds[-1] - bounds[0] == len(part.numbers):
        return list(values[bounds[0] : bounds[-1]])
    return [b"".join(values[start:stop]) for start, stop in pairwise(bounds)]


def _frame_times(part: SeriesSlice) -> tuple[list[int], Sequence[Sequence[Run]]]:
    """Return the first time of each frame in a slice, and each frame's runs."""
    timing = part.timing
    if part.series.dtype in STRING_DTYPES or not part.series.runs:
        return part.series.times.view(np.int64)[part.bounds[:-1]].tolist(), [()] * len(part.numbers)
    frames = [timing.slice(start, stop) for start, stop in pairwise(part.bounds.tolist())]
    runs = [[each for each in frame.segments if isinstance(each, Run)] for frame in frames]
    return [frame.first for frame in frames], runs
