"""Reads a module's inputs from their rings into its stdin queue, live or over a window."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from time import monotonic
from typing import Any

import numpy as np

import rbnb
from rbnb.bridge.graph.spec import Input, Module, ServerSpec, matches
from rbnb.bridge.input.chunks import SeriesSlice
from rbnb.bridge.input.encoders import Encoder
from rbnb.bridge.input.sorted_window import SortedWindow
from rbnb.bridge.input.stdin_queue import StdinQueue
from rbnb.bridge.input.time_order import TimeOrder
from rbnb.bridge.output.ring_writer import UNFIT_ATTRIBUTE, ModuleWriter
from rbnb.bridge.report import Report
from rbnb.model.names import source_of
from rbnb.model.patterns import Selection
from rbnb.model.times import MAX_TIME, MIN_TIME, to_time
from rbnb.model.window import Window

# Frames are gathered up to these limits, and then encoded together.
_GATHER_BYTES = 512 << 10
_GATHER_FRAMES = 2000
# After a loss, a reader waits this long for a frame before it asks whether the ring still has it.
_LOSS_WAIT_SECONDS = 1.0


@dataclass(eq=False)
class InputReader(ABC):
    """Reads some of a module's inputs into its stdin queue, in a thread of its own.

    A reader's inputs are all on one server, and either all of them are monitors or none is. A
    monitor is an input that skips ahead when the program is slow.
    """

    endless = False  # whether more may come even after all other modules have ended

    module: Module
    pins: tuple[Input, ...]
    server: ServerSpec
    encoder: Encoder
    stdin_queue: StdinQueue
    report: Report

    def __post_init__(self) -> None:
        self._given_patterns = self._patterns = [each for pin in self.pins for each in pin.channels]
        if self.module.taskbus:  # a pin's further paths are stored in CHANNEL/PATH
            self._patterns = [each for name in self._given_patterns for each in (name, f"{name}/*")]
        self._monitors = self.pins[0].monitor
        self._selection = Selection(self._patterns)
        # Reading in batches is several times as quick as frame by frame. A monitor cannot do it,
        # since it skips single frames. A plain program can only if it has one channel, since only
        # `PacketEncoder` puts the channels of a batch back in the order of their frames.
        lone = len(self._patterns) == 1 and not self._selection.has_wildcards
        self._batches = (lone or self.module.taskbus) and not self._monitors
        self._sink = rbnb.Sink(**self.server._asdict())

    @abstractmethod
    def open(self) -> None:
        """Subscribe. This is called before any program starts."""

    @abstractmethod
    def run(self) -> None:
        """Queue frames until the input ends, or the reader is closed."""

    @abstractmethod
    def caught_up(self) -> bool:
        """Return whether all the input that exists so far has been queued."""

    def close(self) -> None:
        self._sink.close()

    def _put(self, slices: list[SeriesSlice]) -> None:
        self.stdin_queue.put(self.encoder.encode([*filter(self._is_wanted, slices)], self.pins))

    def _put_sorted(self, window: SortedWindow) -> None:
        try:
            for slices in window.slices(interleave=not (self.module.taskbus or window.is_lone)):
                self._put(slices)
                if self.stdin_queue.ended:
                    return
        except (rbnb.Overrun, rbnb.Damaged) as loss:
            self.report.fail(f"its window is cut short: {loss}")

    def _is_wanted(self, part: SeriesSlice) -> bool:
        """Return whether to feed a slice. CHANNEL/unfit is fed only if it is named exactly."""
        is_unfit = part.series.name.endswith("/unfit") and UNFIT_ATTRIBUTE in part.series.attributes
        return not is_unfit or part.series.name in self._given_patterns


class LiveInputReader(InputReader):
    """Reads frames as they are written: all of them, or only fresh ones for a monitor.

    `writers` belong to the modules that feed these inputs. The reader has caught up when it has
    read the last frames that they wrote. For inputs from outside the graph, `writers` is None, and
    the reader never counts as caught up.
    """

    def __init__(self, *shared: Any, writers: Sequence[ModuleWriter] | None) -> None:
        super().__init__(*shared)
        self.endless = writers is None
        self._writers = writers or ()
        # The number of the next frame to read from each source.
        self._next_frames = {
            name: ring.first for each in self._writers for name, ring in each.rings.items()
        }
        # A monitor may be sent frames from before the graph started. Those have lower numbers than
        # these, and are dropped.
        self._first_frames = dict(self._next_frames)
        self._lossy, self._last_progress = self._monitors, monotonic()
        self._busy = False  # some frames are read, but not queued yet
        # With a window and `follow`: each channel's samples before this time are dropped.
        self._first_times: dict[str, int] = {}
        self._skipped = self._lost = 0
        self._order = TimeOrder(self.module, self.report)
        # A past that is read by a request, and each ring's end just after that request was made.
        self._past: SortedWindow | None = None
        self._past_ends: dict[str, int] = {}

    def open(self) -> None:
        if self._monitors:
            self._stream = self._sink.monitor(self._patterns, max_lag=self.module.max_lag)
        elif self.endless and (window := self.module.window):
            channels = self._sink.channels(self._patterns)
            first_times = _first_times(channels, window)
            self._first_times = {name: low for name, low in first_times.items() if low > MIN_TIME}
            if any(each.corrected for each in channels):
                self._stream = self._sink.subscribe(self._patterns)
                self._past = SortedWindow(self._sink, channels, window)
                rings = self._sink.sources([*{source_of(each.name) for each in channels}])
                self._past_ends = {each.name: each.frames.stop for each in rings}
            else:
                start = _stream_start(first_times, window)
                self._stream = self._sink.subscribe(self._patterns, start=start)
        else:
            self._stream = self._sink.subscribe(self._patterns)
        for name in self._given_patterns if self.endless else ():
            if not self._sink.channels(name):
                self.report.note(f"waiting for {name}, which does not exist yet")

    def run(self) -> None:
        with suppress(StopIteration, rbnb.Closed):
            if self._past:
                self._put_sorted(self._past)
                self._order.go_on_from(self._past, self._past_ends)
            while True:
                budget = self.stdin_queue.wait_until_drained() if self._monitors else _GATHER_BYTES
                self._read_some(budget)

    def caught_up(self) -> bool:
        if self.endless or self._busy:
            return False
        for writer in self._writers:
            for channel, out in writer.channel_writers.copy().items():
                source, last = source_of(channel), out.last_frame
                if last >= self._next_frames[source] and matches(self._selection, channel):
                    self._skip_if_lost(source, last)
                    return False
        return True

    def close(self) -> None:
        """Close the connection, and report the input that was skipped, lost or left out."""
        super().close()
        if self._skipped:
            self.report.note(f"it skipped {self._skipped:,} frames to keep up")
        if self._lost:
            self.report.note(f"it lost {self._lost:,} frames of input in all")
        self._order.summarize()
        for writer in self._writers:
            for channel, paths in writer.paths.copy().items():
                read = [matches(self._selection, each.channel) for each in paths.copy().values()]
                if matches(self._selection, channel) and not all(read):
                    self.report.note(f"it was not fed the later paths of {channel}, {channel}/*")

    def _read_some(self, budget: int) -> None:
        """Wait for a frame, and queue it with others that have arrived, up to `budget` bytes."""
        stream, slices, reached = self._stream, list[SeriesSlice](), dict[str, int]()
        try:
            frame: rbnb.ChannelMap | None = next(stream.batches() if self._batches else stream)
            self._busy = True
            while frame is not None:
                source, number = frame.source or "", frame.frames[-1]  # type: ignore[index]
                reached[source] = number + 1
                if not (self._monitors and number < self._first_frames.get(source, 0)):
                    for part in self._slices_of(frame):
                        budget -= _size(part.series)
                        slices.append(part)
                if budget <= 0 or self._batches or len(slices) >= _GATHER_FRAMES:
                    break
                frame = stream.get(0)
        except (rbnb.Overrun, rbnb.Damaged) as loss:
            self._lossy = True
            self._lost += getattr(loss, "lost", None) or 0
            remedy = "; a larger ring would have kept them" * isinstance(loss, rbnb.Overrun)
            self.report.fault("losses of input", f"{loss}{remedy}")
        self._put(slices)
        self._skipped = stream.skipped if self._monitors else 0
        self._next_frames.update(reached)
        self._busy, self._last_progress = False, monotonic()

    def _slices_of(self, frames: rbnb.ChannelMap) -> Iterable[SeriesSlice]:
        """Return what is to be fed of a frame, or of a batch."""
        slices: Iterable[SeriesSlice] = SeriesSlice.all_of(frames, batch=self._batches)
        if not self.endless:  # all that another module has written is its output, in that order
            return () if frames.backfill else slices
        if self._first_times:
            slices = [rest for part in slices if (rest := _since(part, self._first_times))]
        return self._order.kept(frames, slices)

    def _skip_if_lost(self, source: str, frame: int) -> None:
        """Stop waiting for a frame that its ring has dropped or never received.

        The loss has been reported already, by this reader or by the frame's writer.
        """
        lossy = self._lossy or any(writer.failed or writer.repeats for writer in self._writers)
        if lossy and monotonic() - self._last_progress > _LOSS_WAIT_SECONDS:
            self._last_progress = monotonic()
            for writer in filter(attrgetter("repeats"), self._writers):
                writer.recount()  # a frame of only repeats got no number
            with suppress(rbnb.Error):
                held = self._sink.sources(source, timeout=_LOSS_WAIT_SECONDS)
                if not (held and frame in held[0].frames) and self._stream.connected:
                    self._next_frames[source] = frame + 1


@dataclass(slots=True)
class _ChannelRange:
    """The samples of one channel that lie in a window: those with `low <= time <= high`.

    `at_high` counts the samples at the time `high` that are still to be read. Several samples can
    share a time, so this count shows when the channel is finished.
    """

    low: int
    high: int
    at_high: int


class WindowInputReader(InputReader):
    """Reads a window of the past, cut to the sample, and then ends.

    It uses a subscription, since the answer to a request would not show the frames' boundaries. The
    frames of several sources are merged by time. If a channel has late or hidden samples, its
    frames are not its window, and a `SortedWindow` is read instead.
    """

    def open(self) -> None:
        """Find each channel's range in the window, and open one subscription for each source."""
        window, self._done = self.module.window, False
        assert window
        for name in self._given_patterns:
            if not Selection(name).has_wildcards:
                # If the channel is missing, this raises an error that suggests similar names.
                self._sink.request(name, start=0, end=0)
            elif not self._sink.channels(name):
                raise rbnb.NotFound(f"no channel matches {name!r}")
        channels, self._sorted = self._sink.channels(self._patterns), None
        if any(each.corrected for each in channels):
            self._sorted = SortedWindow(self._sink, channels, window)
            return
        first_times, sources = _first_times(channels, window), dict[str, dict[str, _ChannelRange]]()
        for info in channels:
            if limits := self._find_range(info, first_times.get(info.name, MIN_TIME), window.end):
                sources.setdefault(source_of(info.name), {})[info.name] = limits
        if not sources:
            self.report.note("the window has no samples")
        self._batches = self._batches and len(sources) == 1
        self._frames = []
        for ranges in sources.values():
            start = _stream_start({name: limits.low for name, limits in ranges.items()}, window)
            stream = self._sink.subscribe(list(ranges), start=start)
            self._frames.append(_slices_in_window(stream, ranges, self._batches))

    def run(self) -> None:
        if self._sorted:
            self._put_sorted(self._sorted)
            if not self._sorted.last_times:
                self.report.note("the window has no samples")
        else:
            self._put_frames()
        self._done = True

    def _put_frames(self) -> None:
        slices, size = list[SeriesSlice](), 0
        try:
            for _, more in heapq.merge(*self._frames, key=itemgetter(0)):
                slices += more
                size += sum(_size(part.series) for part in more)
                if self._batches or size >= _GATHER_BYTES or len(slices) >= _GATHER_FRAMES:
                    self._put(slices)
                    slices, size = [], 0
        except (rbnb.Overrun, rbnb.Damaged) as loss:
            self.report.fail(f"its window is cut short: {loss}")
        self._put(slices)

    def caught_up(self) -> bool:
        return self._done

    def _find_range(
        self, info: rbnb.ChannelInfo, low: int, end: int | None
    ) -> _ChannelRange | None:
        """Return the range of a channel's samples in `[low, end)`, or None if there are none."""
        if info.newest is None:
            return None
        name, high = info.name, to_time(info.newest)
        if end is not None and end <= high:
            if info.oldest is None or end <= to_time(info.oldest):
                return None
            before = self._sink.request(name, reference="previous", start=_datetime(end))[name]
            high = to_time(before.times[0]) if len(before) else MIN_TIME
        if high < low:
            return None
        chunks = self._sink.request_chunks(name, start=_datetime(high), end=_datetime(high + 1))
        count = sum(len(chunk[name]) for chunk in chunks)
        return _ChannelRange(low, high, count) if count else None


