"""From rings to a module's inlet: live, skipping ahead, or a window of the past."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from time import monotonic
from typing import Any

import numpy as np

import rbnb
from rbnb.bridge.graph.spec import Input, Module, ServerSpec, matches
from rbnb.bridge.input.chunks import SeriesSlice
from rbnb.bridge.input.encoders import Encoder
from rbnb.bridge.input.stdin_queue import StdinQueue
from rbnb.bridge.output.ring_writer import UNFIT_ATTRIBUTE, ModuleWriter
from rbnb.bridge.report import Report
from rbnb.model.names import source_of
from rbnb.model.patterns import Selection
from rbnb.model.times import MAX_TIME, MIN_TIME, to_time
from rbnb.model.window import Window

_GATHER_BYTES = 512 << 10
_GATHER_FRAMES = 2000
_SETTLE_SECONDS = 1.0


class InputReader(ABC):
    """One stream or several, for the inputs that share a server and a mode."""

    endless = False  # more may come, whatever the other modules do

    def __init__(
        self,
        module: Module,
        pins: Sequence[Input],
        server: ServerSpec,
        encoder: Encoder,
        inlet: StdinQueue,
        report: Report,
    ) -> None:
        self._module = module
        self._pins = tuple(pins)
        self._encoder = encoder
        self._inlet = inlet
        self._report = report
        self._named = [channel for pin in pins for channel in pin.channels]
        self._patterns = encoder.patterns(self._named)
        self._monitors = pins[0].monitor
        self._selection = Selection(self._patterns)
        # Batches are several times as quick, but a monitor chooses frame by frame.
        lone = len(self._patterns) == 1 and not self._selection.has_wildcards
        self._batches = (lone or encoder.sorts_frames) and not self._monitors
        self._sink = rbnb.Sink(**server._asdict())

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def run(self) -> None: ...

    @abstractmethod
    def caught_up(self) -> bool:
        """All that there is so far has been put into the inlet."""

    def close(self) -> None:
        self._sink.close()

    def _put(self, cuts: list[SeriesSlice]) -> None:
        self._inlet.put(self._encoder.encode([*filter(self._is_wanted, cuts)], self._pins))

    def _is_wanted(self, cut: SeriesSlice) -> bool:
        name = cut.series.name
        return (
            not name.endswith("/unfit")
            or name in self._named
            or UNFIT_ATTRIBUTE not in cut.series.attributes
        )


class LiveInputReader(InputReader):
    """Follows the `writers` of the graph to their last frames or, with none, for ever."""

    def __init__(self, *shared: Any, writers: Sequence[ModuleWriter] | None) -> None:
        super().__init__(*shared)
        self.endless = writers is None
        self._writers = writers or ()
        # For each source, the next frame. A monitor would begin with one of an earlier run.
        self._next = {
            name: ring.first for each in self._writers for name, ring in each.rings.items()
        }
        self._firsts = dict(self._next)
        self._lossy, self._moved = self._monitors, monotonic()
        self._busy = False
        self._lows: dict[str, int] = {}
        self._skipped = self._lost = 0

    def open(self) -> None:
        if self._monitors:
            self._stream = self._sink.monitor(self._patterns, max_lag=self._module.max_lag)
        elif self.endless and (window := self._module.window):
            lows = _lows(self._sink.channels(self._patterns), window)
            self._lows = {name: low for name, low in lows.items() if low > MIN_TIME}
            self._stream = self._sink.subscribe(self._patterns, start=_start(lows, window))
        else:
            self._stream = self._sink.subscribe(self._patterns)
        for name in self._named if self.endless else ():
            if not self._sink.channels(name):
                self._report.tell(f"waiting for {name}, which does not exist yet")

    def run(self) -> None:
        with suppress(StopIteration, rbnb.Closed):
            while True:
                self._gather(self._inlet.await_hunger() if self._monitors else _GATHER_BYTES)

    def caught_up(self) -> bool:
        if self.endless or self._busy:
            return False
        for writer in self._writers:
            for channel, outlet in writer.outlets.copy().items():
                source = source_of(channel)
                if outlet.last_frame >= self._next[source] and matches(self._selection, channel):
                    return self._is_gone(source, outlet.last_frame)
        return True

    def close(self) -> None:
        super().close()
        if self._skipped:
            self._report.tell(f"it skipped {self._skipped:,} frames to keep up")
        if self._lost:
            self._report.tell(f"it lost {self._lost:,} frames of input in all")
        for writer in self._writers:
            for channel, paths in writer.paths.copy().items():
                read = [matches(self._selection, each.channel) for each in paths.copy().values()]
                if matches(self._selection, channel) and not all(read):
                    self._report.tell(f"it was not fed the later paths of {channel}, {channel}/*")

    def _gather(self, room: int) -> None:
        stream, cuts, reached = self._stream, list[SeriesSlice](), dict[str, int]()
        try:
            frame: rbnb.ChannelMap | None = next(stream.batches() if self._batches else stream)
            self._busy = True
            while frame is not None:
                source, number = frame.source or "", frame.frames[-1]  # type: ignore[index]
                reached[source] = number + 1
                if not (self._monitors and number < self._firsts.get(source, 0)):
                    for cut in SeriesSlice.all_of(frame, batch=self._batches):
                        room -= _size(cut.series)
                        cuts.append(cut)
                if room <= 0 or self._batches or len(cuts) >= _GATHER_FRAMES:
                    break
                frame = stream.get(0)
        except (rbnb.Overrun, rbnb.Damaged) as loss:
            self._lossy = True
            self._lost += getattr(loss, "lost", None) or 0
            remedy = "; a larger ring would have kept them" * isinstance(loss, rbnb.Overrun)
            self._report.fault("losses of input", f"{loss}{remedy}")
        if self._lows:
            cuts = [rest for cut in cuts if (rest := _from(cut, self._lows.get(cut.series.name)))]
        self._put(cuts)
        self._skipped = stream.skipped if self._monitors else 0
        self._next.update(reached)
        self._busy, self._moved = False, monotonic()

    def _is_gone(self, source: str, frame: int) -> bool:
        """A frame that its ring has dropped or never got will not come. That has been reported."""
        lossy = self._lossy or any(writer.failed for writer in self._writers)
        if lossy and monotonic() - self._moved > _SETTLE_SECONDS:
            self._moved = monotonic()
            with suppress(rbnb.Error):
                held = self._sink.sources(source, timeout=_SETTLE_SECONDS)
                if not (held and frame in held[0].frames) and self._stream.connected:
                    self._next[source] = frame + 1
        return False


@dataclass(slots=True)
class _Span:
    """A channel's part of a window, up to and with so many samples at its last time."""

    low: int
    high: int
    at_high: int


