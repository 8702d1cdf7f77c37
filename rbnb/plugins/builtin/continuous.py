"""Runs a built-in transform on a live channel, and writes the result to a ring.

Unlike a channel that is computed on request, that ring can be subscribed to.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, Self

import rbnb
from rbnb.model.names import writable_channel
from rbnb.model.patterns import Pattern
from rbnb.model.series import cut, timing_of
from rbnb.model.times import MIN_TIME, as_datetime64, to_time
from rbnb.model.timing import going_back
from rbnb.plugins.builtin import handler_of, transform_of
from rbnb.plugins.builtin.sample_rate import is_near
from rbnb.plugins.builtin.transform import ChannelProcessor, Transform, lead_in
from rbnb.plugins.options import Options
from rbnb.wire.endpoint import HasAddress

_POLL_SECONDS = 0.2


class ContinuousTransform:
    """Subscribes to the channel `origin`, and writes its transform to the channel `target`.

    If `target` has samples already, the output resumes after the last of them, unless `start` is
    later. Output is held back only while it needs later input, so stopping at any time loses
    nothing.
    """

    def __init__(
        self,
        name: str,
        settings: Mapping[str, str],
        origin: str,
        target: str,
        server: HasAddress,
        start: Any,
        ring: Mapping[str, Any],
        warn: Callable[[str], object],
    ) -> None:
        pattern, target = Pattern(origin), writable_channel(target)
        if not pattern.exact or "/" not in pattern.text:
            raise rbnb.InvalidArgument(f"{origin!r} is not the name of one channel, as lab/mic")
        self._origin = pattern.text
        source, _, self._channel = target.partition("/")
        if pattern.source == source:
            raise rbnb.InvalidArgument(
                f"{source!r} has its own writer, so the result needs another source,"
                f" as in '{source}-{name}/{self._channel}'"
            )
        options = Options(name, handler_of(name))
        options.check_complete(values := options.parse(settings))
        transform = transform_of(name)(**values)
        self.written = 0  # output samples so far
        self.was_overrun = False  # the origin's ring dropped frames before they were read
        self._warn = warn
        self._processor = ChannelProcessor(
            transform, self._origin, lambda text: warn(f"{text}, and are left out")
        )
        self._bin_width: Any = None  # of the spectra that the target already has
        # The times of the target's newest sample at the start, and of the last input sample read.
        self._last_stored = self._last_read = MIN_TIME
        # Samples before this time are dropped: a stream's first frame may hold some.
        self._input_start = MIN_TIME
        with ExitStack() as stack:
            self._sink = sink = stack.enter_context(rbnb.Sink(server))
            if any(info.computes for info in sink.services(pattern.source or "")):
                raise rbnb.InvalidArgument(
                    f"{origin!r} is computed on request: run that plugin into a ring first, and"
                    " take this one from there"
                )
            self.has_input = bool(sink.channels(self._origin))
            # The output's times come from samples that the server has already accepted.
            writer = rbnb.Source(source, server, allow_future=True, **ring)
            self._source = stack.enter_context(writer)
            if (held := sink.channels(target)) and held[0].newest is not None:
                self._last_stored = to_time(held[0].newest)
                self._bin_width = held[0].attributes.get("bin_width")
                has_no_start_time = start in (None, "oldest")
                if has_no_start_time or (start != "now" and to_time(start) <= self._last_stored):
                    start = as_datetime64(self._resume(transform))
            self._stream = sink.subscribe(self._origin, start=start, on_overrun="skip")
            self._open = stack.pop_all()

    def run(self, stopped: Callable[[], bool]) -> None:
        while not stopped():
            if (frame := self._stream.get(_POLL_SECONDS)) is None:
                continue
            if frame.skipped != 0:
                self.was_overrun = True
                count = "some" if frame.skipped is None else f"{frame.skipped:,}"
                self._warn(f"{frame.source!r} dropped {count} frames before they were read")
            for given in frame.values():
                timing = timing_of(given)
                if timing.first < self._last_read:  # its ring was cleared
                    raise going_back(given.name, timing.first, self._last_read)
                self._last_read = timing.last
                for series in self._processor.feed(_since(given, self._input_start)):
                    self._write(series)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._open.close()

    def _resume(self, transform: Transform) -> int:
        """Return where the input must start, for the output to continue the stored samples."""
        self._input_start = self._last_stored
        if self.has_input:
            self._input_start = lead_in(transform, self._fetch, self._last_stored, resuming=True)
        return self._input_start

    def _fetch(self, **window: Any) -> Iterator[rbnb.Series]:
        return (chunk[self._origin] for chunk in self._sink.request_chunks(self._origin, **window))

    def _write(self, series: rbnb.Series) -> None:
        """Store the part of an output that is later than what the target had at the start."""
        series = _since(series, self._last_stored + 1)
        if len(series):
            width: Any = series.attributes.get("bin_width")
            self._bin_width = before = self._bin_width or width
            # A channel has one width, and the new one would mislabel the old spectra.
            if width and not is_near(width, before):
                raise rbnb.InvalidArgument(
                    f"the bins of {self._channel!r} are {before:g} Hz wide, and would now be"
                    f" {width:g} Hz: write to another channel"
                )
            self._source.flush({self._channel: series})
            self.written += len(series)


def _since(series: rbnb.Series, time: int) -> rbnb.Series:
    return cut(series, timing_of(series).count_before(time), len(series))