def _slices_in_window(
    stream: rbnb.Stream, ranges: dict[str, _ChannelRange], batches: bool
) -> Iterator[tuple[int, list[SeriesSlice]]]:
    """Yield the first time and the slices of each frame or batch, cut to the `ranges`.

    A channel is removed from `ranges` when it is finished, and the iteration ends with the last
    one. Late frames have come after the window was fixed, and so after its last sample.
    """
    for frames in stream.batches() if batches else stream:
        slices, first = [], MAX_TIME
        for part in SeriesSlice.all_of(frames, batch=batches):
            if not (limits := ranges.get(part.series.name)):
                continue
            if len(back := part.timing.steps_back() if frames.late else ()):
                part = part.take(np.arange(back[0]))
            timing = part.timing
            start, before_high, stop = map(
                timing.count_before, (limits.low, limits.high, limits.high + 1)
            )
            stop = min(stop, before_high + limits.at_high)
            limits.at_high -= stop - before_high
            if not limits.at_high or stop < timing.count:
                del ranges[part.series.name]
            if start < stop:
                slices.append(part.of_samples(start, stop))
                first = min(first, timing.at(start))
        if slices:
            yield first, slices
        if not ranges:
            return


def _first_times(channels: Sequence[rbnb.ChannelInfo], window: Window) -> dict[str, int]:
    """Return the time at which the window begins in each channel, by a request's rules."""
    newest = {each.name: None if each.newest is None else to_time(each.newest) for each in channels}
    firsts = {name: window.first_time(time) for name, time in newest.items()}
    return {name: first for name, first in firsts.items() if first is not None}


def _stream_start(first_times: Mapping[str, int], window: Window) -> "str | np.datetime64":
    """Return where a subscription must start, to cover all these channels' windows."""
    low = min(first_times.values(), default=MIN_TIME) if window.start is None else window.start
    return "oldest" if low == MIN_TIME else _datetime(low)


def _since(part: SeriesSlice, first_times: Mapping[str, int]) -> SeriesSlice | None:
    """Return what is left of a slice from its channel's first time on, or None if nothing is."""
    low = first_times.get(part.series.name)
    if low is not None and not part.timing.is_sorted:
        later = np.flatnonzero(part.timing.to_array() >= low)
        return part.take(later) if len(later) else None
    start = 0 if low is None else part.timing.count_before(low)
    return part.of_samples(start, len(part.series)) if start < len(part.series) else None


def _size(series: rbnb.Series) -> int:
    values = series.values
    return sum(map(len, values)) + 1 if values.dtype.hasobject else values.nbytes


def _datetime(time: int) -> np.datetime64:
    return np.datetime64(min(time, MAX_TIME), "ns")