class WindowInputReader(InputReader):
    """Frames cut to the sample, with those of several sources merged by time."""

    def open(self) -> None:
        window, self._done = self._module.window, False
        assert window
        for name in self._named:
            if Selection(name).has_wildcards:
                if not self._sink.channels(name):
                    raise rbnb.NotFound(f"no channel matches {name!r}")
            else:
                self._sink.request(name, start=0, end=0)  # to refuse it, with the near names
        channels = self._sink.channels(self._patterns)
        lows, sources = _lows(channels, window), dict[str, dict[str, _Span]]()
        for info in channels:
            if span := self._span(info, lows.get(info.name, MIN_TIME), window.end):
                sources.setdefault(source_of(info.name), {})[info.name] = span
        if not sources:
            self._report.tell("the window has no samples")
        self._batches = self._batches and len(sources) == 1
        self._frames = []
        for spans in sources.values():
            start = _start({name: span.low for name, span in spans.items()}, window)
            stream = self._sink.subscribe(list(spans), start=start)
            self._frames.append(_cuts(stream, spans, self._batches))

    def run(self) -> None:
        cuts, size = list[SeriesSlice](), 0
        try:
            for _, more in heapq.merge(*self._frames, key=itemgetter(0)):
                cuts += more
                size += sum(_size(cut.series) for cut in more)
                if self._batches or size >= _GATHER_BYTES or len(cuts) >= _GATHER_FRAMES:
                    self._put(cuts)
                    cuts, size = [], 0
        except (rbnb.Overrun, rbnb.Damaged) as loss:
            self._report.fail(f"its window is cut short: {loss}")
        self._put(cuts)
        self._done = True

    def caught_up(self) -> bool:
        return self._done

    def _span(self, info: rbnb.ChannelInfo, low: int, end: int | None) -> _Span | None:
        if info.newest is None:
            return None
        name, high = info.name, to_time(info.newest)
        if end is not None and end <= high:
            if info.oldest is None or end <= to_time(info.oldest):
                return None
            before = self._sink.request(name, reference="previous", start=_moment(end))[name]
            high = to_time(before.times[0]) if len(before) else MIN_TIME
        if high < low:
            return None
        chunks = self._sink.request_chunks(name, start=_moment(high), end=_moment(high + 1))
        count = sum(len(chunk[name]) for chunk in chunks)
        return _Span(low, high, count) if count else None


def _cuts(
    stream: rbnb.Stream, spans: dict[str, _Span], batches: bool
) -> Iterator[tuple[int, list[SeriesSlice]]]:
    """Of each frame or batch, with their first time."""
    for frames in stream.batches() if batches else stream:
        cuts, first = [], MAX_TIME
        for cut in SeriesSlice.all_of(frames, batch=batches):
            if not (span := spans.get(cut.series.name)):
                continue
            timing = cut.timing
            start, near, stop = map(timing.count_before, (span.low, span.high, span.high + 1))
            stop = min(stop, near + span.at_high)
            span.at_high -= stop - near
            if not span.at_high or stop < timing.count:
                del spans[cut.series.name]
            if start < stop:
                cuts.append(cut.of_samples(start, stop))
                first = min(first, timing.at(start))
        if cuts:
            yield first, cuts
        if not spans:
            return


def _lows(channels: Sequence[rbnb.ChannelInfo], window: Window) -> dict[str, int]:
    """The first time of each channel's window, as a request has it."""
    newest = {each.name: None if each.newest is None else to_time(each.newest) for each in channels}
    firsts = {name: window.first_time(time) for name, time in newest.items()}
    return {name: first for name, first in firsts.items() if first is not None}


def _start(lows: Mapping[str, int], window: Window) -> "str | np.datetime64":
    low = min(lows.values(), default=MIN_TIME) if window.start is None else window.start
    return "oldest" if low == MIN_TIME else _moment(low)


def _from(cut: SeriesSlice, low: int | None) -> SeriesSlice | None:
    start = 0 if low is None else cut.timing.count_before(low)
    return cut.of_samples(start, len(cut.series)) if start < len(cut.series) else None


def _size(series: rbnb.Series) -> int:
    values = series.values
    return sum(map(len, values)) + 1 if values.dtype.hasobject else values.nbytes


def _moment(time: int) -> np.datetime64:
    return np.datetime64(min(time, MAX_TIME), "ns")
